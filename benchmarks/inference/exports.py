"""How often an exported model gives `predict`'s label to real photos, in each runtime that is installed.

Each set gets a default search with ten labels a class. Its model is exported with --fixed-size, and each test photo is
prepared with Pillow as the file's metadata says. OpenVINO is not among the `dev` extra's, as it holds NumPy back.
"""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

import ktgraph
from benchmarks.accuracy.photos import SETS, lay_out
from benchmarks.common import record, recorded, table

PER_CLASS = 10


def onnx_runtime(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda image: session.run(["probabilities"], {"image": image})[0]


def open_vino(path):
    import openvino

    # Left to itself, it computes in bf16 where the processor can.
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda image: model(image)["probabilities"]


def open_cv(path):
    import cv2

    network = cv2.dnn.readNetFromONNX(path)

    def answer(image):
        network.setInput(image)
        return network.forward("probabilities")

    return answer


RUNTIMES = {"onnxruntime": onnx_runtime, "openvino": open_vino, "cv2": open_cv}


def prepared(image, how):
    """As a user would, from the metadata's `input`."""
    _, height, width, channels = how["shape"]
    image, mode = image.convert("RGB"), "RGB" if channels == 3 else "L"
    scale = min(width / image.width, height / image.height)
    size = (
        [max(1, int(side * scale + 0.5)) for side in image.size] if how["frame"] == "pad" else (width, height)
    )
    frame = Image.new(mode, (width, height), (how["padding"],) * channels)
    frame.paste(
        image.convert(mode).resize(size, Image.BILINEAR), ((width - size[0]) // 2, (height - size[1]) // 2)
    )
    return np.array(frame).reshape(how["shape"])


def agreements(source, work, photos):
    import onnx

    lay_out(source, work, PER_CLASS, 0)
    study = ktgraph.Run(work / "study") if (work / "study" / "best").exists() else None
    run = study or ktgraph.search(work / "photos", out=work / "study").best
    paths = np.random.default_rng(0).permutation(sorted((work / "new-photos").glob("*/*")))[:photos]
    predicted, found = run.predict(list(paths)), {}
    labels = np.array([run.classes.index(each["label"]) for each in predicted])
    for precision in ("fp32", "fp16", "int8"):
        written = ktgraph.export(run, work / "model.onnx", fixed_size=True, precision=precision)
        how = {each.key: json.loads(each.value) for each in onnx.load(written["out"]).metadata_props}["input"]
        images = [prepared(Image.open(each["path"]), how) for each in predicted]
        found[precision] = {"photos": len(images), "bytes": written["bytes"]}
        for name in filter(find_spec, RUNTIMES):
            answer = RUNTIMES[name](written["out"])
            found[precision][name] = int(np.sum(labels == [answer(each).argmax() for each in images]))
    return found


def main(out: Path, photos: Path, sets: str = ",".join(SETS), count: int = 200):
    ktgraph.quiet()
    found = recorded(results := out / "exports.json")
    for name in sets.split(","):
        if name not in found:
            found = record(results, name, agreements(photos / name, out / name, count))

    def row(precision):
        cells = [each[precision] for each in found.values()]
        total = {key: sum(each[key] for each in cells) for key in cells[0]}
        agreed = (f"{total[name]} of {total['photos']}" if name in total else "–" for name in RUNTIMES)
        return precision, f"{total['bytes'] / len(cells) / 1e6:.0f}", *agreed

    table(("", "MB", *RUNTIMES), map(row, ("fp32", "fp16", "int8")))
