"""The named design spaces, and the space files that start from them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ktgraph.graph import gates, losses
from ktgraph.graph.graph import LABEL, MAX_NODES, PAIR, VIEWS
from ktgraph.graph.nodes import ALL, BLEND, EMA, NOT_MODELS, READS, RUN_PREFIX, TARGET, Network, located
from ktgraph.models.layout import OUTPUT
from ktgraph.models.registry import RIDGE, find_model, is_solved
from ktgraph.space.space import EMBEDDING, MSE_WEIGHT, NEXT, NODE_SETTINGS, NUMBERS, Keep, Space, setting
from ktgraph.utils.errors import InputError, at, in_range, one_of
from ktgraph.utils.yaml_file import mapping, number, read_yaml, text


@dataclass(frozen=True)
class Blueprint:
    nodes: int
    models: tuple[str, ...]
    label_gates: tuple[str, ...]
    gates: tuple[str, ...]
    losses: tuple[str, ...] = ("kl",)
    views: tuple[str, ...] = ("labelled",)
    self_loops: bool = False
    pretrained_is_a_choice: bool = False
    ema_of_is_a_choice: bool = False
    embeds: bool = False
    # Further choices of each edge between nodes.
    more: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    of_nodes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # choices of each node
    of_auxiliaries: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


_RISING = ("through", "cutoff", "positive_linear")
_SEMI_SUPERVISED = Blueprint(
    nodes=2,
    models=("resnet18", "wrn28_2", "wrn28_6", EMA),
    label_gates=(*_RISING, "negative_linear"),
    gates=("through", "cutoff", "threshold", "positive_linear", "negative_linear"),
    losses=("kl", "pseudo"),
    views=("weak", "strong"),
    self_loops=True,
    pretrained_is_a_choice=True,
)
_EXTENDED = replace(
    _SEMI_SUPERVISED,
    gates=(*_SEMI_SUPERVISED.gates, "flexmatch", "freematch", "softmatch"),
    losses=("kl", "pseudo", "mse", "sharpened"),
    views=("weak", "strong", "labelled"),
    ema_of_is_a_choice=True,
    more={
        "weight": ("1", "0.3", "3"),
        MSE_WEIGHT: ("10", "30", "100"),
        "temperature": ("1", "0.4", "4"),
        "threshold": ("0.95", "0.8", "0.6"),
    },
)
SOLVED = "solved"
SPACES = {
    SOLVED: Blueprint(
        nodes=2,
        models=(RIDGE, BLEND),
        label_gates=("through",),
        gates=("cutoff", "surer", "through"),
        losses=("pseudo", "kl"),
        views=("weak",),
        self_loops=True,
        more={"weight": ("0.3", "1", "3"), "share": ("0.3", "0.5", "0.8")},
        of_nodes={"layers": (OUTPUT, ALL), "focus": ("0", "10", "30"), "decay": ("0.3", "1", "3")},
        of_auxiliaries={"backbones": (ALL, "1", "2", "3")},
    ),
    "semi-supervised": _SEMI_SUPERVISED,
    "extended": _EXTENDED,
    "tuned": replace(
        _EXTENDED,
        gates=(*_EXTENDED.gates, "surer"),
        more={**_EXTENDED.more, "share": ("0.5", "0.8")},
        of_nodes={"lr": ("1", "0.3", "3"), "decay": ("1", "0.3", "3")},
    ),
    "self-supervised": replace(_SEMI_SUPERVISED, embeds=True),
    "collaborative": Blueprint(3, ("resnet32", "wrn28_2"), _RISING, _RISING),
    "dcl": Blueprint(3, ("resnet32", "resnet110", "wrn28_2"), (*_RISING, "correct"), (*_RISING, "correct")),
}
SpaceLike = Space | str | Path


def default_space(model: str | None, has_unlabelled: bool) -> str:
    if is_solved(model):
        return SOLVED
    return "semi-supervised" if has_unlabelled else "collaborative"


def load_space(
    space: SpaceLike, *, nodes: int | None = None, aux_models: Sequence[str] = (), keep: Keep = ()
) -> Space:
    """A space by name or from a file, with its models replaced and then its choices restricted."""
    if nodes is not None:
        in_range("--nodes", nodes, 1, MAX_NODES, whole=True)
    if isinstance(space, Space):
        loaded = space
    elif isinstance(space, str) and space in SPACES:
        loaded = _named(space, nodes)
    elif Path(space).is_file():
        with at(space):
            loaded = _from_file(Path(space), nodes)
    else:
        raise InputError(f"--space: {str(space)!r} is neither a space file nor one of {', '.join(SPACES)}.")
    with at("--keep"):
        return (loaded.with_models(aux_models) if aux_models else loaded).keep(keep)


def _named(name: str, nodes: int | None) -> Space:
    blueprint = SPACES[name]
    names = [TARGET, *(f"aux{number}" for number in range(1, nodes or blueprint.nodes))]
    choices = {f"{node}.{key}": values for node in names for key, values in blueprint.of_nodes.items()}
    for node in names[1:]:
        # With two nodes, a blend could only repeat the target.
        choices[f"{node}.model"] = tuple(each for each in blueprint.models if each != BLEND or len(names) > 2)
        choices |= {f"{node}.{key}": values for key, values in blueprint.of_auxiliaries.items()}
        if blueprint.pretrained_is_a_choice:
            choices[f"{node}.pretrained"] = ("no", "yes")
        if blueprint.ema_of_is_a_choice and len(names) > 2:
            choices[f"{node}.ema_of"] = (TARGET, NEXT)
    for node in names:
        choices[f"{LABEL}-to-{node}.gate"] = blueprint.label_gates
    for source, receiver in itertools.product(names, repeat=2):
        if source != receiver or blueprint.self_loops:
            edge = f"{source}-to-{receiver}"
            choices |= {
                f"{edge}.loss": blueprint.losses,
                f"{edge}.gate": blueprint.gates,
                f"{edge}.view": blueprint.views,
                **{f"{edge}.{key}": values for key, values in blueprint.more.items()},
            }
            if blueprint.embeds:
                choices |= _embedding_choices(f"{edge}.{EMBEDDING}", blueprint, source == receiver)
    return Space(name, choices)


def _embedding_choices(start: str, blueprint: Blueprint, is_loop: bool) -> dict[str, tuple[str, ...]]:
    choices = {"loss": ("cosine",), "gate": blueprint.label_gates}  # those that need no trained classifier
    if is_loop:
        choices |= {"loss": ("cosine", "contrastive"), "temperature": ("0.5", "0.2")}
    return {start + key: values for key, values in choices.items()}


def _from_file(path: Path, nodes: int | None) -> Space:
    content = mapping("the space", read_yaml(path), ("base", "nodes", "choices", "keep"))
    if not content:
        raise InputError(
            "the file is empty. A space file sets at least one of base, nodes, choices and keep."
        )
    if nodes is None and "nodes" in content:
        given = number("nodes", content["nodes"])
        nodes = int(given) if given.is_integer() else given  # type: ignore[assignment]
        in_range("nodes", nodes, 1, MAX_NODES, whole=True)
    space = _named(one_of("base", text("base", content.get("base", "semi-supervised")), SPACES), nodes)
    for pattern, listed in mapping("choices", content.get("choices")).items():
        with at("choices"):
            space = _with_values(space, pattern, _values(pattern, listed, path.parent))
    with at("keep"):
        space = space.keep(
            {name: _values(name, v, path.parent) for name, v in mapping("keep", content.get("keep")).items()}
        )
    for name in space.choices:
        _require_possible(space, name)
    return replace(space, name=path.stem)


def _require_possible(space: Space, name: str) -> None:
    """Choices are drawn apart from each other, so each value must suit all the values of the others."""
    values, (edge, _, key) = set(space.choices[name]), name.rpartition(".")
    views = (PAIR,) if key.startswith(EMBEDDING) else space.choices.get(f"{edge}.view", ("labelled",))
    if setting(name) == "gate" and (needy := gates.NEED_LABELS & values) and views != ("labelled",):
        raise InputError(f"{name}: {min(needy)!r} needs the edge's view to be 'labelled' alone.")
    if (
        setting(name) == "loss"
        and (needy := losses.THROUGH_BOTH_DRAWS & values)
        and len(set(edge.split("-to-"))) > 1
    ):
        raise InputError(f"{name}: {min(needy)!r} is only for an edge from a node to itself.")


def _values(place: str, listed: Any, folder: Path) -> tuple[str, ...]:
    """The paths of finished runs are relative to `folder`."""
    items = listed.split(",") if isinstance(listed, str) else listed
    if not isinstance(items, list) or not (values := tuple(filter(None, (text(place, v) for v in items)))):
        raise InputError(f"{place}: give a list of one or more values, as in [through, cutoff].")
    return tuple(dict.fromkeys(located(value, folder) for value in values))


def _with_values(space: Space, pattern: str, values: tuple[str, ...]) -> Space:
    """Set the values of some choices. The numbers of edges and the settings of nodes become choices this way."""
    owner, key = pattern.rpartition(".")[0], setting(pattern)
    on_embeddings = f".{EMBEDDING}" in pattern
    if key in NODE_SETTINGS:
        gates_of = space.matching(f"{LABEL}-to-{owner}.gate")
        names = [name.removeprefix(f"{LABEL}-to-").removesuffix("gate") + key for name in gates_of]
    elif key in NUMBERS:
        edges = space.matching(f"{owner}.{EMBEDDING * on_embeddings}gate")
        names = [name.removesuffix("gate") + key for name in edges]
    elif key in ("pretrained", "ema_of"):
        names = [name.replace(".model", f".{key}") for name in space.matching(f"{owner}.model")]
    else:
        names = space.matching(pattern)
    allowed: dict[str, Any] = {
        "gate": gates.GATES,
        "loss": losses.EMBEDDING_LOSSES if on_embeddings else losses.LOSSES,
        "view": VIEWS,
        "pretrained": ("no", "yes"),
        "ema_of": (TARGET, NEXT),
    }
    for value in values:
        if key in NUMBERS:
            in_range(pattern, number(pattern, value), *NUMBERS[key])
        elif key in allowed:
            one_of(pattern, value, allowed[key])
        elif key in READS:
            Network(TARGET, layers=value if key == "layers" else OUTPUT).validate(pattern)
        elif value not in NOT_MODELS and not value.startswith(RUN_PREFIX):
            find_model(value, pattern)
    return space.with_choices(dict.fromkeys(names, values))
