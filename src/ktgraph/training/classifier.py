"""The delivered model: the target, with its backbone if it is a head."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ktgraph.models import find_model
from ktgraph.training.features import Standardise
from ktgraph.training.networks import build_network
from ktgraph.training.published import Backbone, BackboneSpec, restoring


class Classifier(nn.Module):
    """Maps `networks.as_input` of decoded images to logits."""

    def __init__(
        self, network: nn.Module, backbone: Backbone | None, standardise: Standardise | None
    ) -> None:
        super().__init__()
        self.backbone, self.standardise, self.network = backbone, standardise, network
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.from_features(self.backbone(x)) if self.backbone else self.network(x)

    def from_features(self, features: Tensor) -> Tensor:
        assert self.standardise
        return self.network(self.standardise(features))

    @classmethod
    def restore(cls, layout: Mapping[str, Any], classes: int, weights: Mapping[str, Tensor]) -> "Classifier":
        """From a run's `classifier` entry and its weights."""
        find_model(layout["model"], "the run's model")
        with restoring():
            network = build_network(
                layout["model"], layout["inputs"], classes, seed=0, inits=[0], cached=False
            )
        if layout["backbone"]:
            classifier = cls(
                network, Backbone(BackboneSpec(**layout["backbone"])), Standardise(layout["inputs"])
            )
        else:
            classifier = cls(network, None, None)
        classifier.load_state_dict(weights)
        return classifier.requires_grad_(False)
