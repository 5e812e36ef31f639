"""Strategies that give every graph a full run."""

from ktgraph.searching.book import Request, Room
from ktgraph.searching.strategies.base import LARGEST_WAVE, Strategy


class Random(Strategy):
    def ask(self, room: Room) -> list[Request]:
        return self.take(self.draws(self.book.steps, self.book.draws), room, self.wave_size)[0]


class Exhaustive(Strategy):
    def ask(self, room: Room) -> list[Request]:
        return self.take(self.cover(self.book.steps), room, LARGEST_WAVE)[0]
