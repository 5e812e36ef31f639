"""The networks that a piece of work uses, and what training them will cost. It needs no decoded images."""

from collections.abc import Sequence
from functools import cached_property

from torch import nn

from ktgraph import plugins
from ktgraph.errors import InputError
from ktgraph.models import Model, find_model
from ktgraph.settings import NO_BACKBONE, Settings
from ktgraph.storage import digest
from ktgraph.training.cost import BYTES_PER_ACTIVATION, Profile, profile, work_rate
from ktgraph.training.finished import teacher_model
from ktgraph.training.networks import build_network
from ktgraph.training.plan import Plan, PlannedNode
from ktgraph.training.published import Backbone
from ktgraph.training.run import Run

SECONDS_PER_LAYER = 25e-6  # Python's share of one pass through one layer
SECONDS_PER_LOGIT = 5e-9  # for an edge's loss and its gradient, on a CPU
BACKBONE_EFFICIENCY = 0.85


class Workshop:
    def __init__(
        self, settings: Settings, classes: Sequence[str], channels: int, backbone: Backbone | None
    ) -> None:
        self.settings, self.classes, self.channels, self.backbone = settings, classes, channels, backbone
        self.finished: dict[str, Run] = {}
        self._models: dict[str, Model] = {}
        self._profiles: dict[str, Profile] = {}
        self._own_code: dict[str, str] = {}

    def add_teacher(self, folder: str) -> None:
        self.finished[folder] = Run(folder)
        self._models[folder] = teacher_model(
            self.finished[folder], self.classes, self.backbone and self.backbone.spec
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

    def own_code(self, name: str) -> str | None:
        """Names a user's model by its source and its layers, as a factory's text may stay while they change."""
        if not plugins.is_plugin("model", name):
            return None
        if name not in self._own_code:
            self._own_code[name] = digest(plugins.source_hash("model", name), repr(self.build(name, 0, [0])))
        return self._own_code[name]

    def profile(self, name: str) -> Profile:
        if name not in self._profiles:
            pixels = self.model(name).reads == "pixels"
            shape = (*self.settings.decoded_size, self.channels) if pixels else (self.inputs(name),)
            found = profile(self.build(name, self.settings.seed, [0]), shape, f"the model {name!r}")
            if found.outputs != len(self.classes):
                raise InputError(
                    f"the model {name!r} has {found.outputs} outputs, for {len(self.classes)} classes."
                )
            self._profiles[name] = found
        return self._profiles[name]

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

    def step_seconds(self, plan: Plan, *, alone: bool = False) -> float:
        """In a large cohort, small models are stacked and Python's share is spread thin; `alone`, it is not."""
        total = 0.0
        for key, source_only in plan.source_only().items():
            node = plan.nodes[key]
            total += self.pass_seconds(
                node.model, 3 * self._images(node.receives) + self._images(source_only)
            )
            if alone or not self.model(node.model).stacks:
                passes = 3 * bool(node.receives) + len(source_only)
                total += SECONDS_PER_LAYER * passes * (self.profile(node.model).layers + 4)
        if self.settings.device == "cpu":
            total += SECONDS_PER_LOGIT * len(self.classes) * self._images([edge.view for edge in plan.edges])
        return total

    def bytes_of(self, node: PlannedNode) -> int:
        size = self.profile(node.model)
        return 12 * size.parameters + BYTES_PER_ACTIVATION * size.activations * self._images(node.receives)

    def _images(self, tensors: Sequence[str]) -> int:
        return sum(map(self.settings.batch_of, tensors))
