"""Sheets of images: as the model sees them under each view, and in the groups that were found."""

import io
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from ktgraph.config.options import DataOptions, TrainOptions, checked, only
from ktgraph.data.dataset import Dataset
from ktgraph.inputs.augment import COLUMNS, augment
from ktgraph.inputs.batches import Sampler
from ktgraph.training.defaults import backbone_and_sizes, default_augmentations
from ktgraph.training.lifecycle import dataset_of
from ktgraph.training.preparing import harmless
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import seed_of, uniform
from ktgraph.utils.outputs import MARK, output_path, write_output
from ktgraph.utils.text import printable

IMAGES, CELL, GAP, MARGIN = 10, 96, 4, 84
MOST_GROUPS, CAPTION = 100, 24
ROWS = ("decoded", "weak", "weak", "strong", "strong", "strong")


def preview(data: Any, out: str | Path, **options: Unpack[TrainOptions]) -> Path:
    """Write a PNG with a column for each of ten labelled images, and a row for each draw of a view."""
    given = checked(TrainOptions, options)
    path = _sheet_path("--preview", out, dataset := dataset_of(data, only(DataOptions, given)))
    *_, size = backbone_and_sizes(given, dataset)
    names = default_augmentations(given, dataset)
    splits = dataset.split(size, max_unlabelled=0)
    names = harmless(names, splits, given)
    rows = Sampler(splits.labelled, splits.labels[splits.labelled], seed=0).at(np.arange(IMAGES))
    images = torch.from_numpy(splits.images[rows])

    sheet = Image.new("RGB", (MARGIN + IMAGES * (CELL + GAP), GAP + len(ROWS) * (CELL + GAP)), "white")
    for line, view in enumerate(ROWS):
        top, chances = (
            GAP + line * (CELL + GAP),
            uniform(seed_of("preview", line), np.arange(IMAGES), COLUMNS),
        )
        ImageDraw.Draw(sheet).text(
            (8, top + CELL / 2), view, "black", ImageFont.load_default(16), anchor="lm"
        )
        seen = augment(images, chances, names, strong=view == "strong") if line else images
        for column, pixels in enumerate(seen.expand(-1, -1, -1, 3).numpy()):
            scaling = Image.Resampling.NEAREST if max(size) <= CELL else Image.Resampling.BILINEAR
            cell = ImageOps.pad(Image.fromarray(pixels), (CELL, CELL), scaling, "white")
            sheet.paste(cell, (MARGIN + column * (CELL + GAP), top))
    return _write("--preview", path, sheet)


def draw_groups(data: Any, out: str | Path, **options: Unpack[DataOptions]) -> Path:
    """Write a PNG with a row for each group that was found. Of many, it has some of every size, the largest first."""
    path = _sheet_path("--groups", out, dataset := dataset_of(data, checked(DataOptions, options)))
    splits = dataset.split((CELL, CELL))
    groups = splits.found_groups[:: -(-len(splits.found_groups) // MOST_GROUPS) or 1]
    line = CELL + CAPTION
    sheet = Image.new("RGB", (GAP + IMAGES * (CELL + GAP), max(len(groups) * line, CAPTION) + GAP), "white")
    captions = [
        f"{len(rows):,} images: {', '.join(splits.names[row] for row in rows[:3])}" for rows in groups
    ]
    for number, caption in enumerate(captions or ["No groups were found."]):
        ImageDraw.Draw(sheet).text(
            (GAP, number * line + 8), printable(caption), "black", ImageFont.load_default(12)
        )
    for number, rows in enumerate(groups):
        for column, pixels in enumerate(splits.images[rows[:IMAGES]]):
            sheet.paste(
                Image.fromarray(pixels.squeeze()), (GAP + column * (CELL + GAP), number * line + CAPTION)
            )
    return _write("--groups", path, sheet)


def _sheet_path(option: str, out: str | Path, data: Dataset) -> Path:
    path = output_path(option, out, ".png")
    if data.origin and path.resolve().parent.parent.is_relative_to(Path(data.origin).resolve()):
        raise InputError(f"{option}: {out} would be read as one of the data's images. Choose another folder.")
    return path


def _write(option: str, path: Path, sheet: Image.Image) -> Path:
    content, about = io.BytesIO(), PngImagePlugin.PngInfo()
    about.add_text("Software", MARK)
    sheet.save(content, "PNG", pnginfo=about)
    return write_output(option, path, content.getvalue())
