"""Tensors on disk: safetensors, written atomically."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ktgraph.errors import InputError
from ktgraph.storage import replacing


def copied(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in state.items()
    }


def save_tensors(path: Path, state: Mapping[str, Tensor], **notes: float) -> None:
    content = safetensors.torch.save(
        copied(state), {name: str(value) for name, value in notes.items()} or None
    )
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def restore(path: Path, live: Mapping[str, Tensor]) -> None:
    stored = load_tensors(path)
    for name, value in live.items():
        value.copy_(stored[name])


def load_notes(path: Path) -> dict[str, float]:
    if not path.exists():
        return {}
    try:
        with safetensors.safe_open(path, "np") as file:
            return {name: float(value) for name, value in file.metadata().items()}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to start that training again.") from None
