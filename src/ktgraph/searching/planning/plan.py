"""The plan of a search: made for a new study, or read from an earlier one and checked against the options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ktgraph.analysis.narrowing import narrower_space
from ktgraph.config.options import NO_BACKBONE, CompareOptions, SearchOptions, only, refuse_conflicts
from ktgraph.config.plugins import is_plugin
from ktgraph.data.dataset import Dataset
from ktgraph.engine.objective import check_parts
from ktgraph.execution.placement import check_placement
from ktgraph.graph.methods import METHODS
from ktgraph.graph.nodes import BLEND, NOT_MODELS, RUN_PREFIX
from ktgraph.models.registry import RIDGE, is_solved
from ktgraph.searching.planning.belief import belief_of, chosen_prior, likeliest_methods
from ktgraph.searching.planning.budget import SAMPLED_GRAPHS, BudgetTooSmall, fit_to_budget, known_graphs
from ktgraph.searching.planning.tasks import planned_tasks, refuse_other_tasks
from ktgraph.searching.planning.warm_start import adapted, earlier_leaders, inherited_graphs
from ktgraph.searching.strategies import STRATEGIES
from ktgraph.space.named import default_space, load_space
from ktgraph.space.space import Space, parse_keep
from ktgraph.store.manifests import FirstRound, Inherited, SearchRecord, StudyManifest, TaskRecord
from ktgraph.training.defaults import PHOTO_SIDE, SMALLEST_FOR_BACKBONES, Setup, available_backbones
from ktgraph.training.limits import has_room, with_student
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError, one_of

ABOUT_STEPS = {
    "steps",
    "batch_size",
    "pool_ratio",
    "optimiser",
    "grow_images",
    "lr",
    "weight_decay",
    "ema",
    "draws",
}


@dataclass(frozen=True)
class SearchPlan:
    setup: Setup
    search: SearchRecord
    known: dict[str, str]  # the known methods' names, by graph key
    parts: Collection[str] = ()  # the models, losses, gates and methods that it may use


def check_search(given: SearchOptions | CompareOptions) -> None:
    one_of("--strategy", given.get("strategy", "auto"), STRATEGIES)
    check_placement(given)


def first_space(data: Dataset, given: Mapping[str, Any]) -> Space:
    name = given.get("space", default_space(given.get("model"), bool(data.counts["unlabelled"])))
    shape = {key: given[key] for key in ("nodes", "aux_models", "keep") if key in given}
    return narrower_space(load_space(name, **shape), [])  # which refuses a space with nothing to train


def with_default_model(given: SearchOptions, data: Dataset) -> SearchOptions:
    """Heads are solved wherever backbones help, unless some option is about steps or about another space."""
    if "model" in given or given.get("backbone") == NO_BACKBONE:
        return with_student(given, data)
    if "space" in given:
        solves = load_space(given["space"]).solves
    else:
        has_own_methods = any(is_plugin("method", name) for name in METHODS)
        names_steps = any(not is_solved(name) and name != BLEND for name in given.get("aux_models", ()))
        solves = not (given.keys() & ABOUT_STEPS or has_own_methods or names_steps)
        if solves and max(data.native_size) <= PHOTO_SIDE and "backbone" not in given:
            solves = max(data.native_size) >= SMALLEST_FOR_BACKBONES and _has_backbones()
    solved: SearchOptions = {**given, "model": RIDGE}
    return solved if solves and has_room(solved, data) else with_student(given, data, has_tried=solves)


def _has_backbones() -> bool:
    if not (found := bool(available_backbones())):
        say("No backbone could be downloaded, so the model is trained from scratch.")
    return found


def new_plan(data: Dataset, given: SearchOptions, tasks: Sequence[TaskRecord], started: float) -> SearchPlan:
    try:
        return _plan(data, with_default_model(given, data), tasks, started)
    except BudgetTooSmall:
        could_do_without = max(data.native_size) <= PHOTO_SIDE and not given.keys() & {
            "backbone",
            "model",
            "space",
        }
        if not (could_do_without and is_solved(with_default_model(given, data).get("model"))):
            raise
    say("The budget is too small for a backbone, so the model is trained from scratch.")
    return _plan(data, with_default_model({**given, "backbone": NO_BACKBONE}, data), tasks, started)


def _plan(data: Dataset, given: SearchOptions, tasks: Sequence[TaskRecord], started: float) -> SearchPlan:
    asked = first_space(data, given)
    leaders = earlier_leaders(given["start_from"]) if "start_from" in given else None
    fit = fit_to_budget(data, given, asked, started)
    if given.get("strategy") == "exhaustive":
        fit.space.require_listable()
    if prior := chosen_prior(given, fit.setup.settings, data):
        fit = fit._replace(
            setup=fit.setup.changed(methods=likeliest_methods(prior, fit.setup.settings, data))
        )
    inherited = adapted(*leaders, fit.setup.settings, fit.space, given) if leaders else Inherited()
    methods, models = known_graphs(fit.setup.settings), fit.setup.models
    known = {key: name for key, (name, _) in methods.items()}
    # The other strategies are there to be compared with, so they get no graphs to start from.
    favoured = fit.favoured * (given.get("strategy", "auto") == "auto")
    belief = belief_of(prior, known, fit.setup.settings, fit.space, data, given, favoured)
    graphs = [
        *(form for _, form in methods.values()),
        *inherited_graphs(inherited),
        *inherited_graphs(belief),
    ]
    graphs += fit.space.sample(SAMPLED_GRAPHS * bool(fit.space.values("layers")), fit.setup.settings.model)
    parts = set().union(*fit.space.choices.values(), *(models.check(form).parts for form in graphs))
    check_parts(parts, len(data.classes))
    for name in (fit.setup.settings.model, *fit.space.models) if fit.space.embeds else ():
        if name not in NOT_MODELS:
            models.feature_layer(name, learns=not name.startswith(RUN_PREFIX))
    search = SearchRecord(
        **only(SearchRecord, {**given, "nodes": len(asked.auxiliaries) + 1, "keep": sorted_keep(given)}),
        asked_space=asked,
        format=fit.finals,
        slowness=fit.slowness,
        first_round=FirstRound(space=fit.space, budget=fit.budget, trials=given.get("trials")),
        inherited=inherited,
        belief=belief,
        data_sets=planned_tasks(tasks, fit.setup, data, given) if tasks else [],
        redraws_labels=not tasks,
    )
    return SearchPlan(fit.setup, search, known, parts.union(known.values()))


def resumed_plan(
    folder: Path, earlier: StudyManifest, setup: Setup, given: SearchOptions, tasks: Sequence[TaskRecord]
) -> SearchPlan:
    stored, space = earlier.search, None
    if tasks:
        refuse_other_tasks(folder, stored.data_sets, tasks)
        moved = zip(stored.data_sets, tasks, strict=True)
        stored = stored.changed(data_sets=[each.changed(origin=now.origin) for each, now in moved])
    if "space" in given:
        models = earlier.given.get("aux_models", ())
        space = load_space(given["space"], nodes=stored.nodes, aux_models=models, keep=stored.keep)
    refuse_another_search(folder, stored, given, space)
    setup.models.profiles([setup.settings.model, *stored.first_round.space.models])
    changes = {name: value for name, value in given.items() if name in ("strategy", "rounds", "workers")}
    known = {key: name for key, (name, _) in known_graphs(setup.settings).items()}  # a plugin may add one
    return SearchPlan(setup, stored.changed(**changes), earlier.known_methods | known)


def refuse_another_search(
    folder: Path, stored: SearchRecord, given: Mapping[str, Any], space: Space | None
) -> None:
    fixed = {
        "nodes": stored.nodes,
        "keep": stored.keep,
        "start_from": stored.start_from,
        "prior": stored.prior,
    }
    fixed["finals"] = stored.format.seeds if stored.finals is None else stored.finals
    refuse_conflicts(folder, {**given, "keep": sorted_keep(given) or stored.keep}, fixed)
    if space and space.choices != stored.asked_space.choices:
        raise InputError(
            f"{folder} was started with other settings: --space was {stored.asked_space.name!r}, and {space.name!r} "
            "now has other choices. Repeat the earlier one to resume it, or name a new --out."
        )


def sorted_keep(given: Mapping[str, Any]) -> list[str]:
    return sorted(f"{name}={','.join(sorted(values))}" for name, values in parse_keep(given.get("keep", ())))
