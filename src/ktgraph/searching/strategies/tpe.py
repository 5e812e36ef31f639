"""Optuna's tree-structured Parzen estimator over the space's choices, pruned by its Hyperband."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ktgraph.searching.state import Proposal, SearchState
from ktgraph.searching.strategies.asha import Asha
from ktgraph.searching.strategies.base import LARGEST_WAVE
from ktgraph.space.space import Combination
from ktgraph.store.records import Trial

if TYPE_CHECKING:
    import optuna

SMALLEST_WAVE = 8
MOST_REPEATS = 3  # in a row; by then a uniform graph teaches more than asking again


class Tpe(Asha):
    """Optuna's study lives in memory only. It is told whatever the records have that it has not heard of."""

    eta = 3
    rungs = 2

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._asked: dict[str, optuna.Trial] = {}  # by graph key, until the trial ends
        self._told: set[str] = set()
        self._verdicts: dict[tuple[str, int], bool] = {}

    @property
    def wave_size(self) -> int:
        """Smaller than ASHA's, as each wave learns from those before it."""
        return min(max(SMALLEST_WAVE, len(self.state.tried) // 6), LARGEST_WAVE)

    @property
    def expected_share(self) -> float:
        """Hyperband gives each of its brackets about as much as the one that prunes earliest."""
        return min(2 * super().expected_share, 1)

    def candidates(self) -> Iterator[Proposal]:
        state, uniform, offered = self.state, super().candidates(), set[str]()
        self._catch_up()
        while True:
            suggested = filter(None, (self._suggestion() for _ in range(MOST_REPEATS)))
            unseen = (each for each in uniform if not (state.has(each) or each.key in offered))
            if not (proposal := next(suggested, None) or next(unseen, None)):
                return
            offered.add(proposal.key)
            yield proposal

    def prunes(self, trial: Trial) -> bool:
        if (verdict := (trial.graph_key, trial.reached)) not in self._verdicts:
            asked = self._handle(trial.graph_key)
            self._verdicts[verdict] = asked is not None and self._report(asked, trial)
        return self._verdicts[verdict]

    def _suggestion(self) -> Proposal | None:
        """None if Optuna suggests a graph that cannot be trained, or one that it has suggested before."""
        from optuna.trial import TrialState

        state, (asked, combination) = self.state, self._ask()
        if not (graph := state.space.graph(combination, state.model)):
            self._study.tell(asked, state=TrialState.PRUNED)
            return None
        proposal = Proposal(graph, "proposed", state.steps, may_be_pruned=True)
        if proposal.key in self._asked:
            self._study.tell(asked, state=TrialState.FAIL)
        elif state.has(proposal):
            self._tell(asked, state.trials[proposal.key, state.steps])
        else:
            self._asked[proposal.key] = asked
            return proposal
        return None

    def _catch_up(self) -> None:
        from optuna.trial import TrialState

        state = self.state
        for key in [key for key in self._asked if (key, state.steps) not in state.trials]:
            self._study.tell(self._asked.pop(key), state=TrialState.FAIL)  # it did not fit in its wave
        for (key, steps), trial in state.trials.items():
            if steps == state.steps and trial.state != "running" and key not in self._told:
                self._told.add(key)
                if asked := self._handle(key):
                    self._tell(asked, trial)
                    del self._asked[key]

    def _handle(self, key: str) -> optuna.Trial | None:
        """Optuna's trial for a graph, made now if it came from elsewhere. None if the space lacks the graph."""
        if key not in self._asked and (combination := self.state.combination(key)):
            self._study.enqueue_trial(dict(combination))
            self._asked[key] = self._ask()[0]
        return self._asked.get(key)

    def _ask(self) -> tuple[optuna.Trial, Combination]:
        asked, choices = self._study.ask(), self.state.space.choices
        return asked, {
            name: str(asked.suggest_categorical(name, values)) if len(values) > 1 else values[0]
            for name, values in choices.items()
        }

    def _report(self, asked: optuna.Trial, trial: Trial) -> bool:
        """Optuna counts in units of the first rung."""
        rung = sum(stop <= trial.reached for stop in self.stops(trial.steps)[1:])
        asked.report(trial.score or 0, self.eta**rung)
        return asked.should_prune()

    def _tell(self, asked: optuna.Trial, trial: Trial) -> None:
        from optuna.trial import TrialState

        if trial.state == "complete":
            self._study.tell(asked, trial.score)
            return
        was_reported = self._asked.get(trial.graph_key) is asked and (
            (trial.graph_key, trial.reached) in self._verdicts
        )
        if trial.score is not None and not was_reported:
            self._report(asked, trial)
        self._study.tell(asked, state=TrialState.PRUNED)

    @cached_property
    def _study(self) -> optuna.Study:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        state = self.state
        return optuna.create_study(
            study_name=f"{state.seed} {state.round.name}",  # Hyperband's brackets are a hash of it
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                seed=state.seed % 2**32, multivariate=True, constant_liar=True
            ),
            pruner=optuna.pruners.HyperbandPruner(1, self.eta**self.rungs, self.eta),
        )
