"""Tasks cut from the training splits of public data sets: some of the classes, in equal or unequal numbers."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet

import ktgraph
from benchmarks.common import arrays


class Cut(NamedTuple):
    source: str
    images: int
    classes: int | None = None  # by default, all
    skew: float = 1.0  # the last class is thinned this many times more than the first
    per_class: tuple[int, ...] = (2, 5, 20)  # labels

    @property
    def name(self):
        return "-".join(
            filter(None, [self.source, self.classes and str(self.classes), "skewed" * (self.skew > 1)])
        )


def chosen(labels, cut):
    generator = np.random.default_rng(list(cut.name.encode()))
    classes = generator.permutation(np.unique(labels))[: cut.classes]
    kept = []
    for label, share in zip(classes, np.geomspace(1, 1 / cut.skew, len(classes)), strict=True):
        rows = generator.permutation(np.flatnonzero(labels == label))
        kept.append(rows[: max(1, int(share * len(rows)))])
    total = sum(map(len, kept))
    return np.sort(np.concatenate([rows[: -(-len(rows) * cut.images // total)] for rows in kept]))


def write(cut, source, out):
    """The cut's entry in a file of tasks. `source` is a folder of parquet files, or any other form of data."""
    out.mkdir(parents=True, exist_ok=True)
    entry = {"name": cut.name, "even_labels": True}
    if files := sorted(Path(source).glob("train*.parquet")):
        table = pyarrow.parquet.read_table(files)
        column = next(name for name in table.column_names if name in ("label", "fine_label"))
        names = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
        table = table.take(chosen(table[column].to_numpy(), cut))
        labels, images = [names[label] for label in table[column].to_pylist()], table.column(0).to_pylist()
        groups = table["tile"].to_pylist() if "tile" in table.column_names else [""] * len(labels)
        for number, (image, label, group) in enumerate(zip(images, labels, groups, strict=True)):
            (folder := out / cut.name / label).mkdir(parents=True, exist_ok=True)
            (folder / f"{group or number}#{number}.jpg").write_bytes(image["bytes"])
        entry |= {"data": str(out / cut.name), "literal": True, "group_by": "^(.*)#"}
    else:
        images, labels = arrays(source, train=10_000)["train"]
        rows = chosen(labels, cut)
        np.savez(path := out / f"{cut.name}.npz", train_images=images[rows], train_labels=labels[rows])
        entry["data"] = str(path)
    classes = len(ktgraph.load_data(entry["data"], literal=True).classes)
    return entry | {"labels": [count * classes for count in cut.per_class]}
