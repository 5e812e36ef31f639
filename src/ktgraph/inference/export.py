"""A finished run as an ONNX file."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ktgraph.config.images import PADDING
from ktgraph.data.album import listing_again
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.images.decode import as_rgb, fit_image
from ktgraph.inference.module import WholeModel
from ktgraph.inference.predictor import Predictor
from ktgraph.models.backbones import licences
from ktgraph.models.networks import as_input
from ktgraph.store.results import RunFolder, RunLike, open_run
from ktgraph.utils.errors import InputError, one_of
from ktgraph.utils.outputs import output_path

PRECISIONS = ("fp32", "fp16", "int8")
CHECKED_IMAGES, MADE_UP_IMAGES = 32, 4


class _Outputs(nn.Module):
    def __init__(self, run: RunFolder, fixed_size: bool) -> None:
        super().__init__()
        self.whole, self.fixed_size = WholeModel(run), fixed_size
        self.names = ["probabilities", *["unknown"] * (run.layout.familiar is not None)]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        pixels, model = as_input(image if self.fixed_size else self.whole.fit(image)), self.whole.model
        answer = model.answer(pixels, model.features(pixels))
        return (answer.logits.softmax(-1), answer.is_unknown)[: len(self.names)]


def export(
    run: RunLike, out: str | Path, *, fixed_size: bool = False, precision: str = "fp32"
) -> dict[str, Any]:
    """From `image`, uint8 N×H×W×C, to `probabilities` of the metadata's `classes`, and `unknown`.

    It takes RGB images of any size or, with `fixed_size`, one that is prepared as the metadata's `input` says.
    `precision` is that of the stored weights. The result's `check` says how well the file agrees with `predict`.
    """
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError('export needs the extra `export`. In a clone of ktgraph: pip install ".[export]"')
    from ktgraph.inference import onnx_files

    one_of("--precision", precision, PRECISIONS)
    run, path = open_run(run), output_path("--out", out, ".onnx")
    outputs, metadata = _Outputs(run, fixed_size).eval(), _metadata(run, fixed_size)
    model = onnx_files.traced(outputs, outputs.names, metadata["input"]["shape"] if fixed_size else None)
    files = onnx_files.write(onnx_files.narrowed(model, precision), metadata, path)
    images, are_own = _images_to_check(run)
    fitted = [
        fit_image(each, run.settings.decoded_size, run.layout.channels, run.settings.preparation)
        for each in images
    ]
    expected = Predictor(run, "cpu")(np.stack(fitted))[0]
    found = onnx_files.probabilities(path, fitted if fixed_size else images)
    return {
        "out": str(path),
        "files": list(map(str, files)),
        "bytes": sum(each.stat().st_size for each in files),
        "classes": run.classes,
        "input": "image",
        "shape": metadata["input"]["shape"],
        "outputs": outputs.names,
        "licences": metadata["licences"],
        "check": {
            "images": len(images),
            "are_own": are_own,
            "same_label": int((found.argmax(1) == expected.argmax(1)).sum()),
            "largest_difference": float(np.abs(found - expected).max()),
        },
    }


def _images_to_check(run: RunFolder) -> tuple[list[Pixels], bool]:
    """Some of the run's own, from all over its data. Where that is no longer here, noise must do."""
    data, found = run.manifest.data, []
    if listing := listing_again(data.origin, data.options):
        rows = np.unique(np.linspace(0, len(listing) - 1, CHECKED_IMAGES).astype(int))
        for source, own, _ in listing.scaled(run.settings.preparation).by_source(rows):
            for original in source.sample(own):
                with suppress(Exception):  # training skipped an unreadable file too
                    found.append(as_rgb(original, run.settings.preparation))
    noise = np.random.default_rng(0).integers(0, 256, (MADE_UP_IMAGES, 45, 60, 3), np.uint8)
    return found or list(noise), bool(found)


def _metadata(run: RunFolder, fixed_size: bool) -> dict[str, Any]:
    """`levels` and `background` say how an image of more bits, or with transparency, becomes 8-bit RGB."""
    preparation = run.settings.preparation
    levels = {
        "integer": preparation.integer_levels or (0, 65535),
        "float": preparation.float_levels or (0, 1),
    }
    fixed = {
        "shape": [1, *run.settings.decoded_size, run.layout.channels],
        "resize": "bilinear with antialiasing, as Pillow's",
        "grey": "as Pillow's mode L" if run.layout.channels == 1 else None,
        "frame": preparation.frame,
        "padding": PADDING,
    }
    return {
        "classes": run.classes,
        "input": fixed if fixed_size else {"shape": ["N", "H", "W", 3]},
        "levels": levels,
        "background": preparation.background,
        "licences": licences(run.layout),
    }
