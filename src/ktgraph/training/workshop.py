"""The networks that a piece of work uses, and what training them will cost. It needs no decoded images."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from torch import nn

from ktgraph import plugins
from ktgraph.errors import InputError
from ktgraph.graph import PAIR, RUN_PREFIX
from ktgraph.methods import EMA
from ktgraph.models import Model, find_model
from ktgraph.settings import NO_BACKBONE, Settings
from ktgraph.storage import digest
from ktgraph.training.cost import BYTES_PER_ACTIVATION, Profile, profile, work_rate
from ktgraph.training.embedding import Tap, find_tap, projector_work
from ktgraph.training.finished import teacher_model
from ktgraph.training.hardware import has_fast_bf16
from ktgraph.training.networks import build_network, forget_initial_weights
from ktgraph.training.plan import Plan, PlannedNode
from ktgraph.training.published import Backbone
from ktgraph.training.run import Run

SECONDS_PER_CALL = 30e-6  # Python's share of one pass through one layer
SECONDS_PER_AUGMENTED_VALUE = 2e-9
SECONDS_PER_LOGIT = 5e-9  # for an edge's loss and its gradient, on a CPU
BACKBONE_EFFICIENCY = 0.85
BF16_WORK = 1e4  # for smaller models, converting costs more than it saves


class Workshop:
    def __init__(
        self, settings: Settings, classes: Sequence[str], channels: int, backbone: Backbone | None
    ) -> None:
        self.settings, self.classes, self.channels, self.backbone = settings, classes, channels, backbone
        forget_initial_weights()  # a user's model may have been edited since the last piece of work
        self.finished: dict[str, Run] = {}
        self._models: dict[str, Model] = {}
        self._profiles: dict[str, Profile] = {}
        self._taps: dict[str, Tap | None] = {}
        self._identities: dict[str, str] = {}

    def require(self, name: str) -> None:
        """Check that a name from a list of models can be built and takes these images."""
        if name != EMA:
            self.profile(name.removeprefix(RUN_PREFIX))

    def fastest_precision(self, names: Iterable[str]) -> str:
        profiles = [self.profile(name.removeprefix(RUN_PREFIX)) for name in names if name != EMA]
        # On a CPU, the backward pass of a depthwise convolution is several times slower in bf16.
        slower = max(each.work for each in profiles) < BF16_WORK or any(
            each.has_depthwise for each in profiles
        )
        fast = has_fast_bf16(self.settings.device) and not (slower and self.settings.device == "cpu")
        return "bf16" if fast else "fp32"

    def add_teacher(self, folder: str) -> None:
        self.finished[folder] = Run(folder)
        self._models[folder] = teacher_model(
            self.finished[folder], self.classes, self.backbone.spec if self.backbone else None
        )

    def model(self, name: str) -> Model:
        model = self._models.get(name) or find_model(name)
        if model.reads != "pixels" and not self.backbone:
            raise InputError(f"the model {name!r} is a head on a backbone, and --backbone is {NO_BACKBONE}.")
        return model

    def inputs(self, name: str) -> int:
        return self.channels if self.model(name).reads == "pixels" else self.backbone_profile.outputs

    def build(self, name: str, seed: int, inits: Sequence[int]) -> nn.Module:
        if name in self.finished:
            return self._models[name].build()
        return build_network(name, self.inputs(name), len(self.classes), seed, inits)

    def identity(self, name: str) -> str:
        """Names a model by its layers and a user's source, as either may change while the name stays."""
        if name not in self._identities:
            layers = repr(self.build(name, self.settings.seed, [0]))
            self._identities[name] = digest(name, plugins.source_hashes([name], "model"), layers)
        return self._identities[name]

    def profile(self, name: str) -> Profile:
        if name not in self._profiles:
            found = profile(
                self.build(name, self.settings.seed, [0]), self._shape(name), f"the model {name!r}"
            )
            if found.outputs != len(self.classes):
                raise InputError(
                    f"the model {name!r} has {found.outputs} outputs, for {len(self.classes)} classes."
                )
            self._profiles[name] = found
        return self._profiles[name]

    def tap(self, name: str, *, learns: bool = False) -> Tap:
        """Where a model's features are, for an edge between embeddings that it teaches by or `learns` by."""
        if name not in self._taps:
            classes = self.finished[name].classes if name in self.finished else self.classes
            self._taps[name] = find_tap(
                self.build(name, self.settings.seed, [0]), self._shape(name), len(classes)
            )
        if not (tap := self._taps[name]):
            raise InputError(
                f"the model {name!r} has no features for a self-supervised edge: they are the input of its "
                "classifier, which must be a torch.nn.Linear from one vector for each image to the classes."
            )
        if learns and not tap.can_learn:
            raise InputError(
                f"the model {name!r} has no layer below its classifier, so a self-supervised edge could teach it "
                "nothing. On a backbone, use the head 'mlp'."
            )
        return tap

    def require_features(self, plan: Plan) -> None:
        for key in plan.embedding:
            self.tap(plan.nodes[key].model, learns=plan.nodes[key].trains_projector)

    def _shape(self, name: str) -> tuple[int, ...]:
        pixels = self.model(name).reads == "pixels"
        return (*self.settings.decoded_size, self.channels) if pixels else (self.inputs(name),)

    @cached_property
    def backbone_profile(self) -> Profile:
        assert self.backbone
        return profile(self.backbone, (*self.settings.decoded_size, self.channels), "the backbone")

    def feature_seconds(self, passes: int) -> float:
        rate = work_rate(self.settings.device, self.settings.backbone_precision) * BACKBONE_EFFICIENCY
        return passes * self.backbone_profile.work / rate

    def pass_seconds(self, name: str, images: int) -> float:
        """Of a forward pass."""
        return images * self.profile(name).work / work_rate(self.settings.device, self.settings.precision)

    def work_seconds(self, plan: Plan) -> float:
        """The arithmetic of one step, which is all that a graph adds to a large cohort of small models."""
        total = 0.0
        for key, source_only in plan.source_only.items():
            node = plan.nodes[key]
            total += self.pass_seconds(
                node.model, 3 * self._images(node.receives) + self._images(source_only)
            )
        for node in map(plan.nodes.__getitem__, plan.embedding):
            work = projector_work(self.tap(node.model)) * self._images([PAIR]) * (3 if node.receives else 1)
            total += work / work_rate(self.settings.device, self.settings.precision)
        return total + self._on_device(SECONDS_PER_LOGIT) * len(self.classes) * self._images(
            [e.view for e in plan.edges]
        )

    def step_seconds(self, plan: Plan) -> float:
        """One step of a merged graph, with Python's share and the augmentation."""
        banks, tensors = {}, set()
        for key, source_only in plan.source_only.items():
            node, model = plan.nodes[key], self.model(plan.nodes[key].model)
            bank = (node.model, node.receives, node.learns) if model.stacks else key
            banks[bank] = (3 * bool(node.receives) + len(source_only)) * (
                self.profile(node.model).layers + 1 + 4 * (key in plan.embedding)
            )
            tensors |= {name for name in (*node.receives, *source_only) if model.reads == "pixels"}
        calls = sum(banks.values()) + 6 * len({edge[2:5] for edge in plan.edges}) + 8
        values = math.prod(self.settings.decoded_size) * self.channels
        augmented = values * (
            self._images(list(tensors)) + 3 * self._images(list(tensors & {"strong", PAIR}))
        )
        overhead = SECONDS_PER_CALL * calls + self._on_device(SECONDS_PER_AUGMENTED_VALUE) * augmented
        return self.work_seconds(plan) + overhead

    def _on_device(self, cpu_seconds: float) -> float:
        return cpu_seconds if self.settings.device == "cpu" else cpu_seconds / 100

    def bytes_of(self, node: PlannedNode) -> int:
        size = self.profile(node.model)
        return 12 * size.parameters + BYTES_PER_ACTIVATION * size.activations * self._images(node.receives)

    def _images(self, tensors: Sequence[str]) -> int:
        return sum(map(self.settings.batch_of, tensors))
