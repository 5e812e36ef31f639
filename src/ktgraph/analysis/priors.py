"""From a study of many tasks to a prior, and from a prior to what it expects of a new task."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.graph.files import to_dict
from ktgraph.store.priors import Prior, PriorGraph, PriorTask
from ktgraph.store.results import StudyLike, open_study
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest

MERITS = "merits"  # a detail of each trial: its mean merit in each task
BEST_OVERALL, MOST_GRAPHS = 8, 16
LABELS_REACH = 0.8  # of the logarithm of the labels a class, over which tasks count as alike


def prior_of(study: StudyLike, counts: Callable[[str], bool] = lambda name: True) -> Prior:
    """The known methods and the best graphs, by the data sets whose names `counts` accepts."""
    study = open_study(study)
    manifest, data_sets = study.manifest, study.manifest.search.data_sets
    tasks = [
        PriorTask(name=each.name, labels_per_class=(count or each.own_labels) / len(each.classes))
        for each in data_sets
        for _, count in each.label_draws
    ]
    kept = np.array([counts(task.name) for task in tasks], bool)
    runs: dict[str, list[Any]] = {}
    with study.records() as records:
        for trial in records.trials():
            if trial.state == "complete" and trial.steps == manifest.settings.steps:
                runs.setdefault(trial.graph_key, []).append(records.detail(trial.id, MERITS))
        graphs = records.graphs()
    if not (runs and kept.any()):
        raise InputError(f"{study.folder} has no scores on many tasks.")
    merits = {key: np.mean(each, 0)[kept] for key, each in runs.items()}
    tasks = [task for task, is_kept in zip(tasks, kept, strict=True) if is_kept]
    known = [key for key in merits if key in study.known_methods]
    chosen = _portfolio({key: each for key, each in merits.items() if key not in known}, tasks)
    entries = [
        PriorGraph(
            method=study.known_methods.get(key),
            graph=to_dict(graphs[key]),
            merits=merits[key].round(3).tolist(),
        )
        for key in (*chosen, *known)
    ]
    seen = [digest(each.classes) for each in data_sets if counts(each.name)]
    return Prior(
        is_solved=manifest.settings.is_solved,
        tasks=tasks,
        graphs=entries,
        rivals=len(graphs),
        classes=tuple(seen),
    )


def expected_leads(prior: Prior, labels_per_class: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the covariance, over the tasks with about as many labels, of each graph's lead over those found."""
    merits = np.array([each.merits for each in prior.graphs])
    found = np.array([not each.method for each in prior.graphs])
    leads = merits - merits[found if found.any() else ~found].mean(0)
    distances = np.square(
        np.log([task.labels_per_class / labels_per_class for task in prior.tasks]) / LABELS_REACH
    )
    weights = np.exp((distances.min() - distances) / 2)
    mean = np.average(leads, 1, weights)
    deviations = (leads - mean[:, None]) * np.sqrt(weights / weights.sum())
    return mean, deviations @ deviations.T


def _portfolio(merits: dict[str, NDArray[np.float64]], tasks: list[PriorTask]) -> list[str]:
    """The best on average, and then those that add most where the others fail."""
    kinds = np.unique([repr(task) for task in tasks], return_inverse=True)[1]  # sets of labels are only noise
    means = {key: np.bincount(kinds, each) / np.bincount(kinds) for key, each in merits.items()}
    chosen = sorted(means, key=lambda key: -means[key].mean())[:BEST_OVERALL]
    while len(chosen) < min(MOST_GRAPHS, len(means)):
        best = np.max([means[key] for key in chosen], 0)
        chosen.append(
            max((key for key in means if key not in chosen), key=lambda k: np.maximum(best, means[k]).mean())
        )
    return chosen
