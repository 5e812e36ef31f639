"""A finished run as one ONNX file that takes images of any size."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ktgraph.inference.module import WholeModel
from ktgraph.store.results import RunFolder, RunLike, open_run
from ktgraph.utils.errors import InputError
from ktgraph.utils.outputs import MARK, output_path, write_output

OPSET = 18


class _Outputs(nn.Module):
    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self.whole = WholeModel(run)
        self.names = ["probabilities", *["unknown"] * (run.layout.familiar is not None)]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        answer = self.whole.answer(image)
        return (answer.logits.softmax(-1), answer.is_unknown)[: len(self.names)]


def export(run: RunLike, out: str | Path) -> dict[str, Any]:
    """From `image`, uint8 RGB, N×H×W×3, to `probabilities` of the metadata's `classes`, and `unknown`."""
    try:
        import onnx
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError(
            'export needs the extra `export`. In a clone of ktgraph: pip install ".[export]"'
        ) from None
    run, path = open_run(run), output_path("--out", out, ".onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the exporter's own internals
        program = torch.onnx.export(
            (outputs := _Outputs(run).eval()),
            (torch.zeros(2, 37, 53, 3, dtype=torch.uint8),),
            input_names=["image"],
            output_names=outputs.names,
            dynamic_shapes=({0: "N", 1: "H", 2: "W"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    model = program.model_proto
    model.doc_string = MARK
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in _metadata(run).items()})
    write_output("--out", path, model.SerializeToString())
    return {
        "out": str(path),
        "bytes": path.stat().st_size,
        "classes": run.classes,
        "input": "image",
        "outputs": outputs.names,
    }


def _metadata(run: RunFolder) -> dict[str, Any]:
    """`levels` and `background` say how an image of more bits, or with transparency, becomes 8-bit RGB."""
    preparation = run.settings.preparation
    levels = {
        "integer": preparation.integer_levels or (0, 65535),
        "float": preparation.float_levels or (0, 1),
    }
    return {"classes": run.classes, "levels": levels, "background": preparation.background}
