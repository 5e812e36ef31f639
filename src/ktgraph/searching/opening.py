"""Starting a study, or opening one again and refusing what conflicts with it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ktgraph.data import Dataset, Splits
from ktgraph.errors import InputError, in_range, one_of
from ktgraph.narrowing import narrower_space
from ktgraph.searching.executors import check_placement
from ktgraph.searching.inheriting import Elder, inherited_graphs
from ktgraph.searching.planning import known_graphs, plan_search
from ktgraph.searching.strategies import STRATEGIES
from ktgraph.settings import refuse_conflicts
from ktgraph.space import Keep, Space, parse_keep
from ktgraph.spaces import SpaceLike, default_space, load_space
from ktgraph.training import preparing
from ktgraph.training.objective import check_parts
from ktgraph.training.plan import plan_of
from ktgraph.training.workshop import Workshop


@dataclass(frozen=True)
class SearchOptions:
    """None wherever the user left an option unsaid."""

    space: SpaceLike | None
    nodes: int | None
    keep: Keep | None
    budget: float | None
    trials: int | None
    strategy: str | None
    finals: int | None
    rounds: int | None
    workers: int | None = None
    ray: str | None = None
    start_from: str | Path | None = None

    def __post_init__(self) -> None:
        for name, low in (("trials", 1), ("finals", 0), ("rounds", 1)):
            if (value := getattr(self, name)) is not None:
                in_range(f"--{name}", value, low, whole=True)
        if self.strategy is not None:
            one_of("--strategy", self.strategy, STRATEGIES)
        check_placement(self.workers, self.ray)

    def first_space(self, data: Dataset, given: Mapping[str, Any]) -> Space:
        space = default_space(bool(data.counts["unlabelled"])) if self.space is None else self.space
        loaded = load_space(
            space, nodes=self.nodes, aux_models=given.get("aux_models", ()), keep=self.keep or ()
        )
        return narrower_space(loaded, [])  # which refuses a space with nothing to train

    @property
    def restrictions(self) -> list[str]:
        return sorted(f"{name}={','.join(sorted(values))}" for name, values in parse_keep(self.keep or ()))


@dataclass(frozen=True)
class Opened:
    workshop: Workshop
    splits: Splits
    manifest: dict[str, Any]


def new_study(data: Dataset, given: Mapping[str, Any], options: SearchOptions, spent: float) -> Opened:
    space = options.first_space(data, given)
    elder = Elder(options.start_from) if options.start_from else None
    plan = plan_search(
        data,
        given,
        space,
        budget=options.budget,
        trials=options.trials,
        finals=options.finals,
        unlimited=options.budget is None and (options.trials is not None or options.strategy == "exhaustive"),
        spent=spent,
    )
    methods = known_graphs(plan.workshop.settings)
    is_restricted = bool(options.space or options.nodes or options.keep)
    inheritance = elder.bequest(plan.workshop.settings, plan.space, within=is_restricted) if elder else {}
    inherited = inherited_graphs(inheritance)
    for graph in inherited:
        plan.workshop.require_features(plan_of(graph))
    used = set().union(
        *plan.space.choices.values(),
        *(form.parts | {name} for name, form in methods.values()),
        *(graph.parts for graph in inherited),
    )
    check_parts(used, len(data.classes))
    if options.strategy == "exhaustive":
        plan.space.require_listable()
    preparing.announce(plan.workshop, data)
    splits = preparing.first_split(data, plan.workshop, given)
    if not len(splits.validated):
        raise InputError(
            "a search needs validation images, and each class has only one label or one group. "
            "Label more, or train a fixed method with `ktgraph train`."
        )
    search = {
        "strategy": options.strategy or "auto",
        "rounds": options.rounds or 1,
        "workers": options.workers,
        "asked_space": space.to_dict(),
        "nodes": len(space.auxiliaries) + 1,
        "keep": options.restrictions,
        "finals": options.finals,
        "format": asdict(plan.format),
        "slowness": plan.slowness,
        "first_round": {"space": plan.space.to_dict(), "budget": plan.budget, "trials": options.trials},
        **inheritance,
    }
    known = {key: name for key, (name, _) in methods.items()}
    manifest = preparing.manifest(plan.workshop, data, splits, given, used) | {
        "search": search,
        "known_methods": known,
    }
    return Opened(plan.workshop, splits, manifest)


def refuse_another_search(
    folder: Path, earlier: Mapping[str, Any], options: SearchOptions, space: Space | None
) -> None:
    stored: dict[str, Any] = {"start_from": None, **earlier["search"]}
    if stored["finals"] is None:
        stored["finals"] = stored["format"]["seeds"]
    asked = {
        "nodes": options.nodes,
        "keep": options.restrictions or None,
        "finals": options.finals,
        "start_from": options.start_from and str(Path(options.start_from).resolve()),
    }
    refuse_conflicts(folder, {name: value for name, value in asked.items() if value is not None}, stored)
    if space and space.choices != (before := Space.from_dict(stored["asked_space"])).choices:
        raise InputError(
            f"{folder} was started with other settings: --space was {before.name!r}, and {space.name!r} now has "
            "other choices. Repeat the earlier one to resume it, or name a new --out."
        )


def reopen_study(
    folder: Path, earlier: dict[str, Any], data: Dataset, given: Mapping[str, Any], options: SearchOptions
) -> Opened:
    stored = earlier["search"]
    workshop = preparing.resume_workshop(given, earlier, data, folder)
    space = None
    if options.space is not None:
        models = workshop.settings.aux_models if earlier["given"].get("aux_models") else ()
        space = load_space(options.space, nodes=stored["nodes"], aux_models=models, keep=stored["keep"])
    refuse_another_search(folder, earlier, options, space)
    for name in (workshop.settings.model, *Space.from_dict(stored["first_round"]["space"]).models):
        workshop.require(name)
    preparing.announce(workshop, data)
    splits = preparing.split_again(data, workshop, earlier, folder)
    changes = {name: value for name in ("strategy", "rounds", "workers") if (value := getattr(options, name))}
    known = {key: name for key, (name, _) in known_graphs(workshop.settings).items()}  # a plugin may add one
    manifest = preparing.with_new_places(earlier, data, given) | {
        "search": stored | changes,
        "known_methods": earlier["known_methods"] | known,
    }
    return Opened(workshop, splits, manifest)
