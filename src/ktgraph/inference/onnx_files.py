"""Making, shrinking, writing and running ONNX files. It needs the extra `export`."""

import json
import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import nn

from ktgraph.utils.errors import InputError
from ktgraph.utils.files import OURS, replacing
from ktgraph.utils.outputs import MARK, writing

OPSET = 18
LARGEST_FILE = 1.9e9  # Protocol Buffers stop at 2 GiB
FEWEST_NARROWED = 1024  # values of a tensor


def traced(module: nn.Module, outputs: Sequence[str], shape: Sequence[int] | None) -> ir.Model:
    """With no `shape`, it takes any number of RGB images of any size."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the exporter's own internals
        program = torch.onnx.export(
            module,
            (torch.zeros(shape or (2, 37, 53, 3), dtype=torch.uint8),),
            input_names=["image"],
            output_names=outputs,
            dynamic_shapes=None if shape else ({0: "N", 1: "H", 2: "W"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
        if node.op_type == "Erf":
            _halve_last(node)
    return program.model


def _halve_last(erf: ir.Node) -> None:
    """A GELU comes as x·(½·(1 + erf)), on which OpenCV crashes. Runtimes know it as (x·(1 + erf))·½."""
    chain = [erf]
    while len(chain) < 4 and len(uses := list(chain[-1].outputs[0].uses())) == 1:
        chain.append(uses[0].node)
    if [node.op_type for node in chain] == ["Erf", "Add", "Mul", "Mul"]:
        (half, added), (x, halved) = chain[2].inputs, chain[3].inputs
        if added is chain[1].outputs[0] and halved is chain[2].outputs[0] and half and half.shape == ():
            chain[2].replace_input_with(0, x)
            chain[3].replace_input_with(0, halved)
            chain[3].replace_input_with(1, half)


def narrowed(model: ir.Model, precision: str) -> ir.Model:
    """Weights are stored in fewer bits and widened as the file is loaded, which needs no special operator."""
    graph = model.graph

    def constant(name: str, array: NDArray[Any]) -> ir.Value:
        graph.register_initializer(value := ir.val(name, const_value=ir.tensor(array, name=name)))
        return value

    for name, value in list(graph.initializers.items()) if precision != "fp32" else ():
        assert value.const_value is not None
        weights = value.const_value.numpy()
        if weights.dtype != np.float32 or weights.ndim < 2 or not _is_worth_narrowing(weights):
            continue
        stored, scales = _as_int8(weights) if precision == "int8" else _as_fp16(weights)
        cast = ir.node("Cast", [constant(f"{name}.stored", stored)], {"to": ir.DataType.FLOAT.value})
        scaled = ir.node("Mul", [cast.outputs[0], constant(f"{name}.scales", scales)])
        graph.insert_before(graph[0], [cast, scaled])
        value.replace_all_uses_with(scaled.outputs[0])
        del graph.initializers[name]
        cast.outputs[0].name, scaled.outputs[0].name = f"{name}.wide", name
    return model


def _is_worth_narrowing(weights: NDArray[np.float32]) -> bool:
    """A matrix that is nearly all zeros resamples images, and rounding it would draw stripes on them."""
    return weights.size >= FEWEST_NARROWED and (weights.size > 1 << 17 or float(np.mean(weights != 0)) > 0.25)


def _as_int8(weights: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """With a scale for each place along the first axis or the last, whichever rounds less."""
    axes = range(weights.ndim)
    ways = (np.abs(weights).max(tuple(others), keepdims=True) for others in (axes[1:], axes[:-1]))
    scales = min(ways, key=lambda each: float(np.square(each).mean())).clip(min=1e-30) / 127
    return (weights / scales).round().astype(np.int8), scales


def _as_fp16(weights: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Scaled, so that nothing overflows."""
    scale = np.abs(weights).max(keepdims=True).clip(min=1e-30) / 1024
    return (weights / scale).astype(np.float16), scale


def write(model: ir.Model, metadata: Mapping[str, Any], path: Path) -> list[Path]:
    """The file and, for a model that is too large for one, a second with its weights."""
    model.doc_string = MARK
    model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    weights = (each.const_value for each in model.graph.initializers.values())
    is_large, data = (
        sum(each.nbytes for each in weights if each is not None) > LARGEST_FILE,
        Path(f"{path}.data"),
    )
    if is_large and data.exists() and not path.exists():
        raise InputError(f"--out: the weights would go to {data}, which exists. Choose another name.")
    with (
        writing("--out", path),
        replacing(path) as temporary,
        TemporaryDirectory(prefix=f".{OURS}", dir=path.parent) as folder,
    ):
        ir.save(model, Path(folder, path.name), "protobuf", external_data=data.name if is_large else None)
        Path(folder, path.name).replace(temporary)
        if is_large:
            Path(folder, data.name).replace(data)
    return [path, *[data] * is_large]


def probabilities(path: Path, images: Iterable[NDArray[np.uint8]]) -> NDArray[np.float32]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(["probabilities"], {"image": each[None]})[0] for each in images])
