"""Ways to fit a photo to a model's input, by the accuracy of ridge regression on a backbone's features.

It uses the training splits alone. Exposures of one tile stay on one side.
"""

import io
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from PIL import Image, ImageOps

from benchmarks.common import describe_machine, paired, table

SETS = ("clothing", "tiles", "grocery")  # the solar cells are all square, so every way gives the same pixels
SIDE, PATCH, LABEL_SETS = 192, 16, 30


def padded(mode, **options):
    def fit(image, size):
        pixels = np.asarray(ImageOps.contain(image, size, Image.BILINEAR))
        spare = size[1] - pixels.shape[0], size[0] - pixels.shape[1]
        return np.pad(pixels, [*((each // 2, each - each // 2) for each in spare), (0, 0)], mode, **options)

    return fit


WAYS = {  # each with whether the input has the typical image's shape, or is square
    "stretch (loses proportions)": (lambda image, size: image.resize(size, Image.BILINEAR), False),
    "crop (loses part of the frame)": (lambda image, size: ImageOps.fit(image, size, Image.BILINEAR), False),
    "grey bars": (padded("constant", constant_values=128), False),
    "black bars": (padded("constant"), False),
    "edges repeated": (padded("edge"), False),
    "mirrored": (padded("symmetric"), False),
    "grey bars, typical shape": (padded("constant", constant_values=128), True),
    "edges repeated, typical shape": (padded("edge"), True),
    "mirrored, typical shape": (padded("symmetric"), True),
}


def read(folder):
    rows = pyarrow.parquet.read_table(next(folder.glob("train*.parquet"))).to_pydict()
    images = [Image.open(io.BytesIO(each["bytes"])).convert("RGB") for each in rows["image"]]
    return images, np.array(rows["label"]), np.array(rows.get("tile", range(len(images))))


@torch.no_grad()
def features(backbone, images, fit, typical, known):
    """`known` keeps them by pixels, since a square photo is the same in most ways."""
    root = np.median([image.width / image.height for image in images]) ** 0.5 if typical else 1
    size = tuple(PATCH * round(side / PATCH) for side in (SIDE * root, SIDE / root))
    fitted = [np.asarray(fit(image, size)) for image in images]
    keys = [hash(pixels.tobytes()) for pixels in fitted]
    new = [place for place, key in enumerate(keys) if key not in known]
    mean, spread = (torch.tensor(backbone.pretrained_cfg[name]) for name in ("mean", "std"))
    for start in range(0, len(new), 32):
        places = new[start : start + 32]
        batch = (torch.from_numpy(np.stack([fitted[place] for place in places])) / 255 - mean) / spread
        known |= zip(
            (keys[place] for place in places), backbone(batch.permute(0, 3, 1, 2)).numpy(), strict=True
        )
    found = np.stack([known[key] for key in keys])
    found -= found.mean(0)
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def balanced_accuracy(x, labels, groups, count, seed):
    random = np.random.default_rng(seed)
    names = np.unique(groups)
    scored = np.isin(groups, random.permutation(names)[: len(names) // 2])
    classes = np.intersect1d(labels[scored], labels[~scored])
    rows = np.concatenate(
        [random.permutation(np.flatnonzero(~scored & (labels == c)))[:count] for c in classes]
    )
    targets = labels[rows, None] == classes
    noise = np.diag(0.3 * targets @ targets.sum(0) / targets.sum(0).mean())  # weighs the classes evenly
    predicted = classes[(x @ x[rows].T @ np.linalg.solve(x[rows] @ x[rows].T + noise, targets)).argmax(1)]
    return np.mean([np.mean(predicted[scored & (labels == c)] == c) for c in classes])


def main(folder: Path, name: str = "vit_small_patch16_224.augreg_in21k"):
    import timm

    describe_machine()
    sized = {"dynamic_img_size": True} if name.startswith("vit") else {}
    backbone = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval()
    sets, known, means = [read(Path(folder, each)) for each in SETS], {}, []

    def row(way):
        scores = [
            [balanced_accuracy(x, labels, groups, count, seed) for seed in range(LABEL_SETS)]
            for images, labels, groups in sets
            for x in [features(backbone, images, *WAYS[way], known)]
            for count in (5, 20)
        ]
        means.append(np.mean(scores, 0))
        return way, *(f"{100 * np.mean(each):.1f}" for each in scores), paired(means[-1], means[0])

    header = (f"{each}, {count}" for each in SETS for count in (5, 20))
    table(("Way", *header, "Against stretching"), map(row, WAYS))
