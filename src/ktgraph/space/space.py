"""Design spaces: the allowed values of each choice, and the graph that each combination stands for."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ktgraph.graph.canonical import canonical, is_trainable, normalised
from ktgraph.graph.graph import LABEL, NUMBER_RANGES, PAIR, Edge, Graph
from ktgraph.graph.nodes import EMA, NODE_NUMBERS, READS, TARGET, Ema, Network, Node, Pretrained, node_of
from ktgraph.utils.errors import InputError, one_of

MAX_LISTED = 250_000  # combinations with an effect; listing more would take minutes
MAX_PLACINGS = 120
NEXT = "next"  # as a value of `ema_of`: the auxiliary node after this one, and after the last the first
MSE_WEIGHT = "mse_weight"  # takes the place of `weight` on an `mse` edge, whose loss is far smaller
NODE_SETTINGS = (*READS, *NODE_NUMBERS)
NUMBERS = NUMBER_RANGES | NODE_NUMBERS | {MSE_WEIGHT: NUMBER_RANGES["weight"]}
EMBEDDING = "embedding_"  # begins the settings of a second edge between the same nodes, on their embeddings
Slot = tuple[str, str, bool]  # an edge's source and receiver, and whether it compares embeddings
Keep = str | Iterable[str] | Mapping[str, Any]
Combination = Mapping[str, str]


@dataclass(frozen=True)
class Space:
    name: str
    choices: Mapping[str, tuple[str, ...]]
    # By the user, so a search must not resize them.
    models_are_chosen: bool = field(default=False, compare=False)

    @property
    def combinations(self) -> int:
        return math.prod(map(len, self.choices.values()))

    @property
    def auxiliaries(self) -> list[str]:
        return [name.removesuffix(".model") for name in self.choices if name.endswith(".model")]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(m for name in self.auxiliaries for m in self.choices[f"{name}.model"]))

    @property
    def embeds(self) -> bool:
        """Whether it has self-supervised edges."""
        return any(self.choices[keys["gate"]] != ("cutoff",) for slot, keys in self._edges.items() if slot[2])

    @property
    def solves(self) -> bool:
        """Whether it is made for a target that is solved in closed form."""
        return f"{TARGET}.focus" in self.choices

    def values(self, key: str) -> list[str]:
        """Of one setting, over all nodes and edges."""
        return list(
            dict.fromkeys(v for name, each in self.choices.items() if setting(name) == key for v in each)
        )

    def matching(self, pattern: str) -> list[str]:
        """The choices that a restriction names. `aux` stands for every auxiliary node, and `node` for any."""
        wildcards = {"aux": r"aux\d+", "node": r"(target|aux\d+)"}
        expression = re.sub(r"\b(aux|node)\b", lambda word: wildcards[word[0]], re.escape(pattern))
        names = [name for name in self.choices if re.fullmatch(expression, name)]
        if not names:
            one_of("choice", pattern, dict.fromkeys([*map(role, self.choices), *self.choices]))
        return names

    def keep(self, restrictions: Keep) -> Space:
        """The narrower space in which each named choice has only the given values."""
        choices: dict[str, tuple[str, ...]] = {}
        for pattern, values in parse_keep(restrictions):
            for name in self.matching(pattern):
                if setting(name) in NUMBERS:
                    values = tuple(_as_written(value, self.choices[name]) for value in values)
                for value in values:
                    one_of(name, value, self.choices[name])
                allowed = choices.get(name, self.choices[name])
                choices[name] = tuple(value for value in allowed if value in values)
                if not choices[name]:
                    raise InputError(f"{name}: the restrictions share no value, so none is left.")
        return self.with_choices(choices)

    def with_models(self, models: Sequence[str]) -> Space:
        replaced = {f"{name}.model": tuple(dict.fromkeys(models)) for name in self.auxiliaries}
        return self.with_choices(replaced)

    def with_choices(self, changed: Mapping[str, tuple[str, ...]]) -> Space:
        chosen = self.models_are_chosen or any(name.endswith(".model") for name in changed)
        return replace(self, choices={**self.choices, **changed}, models_are_chosen=chosen)

    def draw(self, generator: random.Random) -> dict[str, str]:
        """One combination, uniformly. It may stand for a graph that cannot be trained."""
        return {name: generator.choice(values) for name, values in self.choices.items()}

    def drawn_graph(self, combination: Combination, model: str | None = None) -> Graph:
        """The combination's graph with `model` as the target, dead nodes included."""
        nodes, receivers = self._nodes(combination, model)
        edges = (_edge(name, keys, combination) for name, keys in self._edges.items() if name[1] in receivers)
        return Graph(nodes, tuple(filter(None, edges)))

    def graph(self, combination: Combination, model: str | None = None) -> Graph | None:
        """Its canonical form, or None if it cannot be trained."""
        drawn = self.drawn_graph(combination, model)
        return _trainable(drawn.nodes, drawn.edges)

    def sample(self, count: int, model: str) -> list[Graph]:
        """The same few graphs each time, from which to estimate costs."""
        generator = random.Random(0)
        graphs = (self.graph(self.draw(generator), model) for _ in itertools.count())
        return list(itertools.islice(filter(None, graphs), count))

    def combination(self, form: Graph) -> dict[str, str] | None:
        """A combination that stands for this canonical graph, if one is found."""
        placings = itertools.permutations(self.auxiliaries, len(form.nodes) - 1)
        for slots in itertools.islice(placings, MAX_PLACINGS):
            names = {LABEL: LABEL, TARGET: TARGET} | dict(
                zip((n.name for n in form.nodes[1:]), slots, strict=True)
            )
            wanted: dict[str, Any] = {name: "cutoff" for name in self.choices if setting(name) == "gate"}
            for node in form.nodes[1:]:
                is_pretrained = type(form.node(node.name)) is Pretrained
                wanted[f"{names[node.name]}.model"] = node.network or node.kind
                wanted[f"{names[node.name]}.pretrained"] = "yes" if is_pretrained else "no"
                wanted[f"{names[node.name]}.ema_of"] = NEXT if node.follows not in (None, TARGET) else TARGET
            for node in form.nodes:
                wanted |= {f"{names[node.name]}.{key}": getattr(node, key, None) for key in NODE_SETTINGS}
            for edge in form.edges:
                start = (
                    f"{names[edge.source]}-to-{names[edge.receiver]}.{EMBEDDING * edge.compares_embeddings}"
                )
                wanted |= {start + key: value for key, value in edge._asdict().items()}
                wanted[start + MSE_WEIGHT] = edge.weight
                if not edge.loss and edge.source != LABEL:  # any gate but cutoff lets a blend's source in
                    wanted[start + "gate"] = max(self.choices.get(start + "gate", [""]), key="cutoff".__ne__)
            found = {name: _spelling(wanted.get(name), values) for name, values in self.choices.items()}
            if self.graph(found, form.nodes[0].network) == form:
                return found
        return None

    @cached_property
    def listable(self) -> bool:
        total = 0
        for _, options in self._layouts(None):
            total += math.prod(map(len, options))
            if total > MAX_LISTED:
                return False
        return True

    def require_listable(self) -> None:
        if not self.listable:
            raise InputError(
                f"the space has {self.combinations:,} combinations, and at most {MAX_LISTED:,} that differ "
                "in effect can be listed. Narrow it with --keep."
            )

    def graphs(self, model: str | None = None) -> list[Graph]:
        """Every distinct graph that can be trained."""
        self.require_listable()
        forms = (
            _trainable(nodes, edges)
            for nodes, options in self._layouts(model)
            for edges in itertools.product(*options)
        )
        return [form for form in dict.fromkeys(forms) if form]

    @cached_property
    def distinct(self) -> int | None:
        """How many different graphs can be trained, or None where there are too many to count."""
        return len(self.graphs()) if self.listable else None

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "choices": {name: list(values) for name, values in self.choices.items()}}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Space:
        return cls(content["name"], {name: tuple(values) for name, values in content["choices"].items()})

    def summary(self) -> dict[str, Any]:
        return {**self.to_dict(), "combinations": self.combinations, "distinct": self.distinct}

    @cached_property
    def _edges(self) -> dict[Slot, dict[str, str]]:
        """For each edge, the choice behind each of its settings."""
        edges: dict[Slot, dict[str, str]] = {}
        for name in self.choices:
            if found := re.fullmatch(r"(\w+)-to-(\w+)\.(\w+)", name):
                slot = found[1], found[2], found[3].startswith(EMBEDDING)
                edges.setdefault(slot, {})[setting(name)] = name
        return edges

    def _nodes(self, combination: Combination, model: str | None) -> tuple[tuple[Node, ...], set[str]]:
        """The nodes, and the names of those that take the edges drawn into them."""
        nodes: list[Node] = [Network(TARGET, model)]
        names, receivers = self.auxiliaries, {TARGET}
        for name, after in zip(names, names[1:] + names[:1], strict=True):
            chosen = combination[f"{name}.model"]
            followed = after if combination.get(f"{name}.ema_of") == NEXT else TARGET
            nodes.append(Ema(name, followed) if chosen == EMA else node_of(name, chosen))
            if nodes[-1].takes_edges and combination.get(f"{name}.pretrained") != "yes":
                receivers.add(name)
        return tuple(_with_settings(node, combination) for node in nodes), receivers

    def _combinations(self, names: Iterable[str]) -> Iterator[dict[str, str]]:
        names = list(names)
        for values in itertools.product(*(self.choices[name] for name in names)):
            yield dict(zip(names, values, strict=True))

    @cached_property
    def _options(self) -> dict[Slot, list[Edge | None]]:
        """For each edge, the settings that differ in effect. Most edges have the same, found once."""
        found: dict[Any, list[Edge | None]] = {}
        options = {}
        for ends, keys in self._edges.items():
            kind = ends[0] == LABEL, ends[2], *((key, self.choices[name]) for key, name in keys.items())
            if kind not in found:
                edges = (_edge(ends, keys, each) for each in self._combinations(keys.values()))
                found[kind] = list(dict.fromkeys(edge and normalised(edge) for edge in edges))
            options[ends] = [edge and edge._replace(source=ends[0], receiver=ends[1]) for edge in found[kind]]
        return options

    def _layouts(self, model: str | None) -> Iterator[tuple[tuple[Node, ...], list[list[Edge | None]]]]:
        """Each way to choose the nodes, with the options that then differ in effect for each edge."""
        seen = set()
        for combination in self._combinations(name for name in self.choices if "-to-" not in name):
            nodes, receivers = self._nodes(combination, model)
            if (layout := (nodes, frozenset(receivers))) not in seen:
                seen.add(layout)
                yield nodes, [edges for name, edges in self._options.items() if name[1] in receivers]


def role(choice: str) -> str:
    """The choice with the numbers of its auxiliary nodes left out: `label-to-aux.gate`."""
    return re.sub(r"aux\d+", "aux", choice)


def setting(choice: str) -> str:
    """What a choice sets: `gate` for both `aux1-to-target.gate` and `aux1-to-target.embedding_gate`."""
    return choice.rpartition(".")[2].removeprefix(EMBEDDING)


def parse_keep(restrictions: Keep) -> list[tuple[str, tuple[str, ...]]]:
    """From `CHOICE=V1,V2`, a list of those, or a mapping of choices to values."""
    if isinstance(restrictions, Mapping):
        restrictions = [
            f"{name}={values if isinstance(values, str) else ','.join(map(str, values))}"
            for name, values in restrictions.items()
        ]
    parsed = []
    for restriction in [restrictions] if isinstance(restrictions, str) else restrictions:
        name, _, listed = restriction.partition("=")
        values = tuple(value.strip() for value in listed.split(",") if value.strip())
        if not values:
            raise InputError(f"{restriction!r} must look like CHOICE=V1,V2, as in aux.model=resnet32,ema.")
        parsed.append((name.strip(), values))
    return parsed


def _as_written(number: str, values: tuple[str, ...]) -> str:
    """`0.80` and `.8` name the value `0.8`."""
    with suppress(ValueError):
        return next((value for value in values if float(value) == float(number)), number)
    return number


def _spelling(wanted: Any, values: tuple[str, ...]) -> str:
    """The value as the choice writes it, or else the choice's first."""
    return next((v for v in values if (float(v) if isinstance(wanted, float) else v) == wanted), values[0])


def _with_settings(node: Node, combination: Combination) -> Node:
    chosen: dict[str, Any] = {
        key: float(value) if key in NUMBERS else value
        for key in NODE_SETTINGS
        if (value := combination.get(f"{node.name}.{key}"))
    }
    return replace(node, **chosen).normalised() if chosen and isinstance(node, Network) else node


def _edge(slot: Slot, keys: dict[str, str], combination: Combination) -> Edge | None:
    settings: dict[str, Any] = {
        key: float(combination[name]) if key in NUMBERS else combination[name] for key, name in keys.items()
    }
    if (weight := settings.pop(MSE_WEIGHT, None)) is not None and settings.get("loss") == "mse":
        settings["weight"] = weight
    source, receiver, compares_embeddings = slot
    if compares_embeddings:
        settings["view"] = PAIR
    edge = Edge(source, receiver, **settings)
    return None if edge.is_cut else edge


def _trainable(nodes: tuple[Node, ...], edges: Iterable[Edge | None]) -> Graph | None:
    form = canonical(Graph(nodes, tuple(filter(None, edges))))
    return form if is_trainable(form) else None
