"""The one view of a study's records, and their only writer. It is all that a strategy knows.

It is rebuilt from the records, so resuming restores nothing else.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ktgraph.graph.canonical import key_of_canonical
from ktgraph.graph.graph import Graph
from ktgraph.space.space import Combination
from ktgraph.store.records import Origin, Records, Trial

SEEDS, SEED_GAP = 3, 100_000
LEADERS = 5


@dataclass(frozen=True)
class Proposal:
    """One graph at one length. If it has been trained already, a `draw` takes that score."""

    graph: Graph
    origin: Origin
    steps: int
    draw: Combination | None = None
    may_be_pruned: bool = False
    seed: int | None = None  # by default, the search's own

    @cached_property
    def key(self) -> str:
        return key_of_canonical(self.graph)


@dataclass(eq=False)
class SearchState:
    """For the current round. Its sets are kept up trial by trial, so a large study costs no more for each."""

    records: Records
    model: str
    steps: int
    seed: int
    known: dict[str, str]  # each known method's name, by graph key
    will_narrow: bool = False  # its draws are to decide the next round
    has_finals: bool = True
    favoured: dict[str, float] = field(default_factory=dict)  # the prior's graphs, with their leads
    is_solved: bool = False  # so seeds make no difference
    images: float = math.inf  # as many independent validation images tell as much

    def __post_init__(self) -> None:
        self.round, self.graphs = self.records.current_round(), self.records.graphs()
        self.space, self.narrowed = self.round.space, bool(self.round.parent)
        self._combinations: dict[str, Combination | None] = {}
        self._read_trials()

    def _read_trials(self) -> None:
        self.searched: dict[tuple[str, int, int], Trial] = {}  # all but the finals, by key, length and seed
        self.trials: dict[tuple[str, int], Trial] = {}  # those on the search's own seed, by key and length
        self.finals: dict[tuple[str, int], Trial] = {}  # by key and seed
        self.running: dict[int, Trial] = {}
        self.rungs: dict[int, dict[int, float]] = {}  # step → trial → its score there
        self.tried: set[str] = set()  # the graphs that this round began
        self.scored: set[str] = set()
        self.leaders: list[Trial] = []  # the best full runs
        self.to_beat, self._last_id = 0.0, 0  # the first is the best full run that `challenges`
        drawn = self.records.drawn_trials(self.round)  # pruning those would leave the EDF only the survivors
        self.draws, self.unprunable = len(drawn), set(drawn)
        for trial in self.records.trials():
            self._note(trial)
            if trial.round == self.round.name and trial.origin in ("uniform", "proposed"):
                for step, value in (self.records.detail(trial.id, "rungs") or {}).items():
                    self.rungs.setdefault(int(step), {})[trial.id] = value

    @property
    def seeds(self) -> list[int]:
        """Those that a strategy may use, its own first. Without finals, the search's own runs must be comparable.

        The finals count up from its own, and never meet the others.
        """
        return [
            self.seed + SEED_GAP * number
            for number in range(SEEDS if self.has_finals and not self.is_solved else 1)
        ]

    @cached_property
    def first_final_seed(self) -> int:
        """After any that earlier finals have used."""
        used = [round.result["last_seed"] for round in self.records.rounds() if round.result]
        used += [trial.seed for trial in self.finals.values() if trial.round != self.round.name]
        return max([self.seed, *used]) + 1

    @property
    def trainings(self) -> int:
        return sum(trial.round == self.round.name for trial in self.searched.values())

    def has(self, proposal: Proposal) -> bool:
        """A pruned trial runs again for a strategy that needs every graph's full score."""
        trial = self._find(proposal)
        return trial is not None and (trial.state != "pruned" or proposal.may_be_pruned)

    def ranked(self, steps: int) -> list[Trial]:
        return sorted(
            (t for t in self.trials.values() if t.steps == steps and t.state == "complete"), key=_rank
        )

    def challenger(self) -> list[Trial]:
        """The best full run on the search's own seed that is not a known method's, if there is one."""
        searched = (trial for trial in self.ranked(self.steps) if trial.graph_key not in self.known)
        return list(itertools.islice(filter(self.in_space, searched), 1))

    def challenges(self, trial: Trial) -> bool:
        """Whether it could win if there were no finals."""
        is_full = trial.state == "complete" and trial.steps == self.steps
        return is_full and trial.origin not in ("known", "final") and trial.seed == self.seed

    def in_space(self, trial: Trial) -> bool:
        """Narrowing takes graphs out of the running."""
        return not self.narrowed or trial.graph_key in self.tried or bool(self.combination(trial.graph_key))

    def combination(self, key: str) -> Combination | None:
        if key not in self._combinations:
            self._combinations[key] = self.space.combination(self.graphs[key])
        return self._combinations[key]

    def save_round(self, **changes: Any) -> None:
        self.round = replace(self.round, **changes)
        self.records.save_round(self.round)

    def enrol(self, proposals: Iterable[Proposal]) -> list[Trial]:
        """Give each a trial, new unless that graph has one at that length and seed."""
        trials, draws = [], []
        with self.records.transaction():
            for each in proposals:
                trial = self._find(each)
                if trial is None or not self.has(each):
                    number, seed = trial.id if trial else self._last_id + 1, self._seed_of(each)
                    trial = Trial(number, self.round.name, each.origin, each.key, "running", each.steps, seed)
                    self.graphs[each.key] = each.graph
                    self.records.save_graph(each.key, each.graph)
                    self.records.save_trial(trial)
                    self._note(trial)
                trials.append(trial)
                if not each.may_be_pruned:
                    self.unprunable.add(trial.id)
                if each.draw is not None:
                    draws.append((trial.id, each.draw))
            self.records.save_draws(self.round, draws)
        self.draws += len(draws)
        return trials

    def save(self, trials: Sequence[Trial], reports: Mapping[int, Mapping[str, Any]] | None = None) -> None:
        """`reports` has details by trial. A running trial that comes with some has reached a rung."""
        with self.records.transaction() if trials else nullcontext():
            for trial in trials:
                details = dict((reports or {}).get(trial.id, {}))
                if details and trial.state == "running" and trial.score is not None:
                    self.rungs.setdefault(trial.reached, {})[trial.id] = trial.score
                    details["rungs"] = {
                        step: at[trial.id] for step, at in self.rungs.items() if trial.id in at
                    }
                self.records.save_trial(trial, **details)
                self._note(trial)

    def abandon(self, trials: Sequence[Trial]) -> None:
        """For trials that there is no time to finish. One that has a score at a rung keeps it."""
        self.save([trial._replace(state="pruned") for trial in trials if trial.reached])
        if unscored := [trial.id for trial in trials if not trial.reached]:
            self.records.forget(unscored)
            self._read_trials()

    def _seed_of(self, proposal: Proposal) -> int:
        return self.seed if proposal.seed is None else proposal.seed

    def _find(self, proposal: Proposal) -> Trial | None:
        if proposal.origin == "final":
            return self.finals.get((proposal.key, self._seed_of(proposal)))
        return self.searched.get((proposal.key, proposal.steps, self._seed_of(proposal)))

    def _note(self, trial: Trial) -> None:
        key, self._last_id = trial.graph_key, max(self._last_id, trial.id)
        self.running.pop(trial.id, None)
        if trial.state == "running":
            self.running[trial.id] = trial
        if trial.origin == "final":
            self.finals[key, trial.seed] = trial
            return
        self.searched[key, trial.steps, trial.seed] = trial
        if trial.seed == self.seed:
            self.trials[key, trial.steps] = trial
        if trial.round == self.round.name:
            self.tried.add(key)
            self.scored |= {key} if trial.reached else set()
        if trial.state == "complete" and trial.steps == self.steps and self.in_space(trial):
            self.leaders = sorted([*self.leaders, trial], key=_rank)[:LEADERS]
            self.to_beat = max(self.to_beat, (trial.score or 0) * self.challenges(trial))


def _rank(trial: Trial) -> tuple[float, int]:
    return -(trial.score or 0), trial.id
