"""The default: short whole runs to screen graphs, and full runs for those that lead."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace

from ktgraph.searching.book import Request, Room
from ktgraph.searching.strategies.base import Strategy

SHORTER = 3
FEWEST_SHORT_STEPS = 40
PROMOTED = 1 / 8
PARENTS = 6
MOST_COVERED = 20_000  # combinations; listing a space takes a moment for each


def short_length(steps: int) -> int:
    """A whole schedule in fewer steps. Unlike the start of a long run, it is fair to gates that open late."""
    return steps if steps < 2 * FEWEST_SHORT_STEPS else max(steps // SHORTER, FEWEST_SHORT_STEPS)


class Auto(Strategy):
    """Half of the first round's graphs are uniform draws, for analysis, and half are neighbours of the leaders.

    A narrowed round only draws, or covers its space if that fits.
    """

    def ask(self, room: Room) -> list[Request]:
        book, short = self.book, short_length(self.book.steps)
        screened = book.ranked(short)
        leaders = itertools.islice(book.in_space(screened), math.ceil(PROMOTED * len(book.tried)))
        promotions = (Request(book.graphs[trial.graph_key], "proposed", book.steps) for trial in leaders)
        wave, room = self.take(promotions, room, self.wave_size)
        if short < book.steps:  # leave time to promote the best of the graphs that follow
            room = replace(room, seconds=room.seconds / (1 + PROMOTED * book.steps / short))

        if book.narrowed and self._fits(room, short):
            return wave + self.take(self.cover(short), room, 4 * self.wave_size)[0]
        share = 1.0 if book.narrowed or not screened else 0.5
        part = replace(room, seconds=share * room.seconds, graphs=math.ceil(share * min(room.graphs, 1e9)))
        drawn, left = self.take(self.draws(short, book.draws), part, math.ceil(share * self.wave_size))
        if share == 1:
            return wave + drawn
        rest = replace(
            room,
            seconds=left.seconds + (1 - share) * room.seconds,
            graphs=room.graphs - (part.graphs - left.graphs),
        )
        return wave + drawn + self.take(self._neighbours(short), rest, self.wave_size // 2)[0]

    def _fits(self, room: Room, steps: int) -> bool:
        space = self.book.space
        if not space.listable or (
            space.combinations > MOST_COVERED and min(room.graphs, room.seconds) < 1000
        ):
            return False
        left = list(self.unvisited(steps))
        sample = [room.cost(request.graph, steps) for request in left[:50]]
        return len(left) <= room.graphs and sum(sample) * len(left) <= room.seconds * max(len(sample), 1)

    def _neighbours(self, steps: int) -> Iterator[Request]:
        """Graphs that differ from a leader, known methods included, in up to three choices."""
        book = self.book
        generator = random.Random(f"{book.seed} {book.round} neighbours {len(book.trials)}")
        combinations = (book.combination(trial.graph_key) for trial in book.ranked(book.steps))
        parents = list(itertools.islice(filter(None, combinations), PARENTS))
        open_choices = [name for name, values in book.space.choices.items() if len(values) > 1]
        for _ in range(20 * self.wave_size if parents and open_choices else 0):
            combination = dict(generator.choice(parents))
            for name in generator.choices(open_choices, k=generator.choice((1, 2, 2, 3))):
                combination[name] = generator.choice(book.space.choices[name])
            graph = book.space.graph(combination, book.model)
            if graph and (request := Request(graph, "proposed", steps)).key not in book.tried:
                yield request
