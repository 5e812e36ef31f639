"""A finished run as a frozen teacher."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.data import Splits
from ktgraph.errors import InputError
from ktgraph.metrics import positions
from ktgraph.models import Model
from ktgraph.training.operations import luminance
from ktgraph.training.published import BackboneSpec
from ktgraph.training.run import Run


class FinishedTeacher(nn.Module):
    """Fits our images to the run's size and channels, and its classes to our order."""

    def __init__(self, run: Run, classes: Sequence[str], on_features: bool) -> None:
        super().__init__()
        self.classifier, self.on_features = run.classifier, on_features
        self.size, self.channels = run.decoded_size, run.channels
        self.order = nn.Buffer(torch.from_numpy(positions(classes, run.classes)))

    def forward(self, x: Tensor) -> Tensor:
        if self.on_features:
            return self.classifier.after_backbone(x)[:, self.order]
        if x.shape[2:] != self.size:
            x = F.interpolate(x, self.size, mode="bilinear", antialias=True)
        if x.shape[1] > self.channels:
            x = luminance(x.movedim(1, -1)).movedim(-1, 1)
        return self.classifier(x.expand(-1, self.channels, -1, -1))[:, self.order]


def teacher_model(run: Run, classes: Sequence[str], backbone: BackboneSpec | None) -> Model:
    """A head on the backbone that is in use reads the cached features."""
    if missing := sorted(set(classes) - set(run.classes)):
        raise InputError(
            f"the teacher {run.folder} does not know the class {missing[0]!r}, so it cannot teach it."
        )
    shared = backbone is not None and run.manifest["classifier"]["backbone"] == vars(backbone)
    return Model(
        lambda *_: FinishedTeacher(run, classes, shared), reads="raw features" if shared else "pixels"
    )


def refuse_leaks(run: Run, splits: Splits, *, by_pixels: bool) -> None:
    for part, rows in (("validation", splits.validated), ("test", splits.test)):
        if len(
            leaked := rows[run.has_seen(splits.digests[rows], splits.signatures[rows], by_pixels=by_pixels)]
        ):
            raise InputError(
                f"the teacher {run.folder} was trained on the labels of {len(leaked):,} of this data's {part} "
                f"images, such as {splits.names[leaked[0]]}, so the score would be too high. "
                f"Give the data a {part} split of images that the teacher never saw, or use another teacher."
            )
