"""Builds the networks that a piece of work names, and says what each reads. It needs no images and no settings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.config import plugins
from ktgraph.config.options import NO_BACKBONE
from ktgraph.engine.objective import check_parts
from ktgraph.engine.plan import EVERY_OUTPUT, Reads, plan_of
from ktgraph.graph.graph import Graph
from ktgraph.graph.nodes import ALL, NOT_MODELS, RUN_PREFIX, joined
from ktgraph.inference.loading import classifier_of
from ktgraph.inputs.kinds import FeatureInput, Input, PixelInput
from ktgraph.inputs.operations import luminance
from ktgraph.models.backbones import Backbone
from ktgraph.models.layout import Layer
from ktgraph.models.networks import FeatureLayer, Profile, build_network, profile, stacked
from ktgraph.models.registry import Model, find_model
from ktgraph.store.results import RunFolder
from ktgraph.utils.errors import InputError, one_of
from ktgraph.utils.files import digest
from ktgraph.utils.metrics import positions


class ModelFactory:
    def __init__(
        self,
        classes: Sequence[str],
        shape: tuple[int, int, int],
        backbones: Sequence[Backbone] = (),
        side: int | None = None,
    ) -> None:
        """`shape` is that of a decoded image. `side` is for `build_network`."""
        self.side = side
        self.classes, self.pixels = classes, PixelInput(shape)
        self.backbones = [each.spec for each in backbones]
        self.layers = tuple(layer for each in backbones for layer in each.columns)
        self.backbone_profiles = [profile(each, shape, "the backbone") for each in backbones]
        self.teachers: dict[str, RunFolder] = {}  # the finished runs that have been asked for, by folder
        self._teacher_models: dict[str, Model] = {}
        self._profiles: dict[str, Profile] = {}
        self._identities: dict[str, str] = {}

    def model(self, name: str) -> Model:
        if not name.startswith(RUN_PREFIX):
            return find_model(name)
        if name not in self._teacher_models:
            run = self.teachers[name.removeprefix(RUN_PREFIX)] = RunFolder(name.removeprefix(RUN_PREFIX))
            # Heads on the backbones that are in use read the cached features.
            is_head = all(each.layers and set(each.layers) <= set(self.layers) for each in run.layout.members)
            teacher = FinishedTeacher(run, self.classes, self.layers if is_head else ())
            self._teacher_models[name] = Model(lambda *_: teacher, is_head=is_head)
        return self._teacher_models[name]

    def input(self, name: str, reads: Reads = EVERY_OUTPUT) -> Input:
        """A solved head is given every layer, with no weight on those that it does not read, so that such heads add."""
        if not (model := self.model(name)).is_head:
            return self.pixels
        if not self.backbones:
            raise InputError(f"the model {name!r} is a head on a backbone, and --backbone is {NO_BACKBONE}.")
        form: Any = (
            "raw" if name.startswith(RUN_PREFIX) else "whitened" if model.is_solved else "standardised"
        )
        layers = self.read_by(reads) if form == "standardised" else self.layers
        return FeatureInput((sum(layer.width for layer in layers),), layers, form)

    def read_by(self, reads: Reads) -> tuple[Layer, ...]:
        """A number past the last backbone starts again from the first, so that a graph suits any budget."""
        keys, names = set(), set(joined(reads.layers))
        for name in joined(reads.backbones):
            if name.isdecimal():
                keys.add(self.backbones[(int(name) - 1) % len(self.backbones)].key)
            else:
                one_of("backbones", name, [ALL, *(each.architecture for each in self.backbones)])
                keys |= {each.key for each in self.backbones if name in (ALL, each.architecture)}
        if not (
            found := tuple(each for each in self.layers if each.backbone in keys and {ALL, each.name} & names)
        ):
            raise InputError(f"layers: {reads.layers!r} cannot be read here, where there is only the output.")
        return found

    def build(
        self, name: str, seed: int = 0, inits: Sequence[int] = (0,), reads: Reads = EVERY_OUTPUT
    ) -> nn.Module:
        """One node for each init, stacked."""
        model, sizes = self.model(name), (self.input(name, reads).shape[-1], len(self.classes))
        if name.startswith(RUN_PREFIX):
            return model.build()
        singles = [_initial(self, name, *sizes, seed, init) for init in inits]
        return stacked(singles, partial(model.build, *sizes))

    def identity(self, name: str) -> str:
        """Names a model by its layers and a user's source, as either may change while the name stays."""
        if name not in self._identities:
            self._identities[name] = digest(
                name, plugins.source_hashes([name], "model"), repr(self.build(name))
            )
        return self._identities[name]

    def profile(self, name: str) -> Profile:
        """It also checks that the model can be built, and takes these images."""
        if name not in self._profiles:
            network, run = self.build(name), self.teachers.get(name.removeprefix(RUN_PREFIX))
            classes = len((run or self).classes)
            found = profile(network, self.input(name).shape, f"the model {name!r}", classes)
            if found.outputs != len(self.classes):
                raise InputError(
                    f"the model {name!r} has {found.outputs} outputs, for {len(self.classes)} classes."
                )
            self._profiles[name] = found
        return self._profiles[name]

    def profiles(self, names: Iterable[str]) -> list[Profile]:
        """For a list of models, which may also name `ema` and `blend`."""
        return [self.profile(name) for name in names if name not in NOT_MODELS]

    def feature_layer(self, name: str, *, learns: bool = False) -> FeatureLayer:
        """For an edge between embeddings that the model teaches by, or `learns` by."""
        if not (layer := self.profile(name).feature_layer):
            raise InputError(
                f"the model {name!r} has no features for a self-supervised edge: they are the input of its "
                "classifier, which must be a torch.nn.Linear from one vector for each image to the classes."
            )
        if learns and not layer.can_learn:
            raise InputError(
                f"the model {name!r} has no layer below its classifier, so a self-supervised edge could teach it "
                "nothing. On a backbone, use the head 'mlp'."
            )
        return layer

    def check(self, form: Graph) -> Graph:
        """Return the canonical graph if each of its models, losses and gates can do its part."""
        self.profiles(form.models)
        for node in plan_of(form).nodes.values():
            if self.model(node.model).is_head:
                self.read_by(node.reads)
        check_parts(form.parts, len(self.classes))
        for node in map(plan_of(form).nodes.__getitem__, plan_of(form).embedding):
            self.feature_layer(node.model, learns=node.trains_projector)
        return form


@lru_cache(maxsize=8)
def _initial(factory: ModelFactory, name: str, inputs: int, classes: int, seed: int, init: int) -> nn.Module:
    """Kept apart for each factory, as a user's model may have been edited since the last piece of work."""
    return build_network(name, inputs, classes, seed, init, factory.side)


class FinishedTeacher(nn.Module):
    """Fits our images to a finished run's size and channels, and its classes to our order."""

    def __init__(self, run: RunFolder, classes: Sequence[str], layers: Sequence[Layer]) -> None:
        """With `layers`, it is given their features and no images."""
        super().__init__()
        if missing := sorted(set(classes) - set(run.classes)):
            raise InputError(
                f"the teacher {run.folder} does not know the class {missing[0]!r}, so it cannot teach it."
            )
        self.classifier, self.widths = classifier_of(run), Counter[str]()
        for layer in layers:
            self.widths[layer.backbone] += layer.width
        self.size, self.channels = run.settings.decoded_size, run.layout.channels
        self.order = nn.Buffer(torch.from_numpy(positions(classes, run.classes)))

    def forward(self, x: Tensor) -> Tensor:
        if self.widths:
            features = dict(zip(self.widths, x.split(list(self.widths.values()), 1), strict=True))
            return self.classifier.after_backbones(None, features)[:, self.order]
        if x.shape[2:] != self.size:
            x = F.interpolate(x, self.size, mode="bilinear", antialias=True)
        if x.shape[1] > self.channels:
            x = luminance(x.movedim(1, -1)).movedim(-1, 1)
        return self.classifier(x.expand(-1, self.channels, -1, -1))[:, self.order]
