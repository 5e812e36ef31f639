"""A sheet of images as the model sees them under each view."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ktgraph.augmentations import choose_augmentations
from ktgraph.errors import InputError
from ktgraph.settings import Options, checked
from ktgraph.storage import replacing
from ktgraph.training.augment import COLUMNS, augment
from ktgraph.training.defaults import backbone_and_sizes
from ktgraph.training.draws import Sampler, seed_of, uniform
from ktgraph.training.preparing import open_data

IMAGES, CELL, GAP, MARGIN = 10, 96, 4, 84
ROWS = ("decoded", "weak", "weak", "strong", "strong", "strong")


def preview(data: Any, out: str | Path, **options: Unpack[Options]) -> Path:
    """Write a PNG with a column for each of ten labelled images, and a row for each draw of a view."""
    given, path = checked(options), Path(out)
    if path.suffix.lower() != ".png":
        raise InputError(f"--preview: {out} must be a file whose name ends in .png.")
    dataset = open_data(data, given, None, path)
    *_, size = backbone_and_sizes(given, dataset)
    names = choose_augmentations(dataset.channels, max(size), given.get("flip"), given.get("no_augment", ()))
    splits = dataset.split(size, max_unlabelled=0)
    rows = Sampler(splits.labelled, splits.labels[splits.labelled], seed=0).at(np.arange(IMAGES))
    images = torch.from_numpy(splits.images[rows])

    sheet = Image.new("RGB", (MARGIN + IMAGES * (CELL + GAP), GAP + len(ROWS) * (CELL + GAP)), "white")
    for line, view in enumerate(ROWS):
        top, draws = GAP + line * (CELL + GAP), uniform(seed_of("preview", line), np.arange(IMAGES), COLUMNS)
        ImageDraw.Draw(sheet).text(
            (8, top + CELL / 2), view, "black", ImageFont.load_default(16), anchor="lm"
        )
        seen = augment(images, draws, names, strong=view == "strong") if line else images
        for column, pixels in enumerate(seen.expand(-1, -1, -1, 3).numpy()):
            scaling = Image.Resampling.NEAREST if max(size) <= CELL else Image.Resampling.BILINEAR
            sheet.paste(
                Image.fromarray(pixels).resize((CELL, CELL), scaling), (MARGIN + column * (CELL + GAP), top)
            )
    with replacing(path) as temporary:
        sheet.save(temporary)
    return path
