"""Every feature, through the command line and through Python, at a small size and at ten times that.

Each cell is the seconds of one call with an empty cache, unless it says warm. The command line's include
starting Python and importing; Python's do not.
"""

import csv
import gzip
import io
import os
import struct
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import ktgraph
from benchmarks.common import arrays, describe_machine, table, timed
from ktgraph.config.images import AUGMENTATIONS
from ktgraph.inputs.augment import COLUMNS, augment
from ktgraph.training.defaults import DEFAULT_BACKBONES


def write_forms(folder, images, labels):
    """The same images in every data form."""
    encoded = []
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(buffer := io.BytesIO(), "JPEG")
        encoded.append({"bytes": buffer.getvalue(), "path": f"files/{label}/{number}.jpg"})
        (folder / "files" / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / encoded[-1]["path"]).write_bytes(buffer.getvalue())
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("path", "label"), *zip((e["path"] for e in encoded), labels, strict=True)]
        )
    np.savez(folder / "arrays.npz", train_images=images, train_labels=labels)
    for name in ("parquet", "idx"):
        (folder / name).mkdir()
    pq.write_table(pa.table({"img": encoded, "label": labels}), folder / "parquet" / "train-0.parquet")
    for name, values in (("images-idx3", images[..., 0]), ("labels-idx1", labels.astype(np.uint8))):
        header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
        (folder / "idx" / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + values.tobytes(), 1))
    return folder


def command(*arguments):
    subprocess.run([sys.executable, "-m", "ktgraph", *map(str, arguments)], check=True, capture_output=True)


def flags(options):
    return [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]


def features(root):
    """Each feature's name, whether the cache is emptied first, its arguments and its Python call, for one size."""
    fresh = (root / f"out{number}" for number in range(10**6))

    def reading(name, form, cold=True):
        return name, cold, lambda f: ("data", f / form), lambda f: ktgraph.load_data(f / form).summary()

    def training(name, share=1, **options):
        def given(folder):
            count = len(np.load(folder / "arrays.npz")["train_labels"])
            return {
                "labels": 100,
                "val": 100,
                "pool_size": count // share,
                "steps": 1,
                **options,
                "out": next(fresh),
            }

        return (
            name,
            True,
            lambda f: ("train", "fixmatch", "--data", f / "arrays.npz", *flags(given(f))),
            lambda f: ktgraph.train("fixmatch", f / "arrays.npz", **given(f)),
        )

    def table_options(folder):
        count = len(np.load(folder / "arrays.npz")["train_labels"])
        asked = {"methods": "supervised,fixmatch", "labels": "100,200", "seeds": 2, "val": count // 10}
        return asked | {"model": "tiny", "steps": 1, "out": next(fresh)}

    run = root / "run"
    return [
        reading("Read folders", "files"),
        reading("Read folders, warm", "files", cold=False),
        *(reading(f"Read {name}", form) for name, form in FORMS.items()),
        training("`train`, one step of `tiny`", model="tiny"),
        (
            "`compare`, 8 one-step trainings",
            True,
            lambda f: ("compare", "--data", f / "arrays.npz", *flags(table_options(f))),
            lambda f: ktgraph.compare(f / "arrays.npz", **table_options(f)),
        ),
        training(
            "Cache features of a tenth, 64 px", 10, backbone=DEFAULT_BACKBONES[0], image_size=64, draws=3
        ),
        (
            "`evaluate` ResNet32",
            True,
            lambda f: ("evaluate", run, "--data", f / "files"),
            lambda f: ktgraph.evaluate(run, f / "files"),
        ),
        (
            "`predict` ResNet32",
            True,
            lambda f: ("predict", run, f / "files", "--csv"),
            lambda f: ktgraph.predict(run, f / "files"),
        ),
    ]


FORMS = {"CSV": "table.csv", "npz": "arrays.npz", "parquet": "parquet", "IDX": "idx"}


def feature_rows(root, sizes):
    def seconds(cold, work):
        if cold:
            ktgraph.clear_cache()
        return f"{timed(work):.2f}"

    for name, cold, arguments, call in features(root):
        cells = []
        for folder in sizes:
            if not cold:
                call(folder)
            cells += [seconds(cold, lambda: command(*arguments(folder))), seconds(cold, lambda: call(folder))]  # noqa: B023
        yield name, *cells


def fixed_rows(root):
    """The features whose work does not depend on a number of images."""
    run, photo = root / "run", root / "photo.jpg"
    Image.effect_noise((4000, 3000), 30).convert("RGB").save(photo)
    cases = {
        "`--help`": (("--help",), None),
        "`show fixmatch`": (("show", "fixmatch"), lambda: ktgraph.show("fixmatch")),
        "`space collaborative`": (
            ("space", "collaborative"),
            lambda: ktgraph.load_space("collaborative").summary(),
        ),
        "`predict`, a 12-megapixel photo": (("predict", run, photo), lambda: ktgraph.predict(run, photo)),
        "`export` ResNet32": (
            ("export", run, "--out", root / "a.onnx"),
            lambda: ktgraph.export(run, root / "b.onnx"),
        ),
    }
    for name, (arguments, call) in cases.items():
        yield name, f"{timed(lambda a=arguments: command(*a)):.2f}", f"{timed(call):.2f}" if call else "–"


def augmentation_rows(images):
    for name in AUGMENTATIONS:
        cells = []
        for count in (128, 1280):
            batch, draws = (
                torch.from_numpy(images[:count]),
                np.random.default_rng(0).random((count, COLUMNS), np.float32),
            )
            draws[:, 9], draws[:, 10] = (
                0.999,
                0,
            )  # RandAugment's first pick is this operation, its second none
            seconds = min(timed(lambda: augment(batch, draws, [name], strong=True)) for _ in range(5))  # noqa: B023
            cells.append(f"{1e6 * seconds / count:.1f}")
        yield name, *cells


def memory_rows(root):
    options = {
        "labels": 30,
        "model": "tiny",
        "aux_models": "tiny,ema",
        "steps": 10,
        "strategy": "random",
        "finals": 0,
    }
    for trials in (250, 500, 1000, 2000):
        ktgraph.search("digits", out=root / "study", trials=trials, **options)
        size = sum(path.stat().st_size for path in (root / "study").rglob("*"))
        yield f"{trials:,}", f"{psutil.Process().memory_info().rss / 1e6:,.0f}", f"{size / 1e6:.1f}"


def main(cifar100: str, images: int = 1000):
    describe_machine()
    with TemporaryDirectory() as temporary:
        root, counts = Path(temporary), (images, 10 * images)
        os.environ["KTGRAPH_CACHE"] = str(root / "cache")
        table(("Trials", "The process's MB", "The study's MB"), memory_rows(root))
        sets = [arrays(cifar100, train=count // 100)["train"] for count in counts]
        sizes = [write_forms(root / str(count), *each) for count, each in zip(counts, sets, strict=True)]
        ktgraph.train("supervised", sets[0], out=root / "run", model="resnet32", steps=2)
        header = (f"{count:,}, {way}" for count in counts for way in ("command", "Python"))
        table(("Seconds", *header), feature_rows(root, sizes))
        table(("Seconds", "Command", "Python"), fixed_rows(root))
        table(("µs an image", "128 at once", "1,280"), augmentation_rows(sets[1][0]))
