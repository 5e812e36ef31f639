"""A network's features, and the projector that turns them into embeddings for self-supervised edges."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.devices.kinds import CPU
from ktgraph.models.networks import FeatureLayer, stacked
from ktgraph.models.stackable import StackedLinear
from ktgraph.utils.hashing import seed_of

HIDDEN, EMBEDDING = 256, 64


def logits_and_features(network: nn.Module, layer: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the features as examples × copies × width. Linear heads share one copy."""
    taken: list[Tensor] = []
    classifier = network.get_submodule(layer)
    with classifier.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
        logits = network(x)
    assert isinstance(classifier, nn.Linear)
    return logits, taken[-1].flatten(1).unflatten(1, (-1, classifier.in_features))


class Perceptron(nn.Module):
    """Two layers, on examples × copies × values. It serves in training only, so it keeps no statistics."""

    def __init__(self, inputs: int, copies: int, normalised: bool) -> None:
        super().__init__()
        self.first = StackedLinear(inputs, HIDDEN, copies)
        self.second = StackedLinear(HIDDEN, EMBEDDING, copies)
        self.scale = nn.Parameter(torch.ones(copies * HIDDEN))
        self.shift = nn.Parameter(torch.zeros(copies * HIDDEN))
        self.normalised = normalised

    def forward(self, x: Tensor) -> Tensor:
        x = F.batch_norm(self.first(x), None, None, self.scale, self.shift, training=True).relu_()
        x = self.second(x.unflatten(1, (-1, HIDDEN)))
        if self.normalised:
            x = F.batch_norm(x, None, None, training=True)
        return x.unflatten(1, (-1, EMBEDDING))


class Projector(nn.Module):
    """`project` maps features to an embedding, and `predict` maps that to a guess at another."""

    def __init__(self, layer: FeatureLayer, predicts: bool, copies: int = 1) -> None:
        super().__init__()
        self.layer = layer.name
        self.project = Perceptron(layer.width, copies, normalised=True)
        if predicts:
            self.predict = Perceptron(EMBEDDING, copies, normalised=False)


def projector_work(layer: FeatureLayer) -> int:
    """Multiply-adds for one image, the predictor's included."""
    return HIDDEN * (layer.width + 3 * EMBEDDING)


def build_projector(
    layer: FeatureLayer, predicts: bool, model: str, seed: int, inits: Sequence[int]
) -> Projector:
    """One for each init, stacked. Like a network's, its weights come from the seed, the model and the init."""
    build, singles = partial(Projector, layer, predicts), []
    for init in inits:
        with CPU.seeded(seed_of(seed, model, init, "projector")):
            singles.append(build())
    return stacked(singles, build)
