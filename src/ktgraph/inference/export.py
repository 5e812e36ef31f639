"""A finished run as one ONNX file that takes images of any size."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import PIL
import torch
from torch import Tensor, nn

from ktgraph.config.images import PADDING, Preparation, Size
from ktgraph.inference.loading import classifier_of
from ktgraph.models.networks import as_input
from ktgraph.store.results import RunFolder, RunLike, open_run
from ktgraph.utils.errors import InputError
from ktgraph.utils.outputs import MARK, output_path, write_output

OPSET = 18
HALF_BITS = 2**11  # Pillow's weights have 22 bits, which are applied in two halves
TO_GREY = (19595, 38470, 7471)  # in 65,536ths


class _Probabilities(nn.Module):
    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self.fit = Fit(run.settings.decoded_size, run.layout.channels, run.settings.preparation)
        self.classifier = classifier_of(run).cpu()

    def forward(self, image: Tensor) -> Tensor:
        return self.classifier(as_input(self.fit(image))).softmax(-1)


def export(run: RunLike, out: str | Path) -> dict[str, Any]:
    """The input `image` is uint8 RGB, N×H×W×3. The output `probabilities` follows the metadata's `classes`."""
    try:
        import onnx
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError(
            'export needs the extra `export`. In a clone of ktgraph: pip install ".[export]"'
        ) from None
    run, path = open_run(run), output_path("--out", out, ".onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the exporter's own internals
        program = torch.onnx.export(
            _Probabilities(run).eval(),
            (torch.zeros(2, 37, 53, 3, dtype=torch.uint8),),
            input_names=["image"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "N", 1: "H", 2: "W"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    model = program.model_proto
    model.doc_string = MARK
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in _metadata(run).items()})
    write_output("--out", path, model.SerializeToString())
    return {"out": str(path), "bytes": path.stat().st_size, "classes": run.classes, "input": "image"}


def _metadata(run: RunFolder) -> dict[str, Any]:
    """`levels` and `background` say how an image of more bits, or with transparency, becomes 8-bit RGB."""
    preparation = run.settings.preparation
    levels = {
        "integer": preparation.integer_levels or (0, 65535),
        "float": preparation.float_levels or (0, 1),
    }
    return {"classes": run.classes, "levels": levels, "background": preparation.background}


class Fit(nn.Module):
    """Decoding's last steps, level for level as Pillow does: from uint8 N×H×W×3 to floats N×H×W×C at `size`.

    A head on a backbone can move ten points of probability when a sixth of the pixels differ by one level. So every
    number here is a whole one that float32 holds exactly.
    """

    def __init__(self, size: Size, channels: int, preparation: Preparation) -> None:
        super().__init__()
        self.size, self.channels, self.pads = size, channels, preparation.frame == "pad"
        # From version 13, Pillow does so where the height shrinks by over twice as much as the width.
        self.may_go_down_first = preparation.resizing == "pillow" and int(PIL.__version__.split(".")[0]) >= 13

    def forward(self, image: Tensor) -> Tensor:
        x = image.permute(0, 3, 1, 2).float()
        if self.channels == 1:
            red, green, blue = (plane * share for plane, share in zip(x.split(1, 1), TO_GREY, strict=True))
            x = ((red + green + blue + 2**15) / 2**16).floor()
        height, width = (torch.scalar_tensor(side, dtype=torch.int64) for side in image.shape[1:3])
        rows, columns = map(torch.tensor, self.size)
        if self.pads:  # as Preparation.inner_size
            rows, columns = (
                ((2 * height * columns + width) // (2 * width)).clamp(1, self.size[0]),
                ((2 * width * rows + height) // (2 * height)).clamp(1, self.size[1]),
            )
        fitted = _across(_across(x, columns, self.size[1]).mT, rows, self.size[0]).mT
        if self.may_go_down_first:
            other = _across(_across(x.mT, rows, self.size[0]).mT, columns, self.size[1])
            fitted = other.where(height - rows > (2 * (width - columns)).clamp(min=0), fitted)
        return fitted.permute(0, 2, 3, 1)


def _across(x: Tensor, inner: Tensor, side: int) -> Tensor:
    """Resize the last axis to `inner`, and pad it to `side`."""
    before = torch.scalar_tensor(x.shape[-1], dtype=torch.int64)
    places = torch.arange(side) - (side - inner) // 2
    outputs = places.clamp(min=0).minimum(inner - 1)
    distances = ((2 * torch.arange(x.shape[-1])[:, None] + 1) * inner - (2 * outputs + 1) * before).abs()
    triangle = (2 * before.maximum(inner) - distances).clamp(min=0)
    total = triangle.sum(0)
    weights = (2 * HALF_BITS**2 * triangle + total) // (2 * total)
    high, low = x @ (weights // HALF_BITS).float(), x @ (weights % HALF_BITS).float()
    levels = ((high + (low / HALF_BITS).floor() + HALF_BITS / 2) / HALF_BITS).floor()
    return levels.where(places == outputs, PADDING)
