"""The plan of a search: made for a new study, or read from an earlier one and checked against the options."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ktgraph.analysis.narrowing import narrower_space
from ktgraph.config.options import CompareOptions, SearchOptions, only, refuse_conflicts
from ktgraph.data.dataset import Dataset
from ktgraph.engine.objective import check_parts
from ktgraph.execution.placement import check_placement
from ktgraph.graph.nodes import EMA, RUN_PREFIX
from ktgraph.searching.budget import fit_to_budget, known_graphs
from ktgraph.searching.strategies import STRATEGIES
from ktgraph.searching.warm_start import adapted, earlier_leaders, inherited_graphs
from ktgraph.space.named import default_space, load_space
from ktgraph.space.space import Space, parse_keep
from ktgraph.store.manifests import FirstRound, Inherited, SearchRecord, StudyManifest
from ktgraph.training.defaults import Setup
from ktgraph.utils.errors import InputError, one_of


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
    name = given.get("space", default_space(bool(data.counts["unlabelled"])))
    shape = {key: given[key] for key in ("nodes", "aux_models", "keep") if key in given}
    return narrower_space(load_space(name, **shape), [])  # which refuses a space with nothing to train


def new_plan(data: Dataset, given: SearchOptions, spent: float) -> SearchPlan:
    asked = first_space(data, given)
    leaders = earlier_leaders(given["start_from"]) if "start_from" in given else None
    fit = fit_to_budget(data, given, asked, spent)
    if given.get("strategy") == "exhaustive":
        fit.space.require_listable()
    inherited = adapted(*leaders, fit.setup.settings, fit.space, given) if leaders else Inherited()
    methods, models = known_graphs(fit.setup.settings), fit.setup.models
    graphs = [*(form for _, form in methods.values()), *inherited_graphs(inherited)]
    parts = set().union(*fit.space.choices.values(), *(models.check(form).parts for form in graphs))
    check_parts(parts, len(data.classes))
    for name in (fit.setup.settings.model, *fit.space.models) if fit.space.embeds else ():
        if name != EMA:
            models.feature_layer(name, learns=not name.startswith(RUN_PREFIX))
    search = SearchRecord(
        **only(SearchRecord, {**given, "nodes": len(asked.auxiliaries) + 1, "keep": sorted_keep(given)}),
        asked_space=asked,
        format=fit.finals,
        slowness=fit.slowness,
        first_round=FirstRound(space=fit.space, budget=fit.budget, trials=given.get("trials")),
        inherited=inherited,
    )
    known = {key: name for key, (name, _) in methods.items()}
    return SearchPlan(fit.setup, search, known, parts.union(known.values()))


def resumed_plan(folder: Path, earlier: StudyManifest, setup: Setup, given: SearchOptions) -> SearchPlan:
    stored, space = earlier.search, None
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
    fixed = {"nodes": stored.nodes, "keep": stored.keep, "start_from": stored.start_from}
    fixed["finals"] = stored.format.seeds if stored.finals is None else stored.finals
    refuse_conflicts(folder, {**given, "keep": sorted_keep(given) or stored.keep}, fixed)
    if space and space.choices != stored.asked_space.choices:
        raise InputError(
            f"{folder} was started with other settings: --space was {stored.asked_space.name!r}, and {space.name!r} "
            "now has other choices. Repeat the earlier one to resume it, or name a new --out."
        )


def sorted_keep(given: Mapping[str, Any]) -> list[str]:
    return sorted(f"{name}={','.join(sorted(values))}" for name, values in parse_keep(given.get("keep", ())))
