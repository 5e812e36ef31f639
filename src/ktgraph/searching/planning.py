"""Fits a search to its budget: the models, the length of a run, cross-validation and the size of the finals."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ktgraph.canonical import canonical, key_of_canonical
from ktgraph.data import Dataset
from ktgraph.errors import InputError
from ktgraph.graph import Graph
from ktgraph.methods import EMA, METHODS, load_graph
from ktgraph.models import MODELS
from ktgraph.searching.finals import Format, closing_seconds
from ktgraph.searching.pace import Pace
from ktgraph.searching.probe import slowness
from ktgraph.searching.verdict import FEWEST_VALIDATED
from ktgraph.settings import Settings, duration
from ktgraph.space import Space
from ktgraph.training.defaults import fit_pool, full_length, resolve, rounded
from ktgraph.training.workshop import Workshop

DEFAULT_BUDGET = 600.0
PREPARING_SHARE = 0.5
START_SECONDS = 4.0
FEWEST_STEPS = 30
DECENT_SHARE, DECENT_STEPS = 0.1, 300  # of the full length; below both, a smaller search does better
SAMPLED_GRAPHS = 12


@dataclass(frozen=True)
class Effort:
    full_runs: int  # what the search between the known methods and the finals may spend
    format: Format


EFFORTS = (Effort(24, Format(3, 3, 2)), Effort(8, Format(2, 2, 1)), Effort(2, Format(1, 1, 1)))


@dataclass(frozen=True)
class SearchPlan:
    workshop: Workshop
    space: Space
    format: Format
    budget: float | None
    slowness: float


def known_graphs(settings: Settings) -> dict[str, tuple[str, Graph]]:
    """The known methods' names and canonical graphs, by key."""
    found: dict[str, tuple[str, Graph]] = {}
    for name in METHODS:
        form = canonical(load_graph(name, settings.aux_models).with_model(settings.model))
        found.setdefault(key_of_canonical(form), (name, form))
    return found


def plan_search(
    data: Dataset,
    given: Mapping[str, Any],
    space: Space,
    *,
    models_are_open: bool,
    budget: float | None,
    trials: int | None,
    finals: int | None,
    unlimited: bool,
    spent: float,
) -> SearchPlan:
    """The first and most ambitious plan whose runs are of a decent length; or else the most modest."""
    guide = budget or DEFAULT_BUDGET
    workshop = resolve(given, data, () if models_are_open else space.models)
    fit_pool(workshop, data, given, PREPARING_SHARE * guide)
    factor = slowness(workshop) if budget or not unlimited or "steps" not in given else 1.0
    preparing = max(spent, START_SECONDS * factor) + _feature_seconds(workshop, data)

    for settings, sized_space, effort in _ladder(workshop, data, given, space, models_are_open):
        workshop.settings = settings
        format = effort.format if finals is None else replace(effort.format, seeds=finals)
        runs = min(effort.full_runs, max((trials or math.inf) - len(METHODS), 0))
        fixed, more = (
            preparing
            + _seconds(workshop, data, sized_space, runs, format, factor, min(trials or 99, 99), steps)
            for steps in (1, 1001)
        )
        each_step = (more - fixed) / 1000
        affordable, ideal = (guide - fixed) / each_step, given.get("steps", full_length(workshop, data))
        decent = ideal if "steps" in given else min(ideal, max(DECENT_SHARE * ideal, DECENT_STEPS))
        if affordable >= decent or (
            unlimited and "steps" in given and not models_are_open and "model" in given
        ):
            break
    fewest = given.get("steps", FEWEST_STEPS)
    if budget and affordable < fewest:
        enough = _enough(fixed + each_step * fewest, preparing)
        raise InputError(
            f"--budget {duration(budget)} is too small for a search with {settings.model} on this data and "
            f"machine. About {duration(enough)} would do; fewer --steps or a smaller --model need less."
        )
    # Where the user set no budget, ours gives way before the runs become too short to learn anything.
    steps = given.get("steps", rounded(min(ideal, max(affordable, fewest if budget else min(ideal, 100)))))
    workshop.settings = replace(settings, steps=steps)
    if not (budget or unlimited):
        budget = max(guide, 60 * math.ceil((fixed + each_step * steps) / 60))
    return SearchPlan(workshop, sized_space, format, budget, factor)


def _enough(seconds: float, preparing: float) -> float:
    """With a margin. A larger budget also prepares more images, up to its share."""
    return 1.25 * max(seconds, (seconds - preparing) / (1 - PREPARING_SHARE) if preparing > 30 else 0)


def _feature_seconds(workshop: Workshop, data: Dataset) -> float:
    return workshop.feature_seconds(workshop.feature_passes(data.counts)) if workshop.backbone else 0.0


def _ladder(
    workshop: Workshop, data: Dataset, given: Mapping[str, Any], space: Space, models_are_open: bool
) -> Iterator[tuple[Settings, Space, Effort]]:
    """Larger models need the full effort. The smallest then give up effort, and last cross-validation."""
    first = workshop.settings
    folds = [True]
    if data.possible_folds > 1 and data.counts["val"] >= 2 * FEWEST_VALIDATED:
        folds.append(False)
    sizes = _sizes(workshop, given, space, models_are_open)
    modest = [(sizes[-1], cross, effort) for cross, effort in itertools.product(folds, EFFORTS)]
    for (model, aux), cross_validate, effort in [*((size, True, EFFORTS[0]) for size in sizes[:-1]), *modest]:
        teachers = tuple(name for name in aux if name != EMA) if workshop.backbone else ()
        settings = replace(
            first,
            model=model,
            aux_models=given.get("aux_models", teachers),
            cross_validate=cross_validate,
            precision=given.get("precision", workshop.fastest_precision(model)),
        )
        yield settings, space.with_models(aux) if models_are_open else space, effort


def _sizes(
    workshop: Workshop, given: Mapping[str, Any], space: Space, models_are_open: bool
) -> list[tuple[str, Sequence[str]]]:
    """Target and auxiliary models, largest first."""
    model, average = workshop.settings.model, [EMA] * (EMA in space.models)
    if workshop.backbone:
        return [(model, [*(name for name in MODELS if MODELS[name].reads == "features"), *average])]
    sizes: list[tuple[str, Sequence[str]]] = [(model, space.models)] * (model != "tiny" and ":" not in model)
    sizes.append((model, [model, *average]))
    if "model" not in given and model != "tiny":
        sizes.append(("tiny", ["tiny", *average]))
    return sizes


def _seconds(
    workshop: Workshop,
    data: Dataset,
    space: Space,
    runs: float,
    format: Format,
    factor: float,
    known: int,
    steps: int,
) -> float:
    """A whole search, without its preparation."""
    workshop.settings = settings = replace(workshop.settings, steps=steps)
    folds = data.possible_folds if settings.cross_validate else 1
    pace = Pace(workshop, folds, data.counts["val"] * folds, factor)
    methods = [form for _, form in known_graphs(settings).values()][:known]
    generator = random.Random(0)
    draws = (space.graph(space.draw(generator), settings.model) for _ in itertools.count())
    sample = list(itertools.islice(filter(None, draws), SAMPLED_GRAPHS))
    typical = sum(pace.added(graph, steps) for graph in sample) / len(sample)
    teachers = pace.cohort(sample, 0) - pace.scoring(len(sample) * pace.validated)
    finalists = methods[: 1 + format.known] + sample[: format.challengers * bool(runs)]
    return (
        pace.cohort(methods, steps)
        + (runs * typical + teachers) * bool(runs)
        + format.seeds * pace.cohort(finalists, steps)
        + closing_seconds(pace, finalists, format.seeds, data.validates_on_labels, data.counts["test"])
    )
