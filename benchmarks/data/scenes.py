"""Which other shots of a scene are found, and how the time and the memory grow.

Unless --no-photos, 25 photos of each set are shot again in each way, and looked for among the set's training photos.
With --counts, so many different photos are made from four pieces of those, and every hundredth is cropped once more.
"""

import io
import resource
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import ktgraph
from benchmarks.accuracy.photos import photos_of
from benchmarks.common import describe_machine, table

TRIED, SIDE = 25, 64
random = np.random.default_rng(0)


def cropped(width, height):
    def crop(image):
        left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
        return image.crop(np.multiply((left, top, left + width, top + height), image.size * 2).tolist())

    return crop


def shifted(image):
    across, down = random.uniform(-0.1, 0.1, 2) * image.size
    return image.transform(image.size, Image.AFFINE, (1, 0, across, 0, 1, down))


def captioned(image):
    ImageDraw.Draw(image := image.copy()).rectangle((10, 10, image.width // 2, image.height // 5), "white")
    return image


SHOTS = {
    "Half as bright": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "Mirrored": ImageOps.mirror,
    "Captioned": captioned,
    "Crop of 0.85": cropped(0.85, 0.85),
    "Of 0.7": cropped(0.7, 0.7),
    "Of 1 by 0.75": cropped(1, 0.75),
    "Shifted": shifted,
    "Tilted 5°": lambda image: cropped(0.9, 0.9)(image.rotate(5, Image.BILINEAR)),
}


def opened(source):
    contents, _, tiles = photos_of(source, "train")
    return [Image.open(io.BytesIO(each)).convert("RGB") for each in contents], tiles


def groups_of(images):
    """A number for each image's group."""
    splits = ktgraph.load_data((images, np.arange(len(images)) % 2)).split((8, 8), validate=False)
    found = np.empty(len(images), int)
    found[[int(name.rpartition("/")[2]) for name in splits.names]] = splits.groups
    return found


def recall(source):
    images, tiles = opened(source)
    shots = [shot(images[TRIED * kind + n]) for kind, shot in enumerate(SHOTS.values()) for n in range(TRIED)]
    own, again = np.split(groups_of(images + shots), [len(images)])
    if tiles:
        _, tiles, sizes = np.unique(tiles, return_inverse=True, return_counts=True)
        same = np.triu(tiles[:, None] == tiles, 1) & (sizes[tiles] <= 6)  # larger ones are several tiles
        print(f"Pairs of exposures of a tile that are in one group: {(own[:, None] == own)[same].mean():.1%}")
    sizes, shares = np.bincount(own), (own[: len(again)] == again).reshape(-1, TRIED).mean(1)
    return (
        source.name,
        f"{sizes[sizes > 1].sum():,} of {len(own):,}",
        sizes.max(),
        *(f"{100 * s:.0f}" for s in shares),
    )


def growth(images, count):
    pieces = [each.convert("L").resize((2 * SIDE, 2 * SIDE)) for each in images]
    made = np.empty((count, SIDE, SIDE), np.uint8)
    for number in range(count):
        four = [
            cropped(*random.uniform(0.2, 0.6, 2))(pieces[row]).resize((SIDE // 2,) * 2)
            for row in random.integers(len(pieces), size=4)
        ]
        made[number] = np.block([[np.array(each) for each in pair] for pair in (four[:2], four[2:])])
        if number % 100 == 99:
            made[number] = cropped(0.85, 0.85)(Image.fromarray(made[number - 1])).resize((SIDE, SIDE))
    began = time.perf_counter()
    groups, seconds = groups_of(made), time.perf_counter() - began
    peak, sizes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, np.bincount(groups)
    found = (groups[99::100] == groups[98::100]).mean()
    return f"{count:,}", f"{seconds:.0f}", f"{peak:,.0f}", f"{found:.0%}", f"{sizes[sizes > 1].sum():,}"


def main(parquet_folders: list[Path], photos: bool = True, counts: list[int] = ()):
    describe_machine()
    if photos:
        table(("", "In groups", "Largest", *SHOTS), list(map(recall, parquet_folders)))
    if counts:
        images = [
            each.resize((2 * SIDE, 2 * SIDE)) for source in parquet_folders for each in opened(source)[0]
        ]
        header = "Images", "Seconds", "Peak MB", "Crops found", "In groups"
        table(header, (growth(images, count) for count in counts))
