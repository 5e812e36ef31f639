"""A finished run as one ONNX file that takes images of any size."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktgraph.errors import InputError
from ktgraph.storage import replacing
from ktgraph.training.networks import as_input
from ktgraph.training.operations import luminance
from ktgraph.training.run import RunLike, open_run

OPSET = 18  # the first whose Resize can antialias
RESIZED = "resized_image"


class _Probabilities(nn.Module):
    """From float N×H×W×3 pixels at the run's size."""

    def __init__(self, classifier: nn.Module, channels: int) -> None:
        super().__init__()
        self.classifier, self.channels = classifier, channels

    def forward(self, pixels: Tensor) -> Tensor:
        if self.channels == 1:
            pixels = luminance(pixels)
        return self.classifier(as_input(pixels.round())).softmax(-1)


def export(run: RunLike, out: str | Path) -> dict[str, Any]:
    """The input `image` is uint8 RGB, N×H×W×3. The output `probabilities` follows the metadata's `classes`."""
    try:
        import onnx
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError(
            'export needs the extra `export`. In a clone of ktgraph: pip install ".[export]"'
        ) from None
    run, path = open_run(run), Path(out)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"--out: {out} must be a file whose name ends in .onnx.")
    module = _Probabilities(run.classifier.cpu(), run.channels).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the exporter's own internals
        program = torch.onnx.export(
            module,
            (torch.zeros(2, *run.decoded_size, 3),),
            input_names=[RESIZED],
            output_names=["probabilities"],
            dynamic_shapes=({0: "N"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    _take_any_size(model.graph, run.decoded_size)
    onnx.helper.set_model_props(model, {"classes": json.dumps(run.classes)})
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(model.SerializeToString())
    except OSError as error:
        raise InputError(f"--out: cannot write {path}: {error.strerror}.") from None
    return {"out": str(path), "bytes": path.stat().st_size, "classes": run.classes, "input": "image"}


def _take_any_size(graph: Any, size: tuple[int, int]) -> None:
    """Put in front of the graph the same antialiased, whole-frame resize that decoding does.

    Like Pillow it goes across and then down, rounding after each: a backbone notices one level of grey.
    """
    from onnx import TensorProto, helper, numpy_helper

    resize: dict[str, Any] = {"mode": "linear", "antialias": 1, "exclude_outside": 1}
    constants: dict[str, Any] = {"image_half": np.array(0.5, np.float32)}
    nodes = [
        helper.make_node("Transpose", ["image"], ["image_planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Cast", ["image_planes"], ["image_values"], to=TensorProto.FLOAT),
    ]
    for axis, side in ((3, size[1]), (2, size[0])):
        name, before = f"image_axis{axis}", nodes[-1].output[0]
        constants |= {f"{name}_mask": np.arange(4) == axis, f"{name}_side": np.full(4, side, np.int64)}
        nodes += [
            # All four sizes are given, as ONNX Runtime's optimiser can mishandle Resize's `axes`.
            helper.make_node("Shape", [before], [f"{name}_shape"]),
            helper.make_node("Where", [f"{name}_mask", f"{name}_side", f"{name}_shape"], [f"{name}_size"]),
            helper.make_node("Resize", [before, "", "", f"{name}_size"], [name], **resize),
            helper.make_node("Add", [name, "image_half"], [f"{name}_raised"]),
            helper.make_node("Floor", [f"{name}_raised"], [f"{name}_rounded"]),
        ]
    nodes.append(helper.make_node("Transpose", nodes[-1].output, [RESIZED], perm=[0, 2, 3, 1]))
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    graph.input[0].CopyFrom(helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", "H", "W", 3]))
