"""The delivered model: the target, with its backbone if it is a head, and its probe if no labels trained it."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.models.layout import ModelLayout
from ktgraph.models.networks import build_network
from ktgraph.models.projector import logits_and_features
from ktgraph.models.registry import find_model
from ktgraph.models.timm_models import Backbone, restoring

NEIGHBOURS, TEMPERATURE = 20, 0.07
NO_VOTES = 1e-20  # keeps the logits finite


class Standardise(nn.Module):
    """Centres features on the pool's mean and gives every backbone's the same length, so one step size suits."""

    LENGTH = 14.0

    def __init__(self, width: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(width))

    @classmethod
    def of(cls, features: Tensor) -> "Standardise":
        module = cls(features.shape[1]).to(features.device)
        module.centre.copy_(features.mean(0, dtype=torch.float32))
        return module

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features.float() - self.centre) * self.LENGTH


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


class Classifier(nn.Module):
    """Maps `networks.as_input` of decoded images to logits."""

    def __init__(
        self,
        network: nn.Module,
        backbone: Backbone | None,
        standardise: Standardise | None,
        offsets: Tensor | None,
        probe: NearestNeighbours | None,
    ) -> None:
        super().__init__()
        self.probe = probe
        self.backbone, self.standardise, self.network = backbone, standardise, network
        self.offsets: Tensor | None
        self.register_buffer("offsets", offsets)  # see scoring.rare_class_offsets
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.after_backbone(self.backbone(x) if self.backbone else x)

    def after_backbone(self, x: Tensor) -> Tensor:
        x = self.standardise(x) if self.standardise else x
        if self.probe:
            return self.probe(logits_and_features(self.network, self.probe.layer, x)[1][:, 0])
        return self.network(x) if self.offsets is None else self.network(x) + self.offsets


def restored_classifier(layout: ModelLayout, classes: int, weights: Mapping[str, Tensor]) -> Classifier:
    find_model(layout.model, "the run's model")
    with restoring():
        network = build_network(layout.model, layout.inputs, classes)
    backbone, probe = Backbone(layout.backbone) if layout.backbone else None, None
    if layout.probe is not None:
        parts = (weights[f"probe.{name}"] for name in ("centre", "features", "labels", "worth"))
        probe = NearestNeighbours(layout.probe, *parts)
    standardise = Standardise(layout.inputs) if backbone else None
    classifier = Classifier(network, backbone, standardise, weights.get("offsets"), probe)
    classifier.load_state_dict(weights)
    return classifier.requires_grad_(False)
