"""How many copies are found by their pixels, and how many distinct images are taken for copies."""

import io

import numpy as np
from PIL import Image

import ktgraph
from benchmarks.common import table
from ktgraph.data.images.copies import alike_images, identical_images, signatures_of
from ktgraph.data.images.decode import decode

COPIED = 200


def saved(image, format, scale=1.0, **options):
    size = [round(side * scale) for side in image.size]
    image.resize(size, Image.BICUBIC).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


WAYS = {
    "JPEG 90": lambda image: saved(image, "JPEG", quality=90),
    "JPEG 75": lambda image: saved(image, "JPEG", quality=75),
    "JPEG 40": lambda image: saved(image, "JPEG", quality=40),
    "WebP 80": lambda image: saved(image, "WEBP", quality=80),
    "× 2": lambda image: saved(image, "PNG", 2),
    "× 0.8, JPEG 85": lambda image: saved(image, "JPEG", 0.8, quality=85),
    "224 × 224": lambda image: saved(image.resize((224, 224)), "JPEG", quality=90),
    "× 0.3, JPEG 75": lambda image: saved(image, "JPEG", 0.3, quality=75),
}


def row(source):
    data = ktgraph.load_data(source, copies="bytes")
    splits, shape = data.split(validate=False), (data.default_size, data.channels)
    same = identical_images(splits.images, splits.signatures)
    signatures = splits.signatures[np.unique(same)]
    merged = len(signatures) - len(np.unique(alike_images(signatures)))
    rows = np.random.default_rng(0).choice(len(data.listing), COPIED, replace=False)
    originals = [
        Image.open(io.BytesIO(each)) if isinstance(each, bytes) else Image.fromarray(each.squeeze())
        for source, own_rows, _ in data.listing.by_source(rows)
        for each in source.originals(own_rows)
    ]

    def found(way):
        decoded = [decode(each, *shape) for image in originals for each in (image, way(image))]
        pairs = signatures_of([each.miniature for each in decoded], [each.size for each in decoded])
        first = alike_images(np.concatenate([signatures, pairs]))[len(signatures) :]
        return f"{np.mean(first[::2] == first[1::2]):.0%}"

    return source.rstrip("/").rpartition("/")[2], f"{len(signatures):,}", merged, *map(found, WAYS.values())


def main(sources: list[str]):
    ktgraph.quiet()
    table(("Data", "Images", "Joined as they are", *WAYS), map(row, sources))
