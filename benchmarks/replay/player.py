"""Plays a strategy against a table, through the interface that a real search uses."""

import itertools
import math
import time
from pathlib import Path

import numpy as np

from benchmarks.replay.tables import SEEDS
from ktgraph.graph.canonical import canonical, key_of_canonical
from ktgraph.graph.methods import METHODS, REFERENCE, load_graph
from ktgraph.searching.state import Proposal, SearchState
from ktgraph.searching.strategies.base import Allowance
from ktgraph.store.records import Records, Round

SEEN_SEEDS = 3  # a baseline searches on one and holds its finals on two; `auto` searches on all three
# Each seed of the table is searched on, and is left unseen, equally often.
ORDERS = [
    [(first + stride * i) % SEEDS for i in range(SEEDS)]
    for stride in range(1, SEEDS)
    for first in range(SEEDS)
]


class Replay:
    """One search. Compute is counted in full runs of the table's average graph."""

    def __init__(self, table, strategy, seed):
        self.table, self.spent, self.choosing = table, 0.0, 0.0
        order = ORDERS[seed % len(ORDERS)]
        self.final_seeds, self.unseen_seeds = order[1:SEEN_SEEDS], order[SEEN_SEEDS:]
        forms = {name: canonical(load_graph(name).with_model(table.model)) for name in METHODS}
        known = {key: name for name, form in forms.items() if (key := key_of_canonical(form)) in table.rows}
        records = Records(Path(":memory:"), create=True)
        records.save_round(Round("A", None, table.space))
        self.state = SearchState(records, table.model, table.steps, seed, known)
        self.table_seeds = dict(zip(self.state.seeds, order[:SEEN_SEEDS], strict=True))
        self._taught = set()
        self.strategy = strategy(self.state)
        self.run([Proposal(forms[name], "known", table.steps) for name in known.values()])

    def search(self, budget):
        """Goes on until `budget` is spent in all, as a search that is resumed with a larger budget does."""
        while True:
            began = time.process_time()
            wave = self.strategy.ask(Allowance(budget - self.spent, math.inf, self.cost))
            self.choosing += time.process_time() - began
            has_work = not all(map(self.state.has, wave))
            self.run(wave)
            if not has_work:
                return

    def pick(self, finalists):
        """The compute and the true score, if so many leaders were now trained again on fresh seeds."""
        table, state = self.table, self.state
        keys = dict.fromkeys(t.graph_key for t in itertools.islice(self.strategy.leaders(), 3 * finalists))
        keys = list(keys)[:finalists]
        repeats = len(self.final_seeds) * sum(self.cost(state.graphs[key], table.steps) for key in keys)
        rows = np.array([table.rows[key] for key in keys])
        best = rows[table.full[self.final_seeds][:, rows].mean(0).argmax()]
        return self.spent + repeats * (finalists > 1), self._unseen(best)

    def _unseen(self, row):
        """Less these seeds' luck with all graphs alike, which averages to nothing over the replays."""
        full = self.table.full
        return full[self.unseen_seeds, row].mean() - full[self.unseen_seeds].mean() + full.mean()

    def cost(self, graph, steps):
        return self.table.seconds(key_of_canonical(graph), steps) / self.table.full_run

    def _teachers(self, key, seed):
        """A pretrained node costs a supervised run, once for each seed."""
        graph = self.state.graphs[key]
        if seed in self._taught or all(graph.node(node.name).kind != "pretrained" for node in graph.nodes):
            return 0
        self._taught.add(seed)
        return self.cost(canonical(load_graph(REFERENCE).with_model(self.table.model)), self.table.steps)

    def run(self, wave):
        is_new = [not self.state.has(proposal) for proposal in wave]
        running = list(dict.fromkeys(itertools.compress(self.state.enrol(wave), is_new)))
        while running:
            stops = [self.strategy.next_stop(trial) for trial in running]
            running = [self._advance(trial, stop) for trial, stop in zip(running, stops, strict=True)]
            running = [trial for trial in running if trial.state == "running"]

    def _advance(self, trial, stop):
        table, key = self.table, trial.graph_key
        if stop is None:
            trial = trial._replace(state="pruned")
        else:
            cost = table.seconds(key, stop - trial.reached) / table.full_run
            self.spent += cost + self._teachers(key, trial.seed)
            trial = trial._replace(
                state="complete" if stop == trial.steps else "running",
                score=table.score(key, self.table_seeds[trial.seed], trial.steps, stop),
                seconds=trial.seconds + cost,
                reached=stop,
            )
        self.state.save([trial], {trial.id: {"history": None}})
        return trial
