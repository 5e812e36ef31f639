"""How often the check of augmentations turns one off: on real classes, and on classes made to need it."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import ktgraph
from benchmarks.common import table
from ktgraph.inputs.invariance import CHECKED, harmful_augmentations

LABEL_SETS, COUNTS = 10, (5, 20, 60)
SNEAKER, TROUSERS = 7, 1


def scattered(image, random):
    """Somewhere in a larger frame."""
    frame = Image.new("RGB", (48, 48))
    frame.paste(image, tuple(random.integers(0, 21, 2).tolist()))
    return frame


def tinted(image, colour):
    return ImageOps.colorize(image.convert("L"), "black", colour)


MADE = {  # a class of Fashion-MNIST, and what makes the second of two classes from it
    "shoes facing left or right": (
        SNEAKER,
        lambda image, second, _: ImageOps.mirror(image) if second else image,
    ),
    "the same, anywhere in the frame": (
        SNEAKER,
        lambda image, second, random: scattered(ImageOps.mirror(image) if second else image, random),
    ),
    "light or dark": (
        TROUSERS,
        lambda image, second, _: ImageEnhance.Brightness(image).enhance(1 - second / 2),
    ),
    "vivid or pale": (
        TROUSERS,
        lambda image, second, _: tinted(image, (200, 110, 110) if second else (255, 85, 85)),
    ),
    "red or green": (
        TROUSERS,
        lambda image, second, _: tinted(image, (60, 160, 60) if second else (240, 70, 70)),
    ),
}


def made(fashion, label, change):
    random, rows = (
        np.random.default_rng(0),
        fashion.labelled[fashion.labels[fashion.labelled] == label][:1000],
    )
    labels = np.arange(len(rows)) % 2
    images = (Image.fromarray(fashion.images[row, ..., 0]).convert("RGB") for row in rows)
    return [change(image, second, random) for image, second in zip(images, labels, strict=True)], labels


def row(name, source):
    splits = ktgraph.load_data(source).split(validate=False)

    def turned_off(count):
        found = Counter()
        for seed in range(LABEL_SETS):
            rows = np.random.default_rng(seed).permutation(splits.labelled)
            kept = np.concatenate(
                [rows[splits.labels[rows] == c][:count] for c in range(len(splits.classes))]
            )
            found.update(list(harmful_augmentations(replace(splits, labelled=kept), CHECKED)))
        return ", ".join(f"{name} {times}" for name, times in found.most_common()) or "–"

    began = time.perf_counter()
    return name, *map(turned_off, COUNTS), f"{(time.perf_counter() - began) / LABEL_SETS / len(COUNTS):.1f}"


def main(fashion_mnist: str, sources: list[str]):
    ktgraph.quiet()
    fashion = ktgraph.load_data(fashion_mnist).split(validate=False)
    cases = {name: made(fashion, *recipe) for name, recipe in MADE.items()}
    cases |= {source.rstrip("/").rpartition("/")[2]: source for source in (fashion_mnist, *sources)}
    print(f"Times turned off, in {LABEL_SETS} sets of labels")
    table(
        ("Classes", *(f"{count} labels a class" for count in COUNTS), "Seconds"),
        (row(*case) for case in cases.items()),
    )
