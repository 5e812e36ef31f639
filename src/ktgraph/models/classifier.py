"""The delivered model: one target or a blend of several, with the backbones that the heads among them read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.models.backbones import Backbone
from ktgraph.models.calibration import Calibration
from ktgraph.models.familiarity import Familiarity
from ktgraph.models.layout import MemberLayout, ModelLayout
from ktgraph.models.networks import build_network
from ktgraph.models.projector import logits_and_features
from ktgraph.models.registry import find_model
from ktgraph.models.standardise import Standardise
from ktgraph.models.timm_models import restoring

NEIGHBOURS, TEMPERATURE = 20, 0.07
NO_VOTES = 1e-20  # keeps the logits finite

Features = Mapping[str, Tensor]  # by backbone key


class Answer(NamedTuple):
    logits: Tensor
    is_unusual: Tensor
    is_unknown: Tensor


class NearestNeighbours(nn.Module):
    """Maps features to logits. The most similar images vote, each with exp(cosine / temperature)."""

    def __init__(self, layer: str, centre: Tensor, features: Tensor, labels: Tensor, worth: Tensor) -> None:
        super().__init__()
        self.layer = layer  # whose input the features are
        self.centre, self.features = nn.Buffer(centre), nn.Buffer(features)
        self.labels, self.worth = nn.Buffer(labels), nn.Buffer(worth)  # of a vote, by class

    @classmethod
    def fit(
        cls, layer: str, features: Tensor, labels: Tensor, classes: int, balanced: bool
    ) -> "NearestNeighbours":
        # After a ReLU all features point much the same way, so they are centred first.
        centre = features.float().mean(0)
        counts = labels.bincount(minlength=classes).clamp(min=1)
        worth = 1 / counts if balanced else torch.ones_like(counts).float()
        return cls(layer, centre, F.normalize(features.float() - centre), labels, worth)

    def forward(self, features: Tensor) -> Tensor:
        cosines = F.normalize(features.float() - self.centre) @ self.features.T
        nearest, which = cosines.topk(min(NEIGHBOURS, len(self.labels)))
        is_of_class = self.labels[which][:, :, None] == torch.arange(len(self.worth), device=which.device)
        votes = (((nearest - 1) / TEMPERATURE).exp()[:, :, None] * is_of_class).sum(1)
        return (votes * self.worth + NO_VOTES).log()


class Member(nn.Module):
    """One target, with its probe if no labels trained it."""

    def __init__(
        self,
        layout: MemberLayout,
        network: nn.Module,
        standardise: Sequence[Standardise] = (),
        offsets: Tensor | None = None,
        probe: NearestNeighbours | None = None,
    ) -> None:
        super().__init__()
        self.layout, self.network, self.probe = layout, network, probe
        self.standardise = nn.ModuleList(standardise)
        self.offsets: Tensor | None
        self.register_buffer("offsets", offsets)  # see scoring.rare_class_offsets

    def read(self, features: Features) -> Tensor:
        pairs = zip(self.layout.layers, self.standardise, strict=True)
        return torch.cat([module(features[layer.backbone][:, layer.columns]) for layer, module in pairs], 1)

    def forward(self, pixels: Tensor | None, features: Features) -> Tensor:
        x = self.read(features) if self.layout.layers else pixels
        assert x is not None
        if self.probe:
            return self.probe(logits_and_features(self.network, self.probe.layer, x)[1][:, 0])
        return self.network(x) if self.offsets is None else self.network(x) + self.offsets


class DeliveredModel(nn.Module):
    """Maps `networks.as_input` of decoded images to logits, which are the weighted sum of its members'.

    It teaches by those, and answers by its calibration. Models from before format 5 have neither that nor familiarity.
    """

    def __init__(self, backbones: Sequence[Backbone], members: Sequence[Member]) -> None:
        super().__init__()
        read = {layer.backbone for member in members for layer in member.layout.layers}
        self.backbones: Any = nn.ModuleList(each for each in backbones if each.spec.key in read)
        self.members: Any = nn.ModuleList(members)
        self.calibration: Calibration | None = None
        self.familiarity: Familiarity | None = None
        self.eval()

    @property
    def reads_pixels(self) -> bool:
        return not all(member.layout.layers for member in self.members)

    def forward(self, x: Tensor) -> Tensor:
        return self.after_backbones(x, self.features(x))

    def features(self, x: Tensor) -> Features:
        return {backbone.spec.key: backbone(x) for backbone in self.backbones}

    def after_backbones(self, pixels: Tensor | None, features: Features) -> Tensor:
        first, *others = (member.layout.weight * member(pixels, features) for member in self.members)
        return sum(others, first)

    def answer(self, pixels: Tensor, features: Features) -> Answer:
        logits = self.after_backbones(pixels, features)
        if not (self.calibration and self.familiarity):
            return Answer(logits, *torch.zeros_like(logits[:, 0], dtype=torch.bool).expand(2, -1))
        return Answer(self.calibration(logits), *self.familiarity(pixels, features))


def restored_classifier(layout: ModelLayout, classes: int, weights: Mapping[str, Tensor]) -> DeliveredModel:
    members = []
    for number, each in enumerate(layout.members):
        whitens, probe = find_model(each.model, "the run's model").is_solved, None
        with restoring():
            network = build_network(each.model, each.inputs, classes, side=each.side)
        if each.probe is not None:
            names = "centre", "features", "labels", "worth"
            probe = NearestNeighbours(
                each.probe, *(weights[f"members.{number}.probe.{name}"] for name in names)
            )
        standardise = [
            Standardise(layer.width, whitens=whitens, layers=len(each.layers)) for layer in each.layers
        ]
        members.append(Member(each, network, standardise, weights.get(f"members.{number}.offsets"), probe))
    model = DeliveredModel([Backbone(spec, layout.layers) for spec in layout.backbones], members)
    if layout.familiar is not None:
        buffers = (weights[f"familiarity.{name}"] for name in ("references", "scale", "limits"))
        model.calibration, model.familiarity = Calibration(), Familiarity(layout.familiar, *buffers)
    model.load_state_dict(weights)
    return model.requires_grad_(False)
