"""The finalists' runs, and the blend of them that is delivered, as entries of a result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ktgraph.analysis.bets import Bet
from ktgraph.analysis.intervals import Right, Validation, interval
from ktgraph.engine.plan import plan_of
from ktgraph.engine.scoring import Answers
from ktgraph.engine.targets import targets_of
from ktgraph.engine.trainer import ALL_LABELS
from ktgraph.graph.files import to_dict
from ktgraph.graph.found import found_name
from ktgraph.models.weights import State
from ktgraph.searching.coordinator import Coordinator
from ktgraph.store.manifests import TaskRecord
from ktgraph.store.records import Trial
from ktgraph.training.assembly import accuracy_on_test
from ktgraph.utils.metrics import tally


class Finalist:
    def __init__(self, coordinator: Coordinator, trials: list[Trial]) -> None:
        self._coordinator, self.trials, self.key = coordinator, trials, trials[0].graph_key
        self.graph, self.validation = coordinator.state.graphs[self.key], coordinator.trainer.validation
        self.method = coordinator.state.known.get(self.key) or found_name(self.graph)
        self.answers = [coordinator.files.kept(trial)[0] for trial in trials]
        self.right = np.stack([each.predictions == self.validation.truth for each in self.answers])
        # Runs that were kept before format 4 have no margins.
        pairs = zip(self.answers, self.right, strict=True)
        self.merits = np.stack(
            [right if a.margins is None else self.validation.merits(a.margins) for a, right in pairs]
        )
        self.own_seeds = [place for place, trial in enumerate(trials) if coordinator.has_own_labels(trial)]
        has_logits = trials[0].origin == "final" and all(each.logits is not None for each in self.answers)
        self.is_blendable = coordinator.blends and has_logits and not plan_of(self.graph).is_probed
        self._tested: float | None = None

    def test(self, on_all_labels: State | None) -> None:
        """Its runs on the study's own labels, or else these weights."""
        trainer, files = self._coordinator.trainer, self._coordinator.files
        if on_all_labels:
            self._tested = accuracy_on_test(trainer, targets_of(self.graph, on_all_labels), ALL_LABELS)
        elif len(trainer.splits.test):
            runs = (targets_of(self.graph, files.kept(self.trials[place])[1]) for place in self.own_seeds)
            self._tested = float(np.mean([accuracy_on_test(trainer, targets) or 0.0 for targets in runs]))

    def entry(self, *, on_own_labels: bool = False) -> dict[str, Any]:
        first = self.validation.parts[0]
        predicted = self.answers[typical(self.validation, self.right, self.own_seeds)].predictions
        return {
            "graph_key": self.key,
            "method": self.method,
            **scores_of(self.validation, self.right[self.own_seeds] if on_own_labels else self.right),
            "test_accuracy": self._tested,
            "graph": to_dict(self.graph),
            "recall": tally(
                self._coordinator.trainer.splits.classes, self.validation.truth[first], predicted[first]
            )["recall"],
        }


class Choice:
    """What is delivered: one finalist, or a blend of several, from one `seed` of the finals."""

    def __init__(self, members: Sequence[Finalist], bet: Bet) -> None:
        self.members, self.shares, self.flattery = members, bet.shares, bet.flattery
        self._validation, self.answers = members[0].validation, members[0].answers
        if len(members) > 1:
            self.answers = [self._blended(seed) for seed in range(len(self.answers))]
        right = np.stack([each.predictions == self._validation.truth for each in self.answers])
        self._right, self.seed = (
            right[members[0].own_seeds],
            typical(self._validation, right, members[0].own_seeds),
        )

    @property
    def in_words(self) -> str:
        lead = self.members[0].method or f"the searched graph {self.members[0].key}"
        return (
            f"a blend of {len(self.members)} graphs, led by {lead}"
            if self.members[1:]
            else f"trained with {lead}"
        )

    def entry(self) -> dict[str, Any]:
        """Its score and the lower end of its interval give back the luck that it was chosen for."""
        found = self.members[0].entry() | scores_of(self._validation, self._right)
        low, high = found["interval"]
        return found | {
            "method": None if self.members[1:] else found["method"],
            "members": [{"graph_key": key, "weight": share} for key, share in self.shares.items()],
            "score": max(0.0, found["score"] - self.flattery),
            "interval": [max(0.0, low - self.flattery), high],
        }

    def _blended(self, seed: int) -> Answers:
        parts = [
            self.shares[each.key] * torch.tensor(each.answers[seed].logits).float() for each in self.members
        ]
        return Answers.of(torch.stack(parts).sum(0), self._validation.truth, keeps=True)


def scores_of(validation: Validation, right: Right) -> dict[str, Any]:
    return {
        "score": float((right @ validation.weights).round(12).mean()),
        "interval": list(interval(validation, right)),
        "val_accuracy": float(right.mean()),
        "seeds": len(right),
    }


def typical(validation: Validation, right: Right, among: Sequence[int]) -> int:
    """The seed nearest the mean is the one delivered, so that the reported score describes it."""
    scores = (right[list(among)] @ validation.weights).round(12)
    return among[int(np.abs(scores - scores.mean()).argmin())]


def by_task(data_sets: Sequence[TaskRecord], shown: Mapping[str, Finalist]) -> list[dict[str, Any]]:
    """The scores of these finalists for each data set and label count, over its sets of labels."""
    scores = {title: iter(each.validation.by_task(each.right.mean(0))) for title, each in shown.items()}
    return [
        {"name": each.name, "labels": count or None}
        | {
            title: float(np.mean([next(values) for _ in range(each.label_sets)]))
            for title, values in scores.items()
        }
        for each in data_sets
        for count in each.labels or [0]
    ]
