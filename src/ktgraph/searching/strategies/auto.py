"""The default: a surrogate of the scores so far chooses the graphs, and the length to train them for."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ktgraph.records import Trial
from ktgraph.searching.book import Book, Request, Room
from ktgraph.searching.strategies.base import LARGEST_WAVE, Strategy
from ktgraph.searching.strategies.guide import CONTENDERS, Guide
from ktgraph.searching.strategies.neighbours import Neighbours

SHORTER, FEWEST_SHORT_STEPS = 3, 12
FIRST_DRAWS, DRAWN_SHARE = 16, 0.25  # of the trials
PROMOTED = 1 / 8
MOST_FOR_TEACHERS = 0.25  # of a wave's room
MOST_COVERED = 20_000  # combinations; listing a space takes a moment for each
SMALLEST_WAVE, WAVE_GROWTH = 6, 0.2  # the second is a share of all the steps so far
MOST_UNHEARD = 4  # running trials for each that has ended; with more, the surrogate would be guessing
PARENTS, STRANGERS = 12, 32  # leaders whose neighbours are considered for a wave, and uniform graphs
SHORTLIST = 64  # at the least


def short_length(steps: int) -> int:
    """A whole schedule in fewer steps. Unlike the start of a long run, it is fair to gates that open late."""
    return steps // SHORTER if steps >= SHORTER * FEWEST_SHORT_STEPS else steps


class Auto(Strategy):
    def __init__(self, book: Book) -> None:
        super().__init__(book)
        self._guide, self._neighbours = Guide(book), Neighbours(book)
        self._short = short_length(book.steps)
        self._lengths = sorted({self._short, book.steps})

    def ask(self, room: Room) -> list[Request]:
        book = self.book
        # Without finals, only a full run can win.
        lacks_challenger = not (book.has_finals or book.challenger())
        if book.narrowed or book.will_narrow or lacks_challenger or room.graphs < 1:
            return self._survey(room)
        running = sum(trial.state == "running" for trial in book.every.values())
        if running >= MOST_UNHEARD * (len(book.every) - running):
            return self._drawn(room, self.wave_size)
        owed = max(FIRST_DRAWS, int(DRAWN_SHARE * len(book.every))) - book.draws
        drawn = self._drawn(room, owed) if owed >= SMALLEST_WAVE else []
        if not all(map(book.has, drawn)):
            return drawn
        guided = self._guided(room)
        return drawn + guided if guided else self._survey(room)

    def leaders(self) -> Iterator[Trial]:
        self._guide.update()
        return itertools.chain(self._guide.leaders(), super().leaders())

    def _drawn(self, room: Room, most: int) -> list[Request]:
        return self.take(self.draws(self._short, self.book.draws), room, most)[0]

    def _survey(self, room: Room) -> list[Request]:
        """Uniform draws, which are what analysis needs, or the whole space if it fits. The leaders get full runs."""
        book, short = self.book, self._short
        leaders = self.challengers(math.ceil(PROMOTED * len(book.tried)))
        requests = (Request(book.graphs[trial.graph_key], "proposed", book.steps) for trial in leaders)
        promotions = (request for request in requests if not self._has_run(request, book.steps))
        wave, room = self.take(promotions, room, self.wave_size)
        if short < book.steps:  # leave time to promote the best of the graphs that follow
            room = replace(room, seconds=room.seconds / (1 + PROMOTED * book.steps / short))
        if book.narrowed and self._fits(room, short):
            return wave + self.take(self.cover(short), room, 4 * self.wave_size)[0]
        return wave + self._drawn(room, self.wave_size)

    def _fits(self, room: Room, steps: int) -> bool:
        space = self.book.space
        if not space.listable or (
            space.combinations > MOST_COVERED and min(room.graphs, room.seconds) < 1000
        ):
            return False
        left = list(self.unvisited(steps))
        sample = [room.cost(request.graph, steps) for request in left[:50]]
        return len(left) <= room.graphs and sum(sample) * len(left) <= room.seconds * max(len(sample), 1)

    def _guided(self, room: Room) -> list[Request]:
        """One cohort's worth, of the length that tells the most for its cost, on the seed that has had the least."""
        book = self.book
        steps_by_seed = dict.fromkeys(book.seeds, 0)
        for trial in book.every.values():
            steps_by_seed[trial.seed] = steps_by_seed.get(trial.seed, 0) + trial.steps
        wanted = WAVE_GROWTH * sum(steps_by_seed.values())
        sizes = {steps: min(max(SMALLEST_WAVE, int(wanted / steps)), LARGEST_WAVE) for steps in self._lengths}
        shortlist = self._shortlist(max(SHORTLIST, sizes[self._short] + CONTENDERS))
        graphs, options = [request.graph for request in shortlist], []
        seed = min(book.seeds, key=steps_by_seed.__getitem__)
        if room.seconds < math.inf and seed != book.seed:  # each seed has its own pretrained teachers
            if (teachers := room.teachers(graphs, seed)) <= MOST_FOR_TEACHERS * room.seconds:
                room = replace(room, seconds=room.seconds - teachers)
            else:
                seed = book.seed
        for steps, size in sizes.items():
            costs = np.array(
                [math.inf if self._has_run(r, steps) else room.cost(r.graph, steps) for r in shortlist]
            )
            chosen, rate = self._guide.most_telling(graphs, steps, seed, costs, size, room.seconds)
            wave = self.take((replace(shortlist[i], steps=steps, seed=seed) for i in chosen), room, size)[0]
            options.append((rate * bool(wave), wave))
        return max(options, key=lambda option: option[0])[1]

    def _has_run(self, request: Request, steps: int) -> bool:
        """At this length or a greater one, on any seed."""
        book = self.book
        trials = (
            book.every.get((request.key, n, s)) for n in self._lengths if n >= steps for s in book.seeds
        )
        return any(trial and trial.state != "pruned" for trial in trials)

    def _shortlist(self, size: int) -> Sequence[Request]:
        """The most promising of the leaders, their neighbours and some uniform graphs."""
        book, keys = self.book, [t.graph_key for t in self.challengers(2 * CONTENDERS, with_known=True)]
        generator = random.Random(f"{book.seed} {book.round} candidates {len(book.every)}")
        parents = itertools.islice(filter(book.combination, keys), PARENTS)
        graphs = itertools.chain(
            (book.graphs[key] for key in keys),
            self._neighbours.of(parents, SHORTLIST + size, generator),
            (book.space.graph(book.space.draw(generator), book.model) for _ in range(STRANGERS)),
        )
        found = [Request(graph, "proposed", book.steps) for graph in dict.fromkeys(graphs) if graph]
        ranked = [found[i] for i in np.argsort(-self._guide.promise([request.graph for request in found]))]
        # Graphs that have had their full run stay on it as rivals only.
        rest = (request for request in ranked[CONTENDERS:] if not self._has_run(request, book.steps))
        return [*ranked[:CONTENDERS], *itertools.islice(rest, size - CONTENDERS // 2)]
