"""Builds the networks that a piece of work names, and says what each reads. It needs no images and no settings."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.config import plugins
from ktgraph.config.options import NO_BACKBONE
from ktgraph.engine.objective import check_parts
from ktgraph.engine.plan import plan_of
from ktgraph.graph.graph import Graph
from ktgraph.graph.nodes import EMA, RUN_PREFIX
from ktgraph.inference.loading import classifier_of
from ktgraph.inputs.kinds import FeatureInput, Input, PixelInput
from ktgraph.inputs.operations import luminance
from ktgraph.models.networks import FeatureLayer, Profile, build_network, profile, stacked
from ktgraph.models.registry import Model, find_model
from ktgraph.models.timm_models import Backbone
from ktgraph.store.results import RunFolder
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest
from ktgraph.utils.metrics import positions


class ModelFactory:
    def __init__(
        self, classes: Sequence[str], shape: tuple[int, int, int], backbone: Backbone | None
    ) -> None:
        """`shape` is that of a decoded image."""
        self.classes, self.pixels = classes, PixelInput(shape)
        self.backbone = backbone.spec if backbone else None
        self.backbone_profile = profile(backbone, shape, "the backbone") if backbone else None
        self.teachers: dict[str, RunFolder] = {}  # the finished runs that have been asked for, by folder
        self._teacher_models: dict[str, Model] = {}
        self._profiles: dict[str, Profile] = {}
        self._identities: dict[str, str] = {}

    def model(self, name: str) -> Model:
        if not name.startswith(RUN_PREFIX):
            return find_model(name)
        if name not in self._teacher_models:
            run = self.teachers[name.removeprefix(RUN_PREFIX)] = RunFolder(name.removeprefix(RUN_PREFIX))
            # A head on the backbone that is in use reads the cached features.
            is_head = self.backbone is not None and run.layout.backbone == self.backbone
            teacher = FinishedTeacher(run, self.classes, is_head)
            self._teacher_models[name] = Model(lambda *_: teacher, is_head=is_head)
        return self._teacher_models[name]

    def input(self, name: str) -> Input:
        if not self.model(name).is_head:
            return self.pixels
        if not (self.backbone and self.backbone_profile):
            raise InputError(f"the model {name!r} is a head on a backbone, and --backbone is {NO_BACKBONE}.")
        is_run = name.startswith(RUN_PREFIX)
        return FeatureInput((self.backbone_profile.outputs,), self.backbone.key, is_standardised=not is_run)

    def build(self, name: str, seed: int = 0, inits: Sequence[int] = (0,)) -> nn.Module:
        """One node for each init, stacked."""
        model, sizes = self.model(name), (self.input(name).shape[-1], len(self.classes))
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
        """For a list of models, which may also name `ema`."""
        return [self.profile(name) for name in names if name != EMA]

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
        check_parts(form.parts, len(self.classes))
        for node in map(plan_of(form).nodes.__getitem__, plan_of(form).embedding):
            self.feature_layer(node.model, learns=node.trains_projector)
        return form


@lru_cache(maxsize=8)
def _initial(factory: ModelFactory, *arguments: Any) -> nn.Module:
    """Kept apart for each factory, as a user's model may have been edited since the last piece of work."""
    return build_network(*arguments)


class FinishedTeacher(nn.Module):
    """Fits our images to a finished run's size and channels, and its classes to our order."""

    def __init__(self, run: RunFolder, classes: Sequence[str], is_head: bool) -> None:
        super().__init__()
        if missing := sorted(set(classes) - set(run.classes)):
            raise InputError(
                f"the teacher {run.folder} does not know the class {missing[0]!r}, so it cannot teach it."
            )
        self.classifier, self.is_head = classifier_of(run), is_head
        self.size, self.channels = run.settings.decoded_size, run.layout.channels
        self.order = nn.Buffer(torch.from_numpy(positions(classes, run.classes)))

    def forward(self, x: Tensor) -> Tensor:
        if self.is_head:
            return self.classifier.after_backbone(x)[:, self.order]
        if x.shape[2:] != self.size:
            x = F.interpolate(x, self.size, mode="bilinear", antialias=True)
        if x.shape[1] > self.channels:
            x = luminance(x.movedim(1, -1)).movedim(-1, 1)
        return self.classifier(x.expand(-1, self.channels, -1, -1))[:, self.order]
