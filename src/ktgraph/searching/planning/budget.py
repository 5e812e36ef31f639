"""Fits a search to its budget: the models, the length of a run, cross-validation and the size of the finals."""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ktgraph.analysis.limits import START_SECONDS
from ktgraph.analysis.priors import MOST_GRAPHS
from ktgraph.config.options import SearchOptions, Settings
from ktgraph.config.plugins import is_plugin
from ktgraph.data.dataset import Dataset
from ktgraph.execution.pace import Pace, Sizes, backbone_slowness, slowness
from ktgraph.graph.canonical import canonical, is_trainable, key_of_canonical, labels_reach_target
from ktgraph.graph.graph import Graph
from ktgraph.graph.methods import METHODS, REFERENCE, fallback, load_graph
from ktgraph.graph.nodes import ALL, BLEND, EMA, NOT_MODELS, TARGET
from ktgraph.models.registry import MODELS, RIDGE, TIMM_PREFIX, is_head, is_solved
from ktgraph.searching.finals import DELIVERY_SECONDS, closing_seconds
from ktgraph.searching.verdict import FEWEST_VALIDATED
from ktgraph.space.space import Space
from ktgraph.store.manifests import FinalsSize
from ktgraph.training.defaults import (
    EMBEDDING_HEAD,
    Needs,
    Setup,
    full_length,
    recipe_for,
    resolve,
    rounded,
    step_precision,
)
from ktgraph.training.limits import within_limits
from ktgraph.training.preparing import uncached_seconds
from ktgraph.training.sizing import fit_backbones, fit_pool, pool_size, preparing_seconds
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import duration

DEFAULT_BUDGET = 600.0
PREPARING_SHARE, SOLVED_PREPARING_SHARE, LEAST_SEARCH_SHARE = 0.5, 0.75, 0.15
FEWEST_STEPS, FEWEST_STEPS_BY_DEFAULT = 30, 100
DECENT_SHARE, DECENT_STEPS = 0.1, 300  # of the full length; below both, a smaller search does better
SAMPLED_GRAPHS = 12
FEWEST_KNOWN = 8
FEWEST_FAVOURED, MOST_FAVOURED, RUNS_FOR_EACH_FAVOURED = 2, 8, 8  # graphs of the prior
SOLVED_CHALLENGERS, REDRAWN_SEEDS = 4, 3
KNOWN_SHARE = 1 / 3  # of the runs; further known methods join while they stay within it


class Effort(NamedTuple):
    full_runs: int  # what the search between the known methods and the finals may spend
    seeds: int  # the rest is the size of the finals
    challengers: int
    known: int

    def finals(self, given: SearchOptions) -> FinalsSize:
        return FinalsSize(
            seeds=given.get("finals", self.seeds),
            challengers=self.challengers,
            known=self.known,
            favoured=(self.challengers + 1) // 2,
        )


EFFORTS = (Effort(24, 3, 3, 2), Effort(8, 2, 2, 1), Effort(2, 1, 1, 1))
LARGE_EFFORT = Effort(250, 5, 6, 3)  # its finals take a sixth of the time at the most


class Fit(NamedTuple):
    setup: Setup
    space: Space
    finals: FinalsSize
    budget: float | None
    slowness: float
    favoured: int  # how many of the prior's graphs there is time for


def known_graphs(settings: Settings) -> dict[str, tuple[str, Graph]]:
    """The names and canonical graphs of the known methods that a search trains, by key."""
    found: dict[str, tuple[str, Graph]] = {}
    for name in METHODS:
        by_default = (not settings.methods or is_plugin("method", name)) and _uses_labels(name)
        if by_default or name in settings.methods:
            graph = load_graph(name, settings.aux_models).with_model(settings.model)
            form = canonical(graph.with_target_reading(settings.target_backbones))
            if is_trainable(form) or not is_solved(settings.model):  # a solved head has no moving average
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

    setup: Setup
    space: Space
    effort: Effort
    fixed: float
    each_step: float
    ideal_steps: int
    decent_steps: float
    is_reduced: bool  # it searches, but with less than the full effort
    runs: int  # of known methods and searched graphs, at full length

    def steps_in(self, seconds: float) -> float:
        return (seconds - self.fixed) / self.each_step

    def seconds(self, steps: int) -> float:
        return self.fixed + self.each_step * steps


class BudgetTooSmall(InputError):
    pass


def fit_to_budget(data: Dataset, given: SearchOptions, space: Space, started: float) -> Fit:
    if "tasks" in given:
        return _fit_for_many_tasks(data, given, space, started)
    budget = given.get("budget")
    unlimited = not budget and ("trials" in given or given.get("strategy") == "exhaustive")
    needs = Needs.of([space], space.models if space.models_are_chosen else (), embeds=space.embeds)
    setup = resolve(given, data, needs)
    if setup.backbones and not unlimited:
        setup = replace(setup, backbone_slowness=backbone_slowness(setup.backbones, setup.costs))
    spent = time.monotonic() - started
    setup = _with_inputs(setup, data, given, spent)
    if (reads := setup.settings.target_backbones) != ALL:
        space = space.with_choices({f"{TARGET}.backbones": (reads,)})
    fit = _stepped_fit if setup.takes_steps else _solved_fit
    return fit(setup, space, data, given, spent, unlimited=unlimited)


def _fit_for_many_tasks(data: Dataset, given: SearchOptions, space: Space, started: float) -> Fit:
    """The budget only says when to stop."""
    unhurried: Any = {name: value for name, value in given.items() if name not in ("tasks", "budget")}
    fit = fit_to_budget(data, {"trials": LARGE_EFFORT.full_runs, **unhurried}, space, started)
    budget = None if "trials" in given or given.get("strategy") == "exhaustive" else DEFAULT_BUDGET
    # No labels are redrawn, so a solved graph would only repeat itself.
    seeds = given.get("finals", 1 if fit.setup.settings.is_solved else fit.finals.seeds)
    return fit._replace(budget=given.get("budget", budget), finals=fit.finals.changed(seeds=seeds))


def _with_inputs(setup: Setup, data: Dataset, given: SearchOptions, spent: float) -> Setup:
    """With the backbones and the pool that fit their share of the budget."""
    budget, share = given.get("budget"), PREPARING_SHARE if setup.takes_steps else SOLVED_PREPARING_SHARE
    # Time that is spent counts only if it is a lot, as for downloads, so that a command plans the same each time.
    left = (1 - LEAST_SEARCH_SHARE) * ((budget or math.inf) - spent)
    seconds = max(min(share * (budget or DEFAULT_BUDGET), left), 1e-3)
    setup = within_limits(fit_backbones(setup, data, given, seconds if budget else None), data)
    return fit_pool(setup, data, given, seconds)


def _stepped_fit(
    setup: Setup, space: Space, data: Dataset, given: SearchOptions, spent: float, *, unlimited: bool
) -> Fit:
    budget = given.get("budget")
    is_free = unlimited and "steps" in given
    factor = 1.0 if is_free else slowness(setup.costs)
    start, preparing = max(spent, START_SECONDS * factor), preparing_seconds(setup, data)
    sizes = [_size(*rung, data, given, factor) for rung in _ladder(setup, data, given, space, is_free)]
    fewest = given.get("steps", FEWEST_STEPS)
    if budget and 0 < budget - start - sizes[-1].seconds(fewest) < preparing:
        preparing = uncached_seconds(sizes[-1].setup, data)

    seconds = (budget or DEFAULT_BUDGET) - start
    seconds -= preparing if budget else min(preparing, DEFAULT_BUDGET / 2)
    size = next((size for size in sizes if size.steps_in(seconds) >= size.decent_steps), sizes[-1])
    model, decent = size.setup.settings.model, size.decent_steps
    if budget and size.steps_in(seconds) < fewest:
        # A larger budget also prepares more images, up to its share.
        needed = start + size.seconds(fewest)
        enough = 1.25 * max(needed + preparing, needed / (1 - PREPARING_SHARE) if setup.backbones else 0)
        raise BudgetTooSmall(
            f"--budget {duration(budget)} is too small for a search with {model} on this data and "
            f"machine. About {duration(enough)} would do; fewer --steps or a smaller --model need less."
        )
    # Where the user set no budget, ours gives way before the runs become too short to learn anything.
    floor = fewest if budget else FEWEST_STEPS_BY_DEFAULT
    ceiling = decent if size.is_reduced else size.ideal_steps  # spare time goes to more graphs
    steps = given.get("steps", rounded(min(ceiling, max(size.steps_in(seconds), floor))))
    runs = math.inf if unlimited else size.runs * max(1, size.steps_in(seconds) / steps)
    runs = min(runs, given.get("trials", math.inf))
    effort = LARGE_EFFORT if not size.is_reduced and runs >= LARGE_EFFORT.full_runs else size.effort
    if not (budget or unlimited):
        budget = max(DEFAULT_BUDGET, 60 * math.ceil((start + preparing + size.seconds(steps)) / 60))
    if steps < rounded(decent) and "steps" not in given:
        longer = duration(1.1 * (start + preparing + size.seconds(math.ceil(decent))))
        say(
            f"Runs of {steps:,} steps are short for {model}, so expect low scores. "
            f"With a new --out, --budget {longer} allows {decent:,.0f}."
        )
    setup = size.setup.changed(steps=steps, methods=_methods(space, runs))
    favoured = int(min(max(FEWEST_FAVOURED, runs / RUNS_FOR_EACH_FAVOURED), MOST_FAVOURED))
    return Fit(setup, size.space, effort.finals(given), budget, factor, favoured)


def _solved_fit(
    setup: Setup, space: Space, data: Dataset, given: SearchOptions, spent: float, *, unlimited: bool
) -> Fit:
    """Graphs are cheap here, so all known methods are tried, and all the prior's graphs go to the finals."""
    if not space.models_are_chosen:
        space = space.with_models([setup.settings.model, *[BLEND] * (BLEND in space.models)])
    setup = setup.changed(steps=given.get("steps", 1), methods=_methods(space, math.inf), cross_validate=True)
    # On the same labels, a solved graph only repeats itself.
    hides = data.options["labels"] is not None and not data.validates_on_labels
    seeds, challengers = given.get("finals", REDRAWN_SEEDS if hides else 1), MOST_GRAPHS + SOLVED_CHALLENGERS
    finals = FinalsSize(seeds=seeds, challengers=challengers, known=2, favoured=MOST_GRAPHS)

    folds, labels, budget = data.possible_folds, data.own_labels, given.get("budget")
    pool = labels + pool_size(setup.settings, data)
    pace = Pace(setup.costs, folds, Sizes(labels, pool, labels if folds > 1 else data.counts["val"]))
    known = [form for _, form in known_graphs(setup.settings).values()]
    solving = 2 * pace.cohort(known, 1) + setup.costs.whitening_seconds(pool) + DELIVERY_SECONDS
    needed = spent + solving + preparing_seconds(setup, data)
    if budget and needed > budget and spent + solving + uncached_seconds(setup, data) > budget:
        raise BudgetTooSmall(
            f"--budget {duration(budget)} is too small for this data and machine. "
            f"About {duration(1.25 * needed)} would do."
        )
    if not (budget or unlimited):
        budget = max(DEFAULT_BUDGET, 60 * math.ceil(1.25 * (needed + 4 * solving) / 60))
    return Fit(setup, space, finals, budget, 1.0, MOST_GRAPHS)


def _ladder(
    setup: Setup, data: Dataset, given: SearchOptions, space: Space, free: bool
) -> Iterator[tuple[Setup, Space, Effort]]:
    """Most ambitious first: smaller models, then less effort, and last no cross-validation.

    Where time is `free`, only the models give way.
    """
    models = _models(setup, given, space)
    rungs = [(each, True, EFFORTS[0]) for each in models]
    if not free:
        rungs += [(models[-1], True, effort) for effort in EFFORTS[1:]]
        if data.possible_folds > 1 and data.counts["val"]:
            rungs += [(models[-1], False, effort) for effort in EFFORTS]
    for (model, aux), cross_validate, effort in rungs:
        sized = space if space.models_are_chosen else space.with_models(aux)
        heads = tuple(name for name in aux if name not in NOT_MODELS) if setup.backbones else ()
        changed = setup.changed(
            model=model,
            **recipe_for(model, given, data, setup.settings.decoded_size, setup.costs.device),
            methods=_methods(space, 0),
            aux_models=given.get("aux_models", heads),
            # A finished run has seen labels, and under cross-validation every label would validate.
            cross_validate=cross_validate and not setup.models.teachers,
            precision=step_precision(setup, given, [model, *sized.models]),
        )
        yield changed, sized, effort


def _models(setup: Setup, given: SearchOptions, space: Space) -> list[tuple[str, list[str]]]:
    """Target and auxiliary models, largest first."""
    model, average = setup.settings.model, [EMA] * (EMA in space.models)
    if setup.backbones:
        if not (is_head(model) or space.embeds):  # the best teacher of a network, from one view of each image
            return [(model, [RIDGE, *average])]
        heads = [name for name in MODELS if is_head(name) and not is_solved(name)]
        return [(model, [*([EMBEDDING_HEAD] if space.embeds else heads), *average])]
    sizes = [] if model == "tiny" or model.startswith(TIMM_PREFIX) else [(model, space.models)]
    sizes.append((model, [model, *average]))
    if "model" not in given and model != "tiny":
        sizes.append(("tiny", ["tiny", *average]))
    return sizes


def _size(
    setup: Setup, space: Space, effort: Effort, data: Dataset, given: SearchOptions, factor: float
) -> _Size:
    settings, finals, trials = setup.settings, effort.finals(given), given.get("trials")
    folds = data.possible_folds if settings.cross_validate else 1
    validated = data.counts["val"] + data.counts["labelled"] * (folds > 1)
    sizes = Sizes(data.counts["labelled"], data.counts["labelled"] + pool_size(settings, data), validated)
    known = dict(known_graphs(settings).values())
    if validated < FEWEST_VALIDATED:
        methods, runs = [known[REFERENCE], known[fallback(bool(setup.backbones))]], 0
    else:
        methods = list(known.values())[:trials]
        runs = effort.full_runs if trials is None else min(effort.full_runs, trials - len(methods))
    sample = space.sample(SAMPLED_GRAPHS * bool(runs), settings.model)
    if validated < FEWEST_VALIDATED and not setup.backbones:  # the prior's graphs are all that is tried
        methods += space.sample(FEWEST_FAVOURED, settings.model)
    finalists = methods[: 1 + finals.known] + sample[: finals.challengers]

    def seconds(steps: int) -> float:
        pace = Pace(setup.changed(steps=steps).costs, folds, sizes, factor)
        total = pace.cohort(methods, steps) + finals.seeds * pace.cohort(finalists, steps)
        if sample:
            teachers = pace.cohort(sample, 0) - pace.scoring(len(sample) * validated)
            total += teachers + runs * statistics.mean(pace.added(graph, steps) for graph in sample)
        return total + closing_seconds(
            pace, finalists, finals.seeds, data.validates_on_labels, data.counts["test"]
        )

    fixed, ideal = seconds(0), full_length(setup, data)
    decent = given.get("steps", min(ideal, max(DECENT_SHARE * ideal, DECENT_STEPS)))
    each_step, is_reduced = (seconds(1000) - fixed) / 1000, bool(runs) and effort != EFFORTS[0]
    return _Size(setup, space, effort, fixed, each_step, ideal, decent, is_reduced, len(methods) + runs)
