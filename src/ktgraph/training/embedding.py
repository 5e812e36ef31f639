"""A network's features, and the projector that turns them into embeddings for self-supervised edges."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.training.draws import seed_of
from ktgraph.training.hardware import seeded
from ktgraph.training.networks import as_input, stacked
from ktgraph.training.stackable import StackedLinear

HIDDEN, EMBEDDING = 256, 64


class Tap(NamedTuple):
    """Where a network's features are: they are the input of its classifier."""

    layer: str
    width: int
    can_learn: bool  # there are weights to train below the classifier


@torch.no_grad()
def find_tap(network: nn.Module, shape: tuple[int, ...], classes: int) -> Tap | None:
    """The classifier is the last linear layer to map one vector for each image to the classes."""
    found = []

    def note(layer: nn.Linear, inputs: tuple[Tensor, ...]) -> None:
        if layer.out_features == classes and inputs and inputs[0].numel() == layer.in_features:
            found.append(layer)

    names = {layer: name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)}
    hooks = [layer.register_forward_pre_hook(note) for layer in names]
    device = next(network.parameters(), torch.empty(0)).device
    network.eval()(as_input(torch.zeros(1, *shape, device=device)))
    for hook in hooks:
        hook.remove()
    if not found:
        return None
    below = set(network.parameters()) - set(found[-1].parameters())
    return Tap(names[found[-1]], found[-1].in_features, any(each.requires_grad for each in below))


def tapped(network: nn.Module, layer: str, x: Tensor) -> tuple[Tensor, Tensor]:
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
        self.first, self.second = (
            StackedLinear(inputs, HIDDEN, copies),
            StackedLinear(HIDDEN, EMBEDDING, copies),
        )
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

    def __init__(self, tap: Tap, predicts: bool, copies: int = 1) -> None:
        super().__init__()
        self.layer = tap.layer
        self.project = Perceptron(tap.width, copies, normalised=True)
        if predicts:
            self.predict = Perceptron(EMBEDDING, copies, normalised=False)


def projector_work(tap: Tap) -> int:
    """Multiply-adds for one image, the predictor's included."""
    return HIDDEN * (tap.width + 3 * EMBEDDING)


def build_projector(tap: Tap, predicts: bool, model: str, seed: int, inits: Sequence[int]) -> Projector:
    """One for each init, stacked. Like a network's, its weights come from the seed, the model and the init."""
    singles = []
    for init in inits:
        with seeded(seed_of(seed, model, init, "projector"), torch.device("cpu")):
            singles.append(Projector(tap, predicts))
    return (
        singles[0] if len(singles) == 1 else stacked(singles, lambda copies: Projector(tap, predicts, copies))
    )
