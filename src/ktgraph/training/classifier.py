"""The delivered model: the target, with its backbone if it is a head."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ktgraph.models import find_model
from ktgraph.training.embedding import tapped
from ktgraph.training.features import Standardise
from ktgraph.training.neighbours import NearestNeighbours
from ktgraph.training.networks import build_network
from ktgraph.training.published import Backbone, BackboneSpec, restoring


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
            return self.probe(tapped(self.network, self.probe.layer, x)[1][:, 0])
        return self.network(x) if self.offsets is None else self.network(x) + self.offsets

    @classmethod
    def restore(cls, layout: Mapping[str, Any], classes: int, weights: Mapping[str, Tensor]) -> "Classifier":
        """From a run's `classifier` entry and its weights."""
        find_model(layout["model"], "the run's model")
        with restoring():
            network = build_network(
                layout["model"], layout["inputs"], classes, seed=0, inits=[0], cached=False
            )
        backbone = Backbone(BackboneSpec(**layout["backbone"])) if layout["backbone"] else None
        standardise = Standardise(layout["inputs"]) if backbone else None
        probe = NearestNeighbours.restore(layout["probe"], weights, "probe.") if "probe" in layout else None
        classifier = cls(network, backbone, standardise, weights.get("offsets"), probe)
        classifier.load_state_dict(weights)
        return classifier.requires_grad_(False)
