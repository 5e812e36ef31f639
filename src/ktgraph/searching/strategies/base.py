"""What every strategy is, and the sources of graphs that they share."""

import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from ktgraph.graph import Graph
from ktgraph.records import Trial
from ktgraph.searching.book import Book, Request, Room

SMALLEST_WAVE, LARGEST_WAVE = 24, 256
MOST_REPEATS = 500  # this many draws in a row with no new graph mean that the space is nearly used up
DRAWS_OF_A_COVERED_SPACE = 2000


class Strategy:
    """All its state is in the book, so a search resumes, or changes strategy, with nothing to restore."""

    def __init__(self, book: Book) -> None:
        self.book = book

    def ask(self, room: Room) -> list[Request]:
        """The next wave of work. The search ends with a wave that has nothing new in it."""
        raise NotImplementedError

    def next_stop(self, trial: Trial) -> int | None:
        """The step at which an unfinished trial is scored next, or None to prune it."""
        return trial.steps

    def leaders(self) -> Iterator[Trial]:
        """Complete trials, those of the most promising graphs first."""
        book = self.book
        lengths = sorted({steps for _, steps in book.trials}, reverse=True)
        return itertools.chain.from_iterable(map(book.ranked, lengths))

    def challengers(self, count: int, *, with_known: bool = False) -> list[Trial]:
        """One trial for each of the leading graphs that may win this round."""
        found: dict[str, Trial] = {}
        for trial in self.book.in_space(self.leaders()):
            if len(found) >= count:
                break
            if with_known or trial.graph_key not in self.book.known:
                found.setdefault(trial.graph_key, trial)
        return list(found.values())

    @property
    def wave_size(self) -> int:
        """Large waves make cohorts that share more. Small ones give early draws, and scores to steer by."""
        return min(max(SMALLEST_WAVE, len(self.book.tried) // 2), LARGEST_WAVE)

    def take(self, requests: Iterable[Request], room: Room, most: int) -> tuple[list[Request], Room]:
        """The leading requests that fit, with at most `most` new trainings, and the room that they leave."""
        wave, seconds, graphs = [], room.seconds, room.graphs
        new: set[tuple[str, int]] = set()
        for request in requests:
            if not self.book.has(request) and (request.key, request.steps) not in new:
                cost, counts = room.cost(request.graph, request.steps), request.key not in self.book.tried
                if len(new) >= most or cost > seconds or counts > graphs:
                    break
                new.add((request.key, request.steps))
                seconds, graphs = seconds - cost, graphs - counts
            elif request.draw is None:
                continue
            wave.append(request)
        return wave, replace(room, seconds=seconds, graphs=graphs)

    def draw(self, steps: int, number: int) -> Request:
        """It depends on the seed, the round and its number alone."""
        book = self.book
        generator = random.Random(f"{book.seed} {book.round} {number}")
        while True:  # a space is refused at the start unless some graph in it can be trained
            combination = book.space.draw(generator)
            if graph := book.space.graph(combination, book.model):
                return Request(graph, "uniform", steps, combination)

    def draws(self, steps: int, first: int) -> Iterator[Request]:
        """Uniform draws and then, once they find nothing new, the graphs that they missed."""
        seen, repeats = set(), 0
        for number in itertools.count(first):
            yield (request := self.draw(steps, number))
            repeats = repeats + 1 if (request.key, steps) in self.book.trials or request.key in seen else 0
            seen.add(request.key)
            if repeats >= MOST_REPEATS:
                break
        if self.book.space.listable:
            yield from self.unvisited(steps)

    def unvisited(self, steps: int) -> Iterator[Request]:
        trials = ((request, self.book.trials.get((request.key, steps))) for request in self._listed)
        return (replace(r, steps=steps) for r, trial in trials if trial is None or trial.state == "pruned")

    def cover(self, steps: int) -> Iterator[Request]:
        """Every graph once. When all have trials, draws cost nothing, and give the round its EDF."""
        if next(self.unvisited(steps), None):
            return self.unvisited(steps)
        return (self.draw(steps, number) for number in range(self.book.draws, DRAWS_OF_A_COVERED_SPACE))

    @cached_property
    def _listed(self) -> list[Request]:
        graphs: list[Graph] = self.book.space.graphs(self.book.model)
        random.Random(self.book.seed).shuffle(graphs)
        return [Request(graph, "proposed", self.book.steps) for graph in graphs]
