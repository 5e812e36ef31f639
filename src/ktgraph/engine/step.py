"""The one step function. It reads nothing back from the device, so it can be captured and replayed."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.devices.kinds import device_named
from ktgraph.devices.recording import NO_STREAMS, Streams
from ktgraph.engine.objective import Objective, Rows, RunContext, StepContext, other_draw
from ktgraph.engine.optimisers import OPTIMISERS, Moment, Parameter
from ktgraph.engine.plan import CLASSES, PREDICTION, PROJECTION, TENSORS, Plan, source_tensor
from ktgraph.engine.stack import NodeStack
from ktgraph.graph.graph import LABEL, PAIR, VIEWS
from ktgraph.graph.nodes import Follower, Network
from ktgraph.inputs.batches import Need
from ktgraph.inputs.kinds import Input
from ktgraph.models.networks import as_input
from ktgraph.utils.hashing import seed_of

Inputs = dict[tuple[tuple[str, ...], Input, bool], Tensor]
Outputs = dict[str, list[Tensor]]  # one for each stack


class Batch(NamedTuple):
    inputs: Mapping[Need, Tensor]
    labels: Tensor
    now: Tensor  # this step's row of the schedule


class Step:
    def __init__(
        self,
        stacks: Sequence[NodeStack],
        plan: Plan,
        settings: Settings,
        run: RunContext,
        seed: int,
    ) -> None:
        self.number = 0  # only dropout's seed reads it, and a step with dropout is never captured
        self._stacks, self._settings, self._seed = stacks, settings, seed
        self._device = device_named(settings.device)
        self._classes = torch.arange(run.classes, device=run.device)
        sources, receivers = _rows(stacks)
        self._blends = _blends(plan, sources, run.device)
        self.objective = Objective(plan.edges, sources, receivers, run)
        self.totals = torch.zeros(len(plan.edges), 2, device=run.device)  # of each edge's loss and pass rate
        self._by_rates: dict[tuple[float, Settings], list[Parameter]] = defaultdict(list)
        for stack in stacks:
            if stack.is_trained and isinstance(node := stack.nodes[0].node, Network):
                own = replace(settings, weight_decay=settings.weight_decay * node.decay)
                self._by_rates[settings.lr_of(stack.model) * node.lr, own] += stack.parameters
        self._followers = _followers(stacks)

    def __call__(self, batch: Batch, streams: Streams = NO_STREAMS) -> None:
        with self._device.training():
            self._take(batch, streams)

    def changing(self) -> list[list[Tensor]]:
        """All that a step changes, in groups that change at a like pace."""
        groups = [group for stack in self._stacks for group in stack.changing()]
        return [*groups, [self.totals], self.objective.changing()]

    def _take(self, batch: Batch, streams: Streams) -> None:
        now, optimiser = Moment(*batch.now), OPTIMISERS[self._settings.optimiser]
        for parameter in itertools.chain(*self._by_rates.values()):
            parameter.value.grad = None
        inputs = self._inputs(batch)  # held until the step ends, as other streams read them
        taught, received = self._forward(inputs, batch, streams)
        images = {view: numbers for (view, source), numbers in batch.inputs.items() if source is None}
        total, each_edge = self.objective(taught, received, StepContext(batch.labels, images, now.progress))
        total.backward()
        with torch.no_grad():
            self.totals += each_edge
            for (lr, settings), parameters in self._by_rates.items():
                if used := [each for each in parameters if each.value.grad is not None]:
                    optimiser.update(used, lr * now.lr_factor, now, settings)
            for node, (own, followed) in self._followers.items():
                moves = torch._foreach_sub(followed, own)
                torch._foreach_mul_(moves, node.rate(now.step, now.ema_rate))
                torch._foreach_add_(own, moves)

    def _inputs(self, batch: Batch) -> Inputs:
        """The input of each pass. Stacks that see the same tensors share one, and its conversion to bf16."""
        inputs: Inputs = {}
        for stack in self._stacks:
            for names in filter(None, [stack.receives, *((name,) for name in stack.source_only)]):
                if (key := (names, stack.input, stack.model.starts_in_bf16)) not in inputs:
                    joined = as_input(torch.cat([batch.inputs[name, stack.input] for name in names]))
                    converts = stack.model.starts_in_bf16 and self._settings.precision == "bf16"
                    inputs[key] = joined.bfloat16() if converts else joined
        return inputs

    def _seeded(self, stack: NodeStack, purpose: str) -> AbstractContextManager[None]:
        name = self._seed, stack.nodes[0].model, stack.nodes[0].init, self.number, purpose
        return self._device.seeded(seed_of(*name)) if stack.model.is_random else nullcontext()

    def _forward(
        self, inputs: Inputs, batch: Batch, streams: Streams
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The sources' and the receivers' log-probabilities by tensor, and their embeddings by output.

        They are nodes × classes × examples, so that sums over a few classes still fill a processor's vectors.
        """
        as_source: Outputs = defaultdict(list)
        as_receiver: Outputs = defaultdict(list)
        with self._device.autocast(self._settings.precision), streams.forked():
            for place, stack in enumerate(self._stacks):
                reads = stack.input, stack.model.starts_in_bf16
                for name in stack.source_only:
                    with streams.on(place), self._seeded(stack, name):
                        logits, features = stack.teach(inputs[(name,), *reads])
                        as_source[name].append(logits.mT)
                        if name == PAIR:
                            _embed(stack, features, as_source, as_receiver)
                if stack.receives:
                    sizes = list(map(self._settings.batch_of, stack.receives))
                    with streams.on(place), self._seeded(stack, "receiver"):
                        logits, features = stack(inputs[stack.receives, *reads])
                        if features is not None and PAIR in stack.receives:  # it is the last tensor
                            _embed(stack, features[-sizes[-1] :], as_source, as_receiver)
                    # A gradient of zeros would let weight decay shrink a classifier that no edge trains.
                    logits = logits if CLASSES in stack.learns else logits.detach()
                    for name, part in zip(stack.receives, logits.mT.split(sizes, 2), strict=True):
                        as_receiver[name].append(part)
        taught, received = _joined(as_source), _joined(as_receiver)
        certain = torch.where(self._classes[:, None] == batch.labels, 0.0, -torch.inf)
        taught["labelled"] = torch.cat([certain[None], *_as_sources("labelled", received, taught)])
        if sources := _as_sources(PAIR, received, taught):
            taught[PAIR] = other_draw(torch.cat(sources))
        if PROJECTION in taught:
            taught[PROJECTION] = other_draw(taught[PROJECTION])
        for name, (members, shares) in self._blends.items():
            blended = torch.tensordot(shares, taught[name].index_select(0, members), 1)
            taught[name] = torch.cat([taught[name], blended.log_softmax(1)])
        return taught, received


def _embed(stack: NodeStack, features: Tensor | None, as_source: Outputs, as_receiver: Outputs) -> None:
    if stack.projector:
        projection = stack.projector.project(features)
        as_source[PROJECTION].append(projection.detach().permute(1, 2, 0))
        if PROJECTION in stack.learns:
            as_receiver[PROJECTION].append(projection.permute(1, 2, 0))
        if PREDICTION in stack.learns:
            as_receiver[PREDICTION].append(stack.projector.predict(projection).permute(1, 2, 0))


def _joined(outputs: Outputs) -> dict[str, Tensor]:
    joined = {name: torch.cat(parts) for name, parts in outputs.items()}
    return {
        name: x.log_softmax(1, dtype=torch.float32) if name in TENSORS else x.float()
        for name, x in joined.items()
    }


def _as_sources(name: str, received: Mapping[str, Tensor], taught: Mapping[str, Tensor]) -> list[Tensor]:
    """A node that receives on a shared tensor teaches from that same pass."""
    return [outputs[name].detach() for outputs in (received, taught) if name in outputs]


def _blends(plan: Plan, sources: Rows, device: torch.device) -> dict[str, tuple[Tensor, Tensor]]:
    """By tensor, the rows of the blends' members, and blends × members of shares. The blends join the `sources`."""
    found = {}
    for name in TENSORS:
        teaching = (edge.source for edge in plan.edges if source_tensor(edge.view) == name)
        if blends := {key: plan.blends[key] for key in teaching if key in plan.blends}:
            members, rows = sorted({key for shares in blends.values() for key in shares}), sources[name]
            shares = [[each.get(key, 0.0) for key in members] for each in blends.values()]
            found[name] = (
                torch.tensor([rows[key] for key in members], device=device),
                torch.tensor(shares, device=device),
            )
            rows |= {key: len(rows) + place for place, key in enumerate(blends)}
    return found


def _rows(stacks: Sequence[NodeStack]) -> tuple[Rows, Rows]:
    """Where `_forward` puts each node among the sources, and among the receivers."""

    def keys(chosen: Iterable[NodeStack]) -> list[str]:
        return [node.key for stack in chosen for node in stack.nodes]

    received = {
        name: keys(b for b in stacks if name in (*b.receives, *b.learns))
        for name in (*VIEWS, PROJECTION, PREDICTION)
    }
    taught = {name: keys(stack for stack in stacks if name in stack.source_only) for name in TENSORS}
    taught["labelled"] = [LABEL, *received["labelled"], *taught["labelled"]]
    taught[PAIR] = [*received[PAIR], *taught[PAIR]]
    taught[PROJECTION] = keys(b for b in stacks if b.projector and PAIR in (*b.receives, *b.source_only))
    sources, receivers = (
        {name: {key: row for row, key in enumerate(each)} for name, each in found.items()}
        for found in (taught, received)
    )
    return sources, receivers


def _followers(stacks: Sequence[NodeStack]) -> dict[Follower, tuple[list[Tensor], list[Tensor]]]:
    """For the followers that move at one rate, all their tensors, and the tensors that those follow."""
    places = [
        (each, stack.state(i, with_slots=False)) for stack in stacks for i, each in enumerate(stack.nodes)
    ]
    states = {each.key: state for each, state in places}
    found: dict[Follower, tuple[list[Tensor], list[Tensor]]] = {}
    for each, state in places:
        if isinstance(node := each.node, Follower) and each.follows:
            own, followed = found.setdefault(node.renamed({node.name: "", node.follows: "?"}), ([], []))
            own += [value for value in state.values() if value.is_floating_point()]
            followed += [
                states[each.follows][name] for name, value in state.items() if value.is_floating_point()
            ]
    return found
