"""Tensors on disk: safetensors, written atomically."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ktgraph.utils.errors import InputError
from ktgraph.utils.files import write_bytes

CHECKSUM = "crc32"
State = dict[str, Tensor]


def copied(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in state.items()
    }


def save_tensors(path: Path, state: Mapping[str, Tensor], **notes: float) -> None:
    tensors = copied(state)
    notes[CHECKSUM] = _checksum(tensors)
    write_bytes(path, safetensors.torch.save(tensors, {name: str(value) for name, value in notes.items()}))


def load_tensors(path: Path) -> dict[str, Tensor]:
    return _load(path)[0]


def restore(path: Path, live: Mapping[str, Tensor]) -> dict[str, str]:
    """Returns the notes that belong to these very tensors, even if another process replaces the file."""
    stored, notes = _load(path)
    for name, value in live.items():
        value.copy_(stored[name])
    return notes


def saved_step(path: Path) -> int:
    return int(load_notes(path).get("step", 0))


def _load(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None
    notes = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__", {})
    if CHECKSUM in notes and notes[CHECKSUM] != str(_checksum(tensors)):
        raise InputError(f"{path} is damaged: its tensors are not the ones that were saved.")
    return tensors, notes


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(
            tensors[name].flatten().view(torch.uint8).numpy().data, zlib.crc32(name.encode(), total)
        )
    return total


def load_notes(path: Path) -> dict[str, float]:
    if not path.exists():
        return {}
    try:
        with safetensors.safe_open(path, "np") as file:
            return {name: float(value) for name, value in file.metadata().items()}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to start that training again.") from None
