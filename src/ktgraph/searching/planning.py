"""Fits a search to its budget: the models, the length of a run, cross-validation and the size of the finals."""

import itertools
import math
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ktgraph.canonical import canonical, key_of_canonical, labels_reach_target
from ktgraph.console import say
from ktgraph.data import Dataset
from ktgraph.errors import InputError
from ktgraph.graph import RUN_PREFIX, Graph
from ktgraph.methods import EMA, METHODS, REFERENCE, fallback, load_graph
from ktgraph.models import MODELS, TIMM_PREFIX
from ktgraph.plugins import is_plugin
from ktgraph.searching.finals import Format, closing_seconds
from ktgraph.searching.pace import Pace
from ktgraph.searching.probe import slowness
from ktgraph.searching.verdict import FEWEST_VALIDATED
from ktgraph.settings import NO_BACKBONE, Settings, duration
from ktgraph.space import Space
from ktgraph.training.defaults import EMBEDDING_HEAD, full_length, resolve, rounded, weight_decay
from ktgraph.training.plan import plan_of
from ktgraph.training.pool import fit_pool, preparing_seconds
from ktgraph.training.preparing import uncached_seconds
from ktgraph.training.workshop import Workshop

DEFAULT_BUDGET = 600.0
PREPARING_SHARE = 0.5
START_SECONDS = 4.0
FEWEST_STEPS, FEWEST_STEPS_BY_DEFAULT = 30, 100
DECENT_SHARE, DECENT_STEPS = 0.1, 300  # of the full length; below both, a smaller search does better
SAMPLED_GRAPHS = 12
FEWEST_KNOWN = 8
KNOWN_SHARE = 1 / 3  # of the runs; further known methods join while they stay within it


@dataclass(frozen=True)
class Effort:
    full_runs: int  # what the search between the known methods and the finals may spend
    format: Format

    def with_seeds(self, finals: int | None) -> Format:
        return self.format if finals is None else replace(self.format, seeds=finals)


EFFORTS = (Effort(24, Format(3, 3, 2)), Effort(8, Format(2, 2, 1)), Effort(2, Format(1, 1, 1)))
LARGE_EFFORT = Effort(250, Format(5, 6, 3))  # its finals take a sixth of the time at the most


@dataclass(frozen=True)
class SearchPlan:
    workshop: Workshop
    space: Space
    format: Format
    budget: float | None
    slowness: float


def known_graphs(settings: Settings) -> dict[str, tuple[str, Graph]]:
    """The names and canonical graphs of the known methods that a search trains, by key."""
    found: dict[str, tuple[str, Graph]] = {}
    for name in METHODS:
        by_default = (not settings.methods or is_plugin("method", name)) and _uses_labels(name)
        if by_default or name in settings.methods:
            form = canonical(load_graph(name, settings.aux_models).with_model(settings.model))
            found.setdefault(key_of_canonical(form), (name, form))
    return found


def _uses_labels(method: str) -> bool:
    return labels_reach_target(canonical(load_graph(method)))


def _methods(space: Space, runs: float) -> tuple[str, ...]:
    """What a search with time for so many full runs begins with. A user's methods that use labels always join."""
    label_free = [name for name in METHODS if space.embeds and not _uses_labels(name)]
    others = [name for name in METHODS if _uses_labels(name) and not is_plugin("method", name)]
    count = max(FEWEST_KNOWN, int(min(KNOWN_SHARE * runs, len(METHODS))))
    built_in = sum(not is_plugin("method", name) for name in label_free)
    return (*others[: count - built_in], *label_free)


@dataclass(frozen=True)
class _Size:
    """One way to run the search. Its time is `fixed` seconds, and `each_step` for every step of a full run."""

    settings: Settings
    space: Space
    format: Format
    fixed: float
    each_step: float
    ideal_steps: int
    is_reduced: bool  # it searches, but with less than the full effort
    runs: int  # of known methods and searched graphs, at full length

    def steps_in(self, seconds: float) -> float:
        return (seconds - self.fixed) / self.each_step

    def seconds(self, steps: int) -> float:
        return self.fixed + self.each_step * steps


def plan_search(
    data: Dataset,
    given: Mapping[str, Any],
    space: Space,
    *,
    budget: float | None,
    trials: int | None,
    finals: int | None,
    unlimited: bool,
    spent: float,
) -> SearchPlan:
    workshop = resolve(given, data, space.models if space.models_are_chosen else (), embeds=space.embeds)
    fit_pool(workshop, data, given, PREPARING_SHARE * (budget or DEFAULT_BUDGET))
    factor = slowness(workshop) if not (unlimited and "steps" in given) else 1.0
    start = max(spent, START_SECONDS * factor)
    preparing = preparing_seconds(workshop, data)
    rungs = list(_ladder(workshop, data, given, space, unlimited and "steps" in given))
    sizes = [_size(workshop, data, *rung, trials, finals, factor) for rung in rungs]
    fewest = given.get("steps", FEWEST_STEPS)
    if budget and 0 < budget - start - sizes[-1].seconds(fewest) < preparing:
        preparing = uncached_seconds(workshop, data)

    seconds = (
        (budget or DEFAULT_BUDGET) - start - (preparing if budget else min(preparing, DEFAULT_BUDGET / 2))
    )
    size = next((size for size in sizes if size.steps_in(seconds) >= _decent(size, given)), sizes[-1])
    if budget and size.steps_in(seconds) < fewest:
        # A larger budget also prepares more images, up to its share.
        needed = start + size.seconds(fewest)
        enough = 1.25 * max(needed + preparing, needed / (1 - PREPARING_SHARE) if workshop.backbone else 0)
        raise InputError(
            f"--budget {duration(budget)} is too small for a search with {size.settings.model} on this data and "
            f"machine. About {duration(enough)} would do; fewer --steps or a smaller --model need less."
        )
    # Where the user set no budget, ours gives way before the runs become too short to learn anything.
    floor = fewest if budget else FEWEST_STEPS_BY_DEFAULT
    ceiling = _decent(size, given) if size.is_reduced else size.ideal_steps  # spare time goes to more graphs
    steps = given.get("steps", rounded(min(ceiling, max(size.steps_in(seconds), floor))))
    runs = math.inf if unlimited else size.runs * max(1, size.steps_in(seconds) / steps)
    runs = min(runs, trials or math.inf)
    workshop.settings = replace(size.settings, steps=steps, methods=_methods(space, runs))
    is_large = not size.is_reduced and runs >= LARGE_EFFORT.full_runs
    format = LARGE_EFFORT.with_seeds(finals) if is_large else size.format
    _require_features(workshop, size.space)
    if not (budget or unlimited):
        budget = max(DEFAULT_BUDGET, 60 * math.ceil((start + preparing + size.seconds(steps)) / 60))
    if steps < rounded(_decent(size, given)) and "steps" not in given:
        longer = duration(1.1 * (start + preparing + size.seconds(math.ceil(_decent(size, given)))))
        say(
            f"Runs of {steps:,} steps are short for {size.settings.model}, so expect low scores. "
            f"With a new --out, --budget {longer} allows {_decent(size, given):,.0f}."
        )
    return SearchPlan(workshop, size.space, format, budget, factor)


def _require_features(workshop: Workshop, space: Space) -> None:
    """Refuse now a model that some graph's self-supervised edge could not use."""
    for _, form in known_graphs(workshop.settings).values():
        workshop.require_features(plan_of(form))
    for name in (workshop.settings.model, *space.models) if space.embeds else ():
        if name != EMA:
            workshop.tap(name.removeprefix(RUN_PREFIX), learns=not name.startswith(RUN_PREFIX))


def _decent(size: _Size, given: Mapping[str, Any]) -> float:
    ideal = size.ideal_steps
    return given.get("steps", min(ideal, max(DECENT_SHARE * ideal, DECENT_STEPS)))


def _ladder(
    workshop: Workshop,
    data: Dataset,
    given: Mapping[str, Any],
    space: Space,
    free: bool,
) -> Iterator[tuple[Settings, Space, Effort]]:
    """Most ambitious first: smaller models, then less effort, and last no cross-validation.

    Where time is `free`, only the models give way.
    """
    first, models = workshop.settings, _models(workshop, given, space)
    rungs = [(each, True, EFFORTS[0]) for each in models]
    if not free:
        rungs += [(models[-1], True, effort) for effort in EFFORTS[1:]]
        rungs += [
            (models[-1], False, effort)
            for effort in EFFORTS
            if data.possible_folds > 1 and data.counts["val"]
        ]
    for (model, aux), cross_validate, effort in rungs:
        sized = space if space.models_are_chosen else space.with_models(aux)
        heads = tuple(name for name in aux if name != EMA) if workshop.backbone else ()
        settings = replace(
            first,
            model=model,
            weight_decay=given.get("weight_decay", weight_decay(model, data)),
            methods=_methods(space, 0),
            aux_models=given.get("aux_models", heads),
            # A finished run has seen labels, and under cross-validation every label would validate.
            cross_validate=cross_validate and not workshop.finished,
            precision=given.get("precision", workshop.fastest_precision([model, *sized.models])),
        )
        yield settings, sized, effort


def _models(workshop: Workshop, given: Mapping[str, Any], space: Space) -> list[tuple[str, Sequence[str]]]:
    """Target and auxiliary models, largest first."""
    model, average = workshop.settings.model, [EMA] * (EMA in space.models)
    if workshop.backbone:
        heads = [name for name in MODELS if MODELS[name].reads == "features"]
        return [(model, [*([EMBEDDING_HEAD] if space.embeds else heads), *average])]
    is_published = model.startswith(TIMM_PREFIX)
    sizes: list[tuple[str, Sequence[str]]] = (
        [] if model == "tiny" or is_published else [(model, space.models)]
    )
    sizes.append((model, [model, *average]))
    if "model" not in given and model != "tiny":
        sizes.append(("tiny", ["tiny", *average]))
    return sizes


def _size(
    workshop: Workshop,
    data: Dataset,
    settings: Settings,
    space: Space,
    effort: Effort,
    trials: int | None,
    finals: int | None,
    factor: float,
) -> _Size:
    format = effort.with_seeds(finals)
    folds = data.possible_folds if settings.cross_validate else 1
    pace = Pace(workshop, folds, data.counts["val"] + data.counts["labelled"] * (folds > 1), factor)
    known = dict(known_graphs(settings).values())
    if pace.validated < FEWEST_VALIDATED:
        methods, runs = [known[REFERENCE], known[fallback(settings.backbone != NO_BACKBONE)]], 0
    else:
        methods = list(known.values())[:trials]
        runs = effort.full_runs if trials is None else min(effort.full_runs, trials - len(methods))
    generator = random.Random(0)
    draws = (space.graph(space.draw(generator), settings.model) for _ in itertools.count())
    sample = list(itertools.islice(filter(None, draws), SAMPLED_GRAPHS * bool(runs)))
    finalists = methods[: 1 + format.known] + sample[: format.challengers]

    def seconds(steps: int) -> float:
        workshop.settings = replace(settings, steps=steps)
        total = pace.cohort(methods, steps) + format.seeds * pace.cohort(finalists, steps)
        if sample:
            teachers = pace.cohort(sample, 0) - pace.scoring(len(sample) * pace.validated)
            total += teachers + runs * statistics.mean(pace.added(graph, steps) for graph in sample)
        return total + closing_seconds(
            pace, finalists, format.seeds, data.validates_on_labels, data.counts["test"]
        )

    fixed = seconds(0)
    each_step, is_reduced = (seconds(1000) - fixed) / 1000, bool(runs) and effort != EFFORTS[0]
    ideal_steps = full_length(workshop, data)
    return _Size(settings, space, format, fixed, each_step, ideal_steps, is_reduced, len(methods) + runs)
