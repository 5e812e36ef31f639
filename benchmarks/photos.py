"""Writes CIFAR-100 images as a folder of JPEG files, laid out as a user's photos would be.

python -m benchmarks.photos CIFAR100_FOLDER OUT_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import ktgraph


def write_photos(source, out, *, classes=10, labelled=10, unlabelled=30, test=20, size=(640, 480)):
    """The counts are for each class."""
    splits = ktgraph.load_data(source).split(validate=False)
    for label in range(0, len(splits.classes), len(splits.classes) // classes):
        name = splits.classes[label]
        training, tested = (rows[splits.labels[rows] == label] for rows in (splits.labelled, splits.test))
        places = {
            f"train/{name}": training[:labelled],
            "unlabelled": training[labelled : labelled + unlabelled],
            f"test/{name}": tested[:test],
        }
        for folder, rows in places.items():
            for row in rows:
                Path(out, folder).mkdir(parents=True, exist_ok=True)
                image = Image.fromarray(np.array(splits.images[row])).resize(size, Image.Resampling.BICUBIC)
                image.save(Path(out, folder, f"{row}.jpg"), quality=90)


if __name__ == "__main__":
    write_photos(*sys.argv[1:])
