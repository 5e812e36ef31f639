"""Labelling images with a finished run."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.config.checks import texts
from ktgraph.config.images import Size
from ktgraph.config.options import Reading, RecipeOptions, checked
from ktgraph.data.finding import find_images
from ktgraph.data.images.arrays import dark_notes, is_dark
from ktgraph.data.images.decode import fit_image
from ktgraph.data.images.parallel import decode_files
from ktgraph.inference.findings import change_notes
from ktgraph.inference.predictor import Predictor
from ktgraph.inference.shortcut import Shortcut
from ktgraph.store.results import RunFolder, RunLike, open_run
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError

FEW_IMAGES = 200  # so many are quick enough in fp32
Prediction = dict[str, Any]
Globs = str | Sequence[str]


def predictions(
    run: RunLike, images: Any, *, device: str | None = None, exclude: Globs = (), precision: str | None = None
) -> Iterator[Prediction]:
    """One prediction at a time, so that memory does not grow with the number of images."""
    run = open_run(run)
    reading = Reading(texts("--exclude", exclude))
    decoded, predictor = decoded_images(run, images, reading), Predictor(run, device)
    first = list(itertools.islice(decoded, FEW_IMAGES + 1))
    is_fast = run.settings.predicts_fast and len(first) > FEW_IMAGES
    usual = predictor.device.backbone_precision() if is_fast else "fp32"
    precision = checked(RecipeOptions, {"precision": precision}).get("precision", usual)
    predictor.device.require(precision)
    answer = (
        Shortcut(predictor, precision) if predictor.model.backbones and precision != "fp32" else predictor
    )
    decoded = itertools.chain(first, decoded)
    notes: list[str] = []
    counts = np.zeros(3, int)
    while batch := list(itertools.islice(decoded, predictor.batch)):
        paths, pixels = zip(*batch, strict=True)
        stacked = np.stack(pixels)
        if not notes and (notes := dark_notes(is_dark(stacked), paths)):
            say(*notes)
        probabilities, is_unusual, is_unknown = answer(stacked)
        counts += len(batch), is_unusual.sum(), is_unknown.sum()
        for path, row, unknown in zip(paths, probabilities, is_unknown.tolist(), strict=True):
            top = int(row.argmax())
            yield {
                "path": path,
                "label": run.classes[top],
                "confidence": float(row[top]),
                "unknown": unknown,
                "probabilities": dict(zip(run.classes, row.tolist(), strict=True)),
            }
    for note in change_notes(*counts.tolist()):
        say(note)


def predict(
    run: RunLike, images: Any, *, device: str | None = None, exclude: Globs = (), precision: str | None = None
) -> list[Prediction]:
    """Label files, folders, PIL images or arrays. Unreadable files are skipped, and named on standard error."""
    return list(predictions(run, images, device=device, exclude=exclude, precision=precision))


def decoded_images(
    run: RunFolder, images: Any, reading: Reading
) -> Iterator[tuple[str | None, NDArray[np.uint8]]]:
    size, channels, preparation = run.settings.decoded_size, run.layout.channels, run.settings.preparation
    for is_path, alike in itertools.groupby(each_image(run, images), lambda x: isinstance(x, str | Path)):
        if not is_path:
            yield from ((None, fit_image(image, size, channels, preparation)) for image in alike)
            continue
        paths: Sequence[str | Path] = list(alike)
        readable = 0
        for path, pixels in decode_files(find_images(paths, reading), size, channels, preparation):
            if isinstance(pixels, str):
                say(f"Skipped {path}: {pixels}")
            else:
                readable += 1
                yield str(path), pixels
        if not readable:
            raise InputError(f"there is no readable image in {', '.join(map(str, paths[:3]))}.")


def _may_be_flat_rows(shape: Sequence[int], size: Size) -> bool:
    """Its rows are as long as the model's images, or as square images and far longer than it is high."""
    values = [shape[1] / channels for channels in (1, 3)]
    is_long = shape[1] / shape[0] > 4 * size[1] / size[0]
    return size[0] * size[1] in values or (is_long and any(math.sqrt(each).is_integer() for each in values))


def each_image(run: RunFolder, images: Any) -> Iterable[Any]:
    """An array with three axes is one image if its first or last is channels, or else a stack of grey ones."""
    size, channels = run.settings.decoded_size, run.layout.channels
    shape: Sequence[int] = getattr(images, "shape", ())
    if len(shape) == 2 and _may_be_flat_rows(shape, size):
        raise InputError(
            f"an array of shape {tuple(shape)} could be {shape[0]} flattened images. If so, reshape it to N×H×W or "
            "N×H×W×C. If it is one grey image, give it in a list."
        )
    one_array = len(shape) == 2 or (len(shape) == 3 and (shape[-1] in (1, 3, 4) or shape[0] == channels))
    return (
        [images]
        if one_array or isinstance(images, str | Path) or not isinstance(images, Iterable)
        else images
    )
