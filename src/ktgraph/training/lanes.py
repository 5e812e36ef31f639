"""Keeps the banks of a step apart: each has its own random numbers and, on a GPU, its own stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from ktgraph.training.bank import Bank
from ktgraph.training.draws import seed_of
from ktgraph.training.hardware import seeded


class Lanes:
    def __init__(self, banks: Sequence[Bank], device: torch.device, seed: int) -> None:
        self.step = 0
        self._device, self._seed = device, seed
        side_by_side = device.type == "cuda" and len(banks) > 1
        self._streams = {bank: torch.cuda.Stream(device) for bank in banks} if side_by_side else {}

    @contextmanager
    def open(self) -> Iterator[None]:
        """Work in the lanes starts after what came before the block, and ends before what follows it."""
        for stream in self._streams.values():
            stream.wait_stream(torch.cuda.current_stream(self._device))
        yield
        for stream in self._streams.values():
            torch.cuda.current_stream(self._device).wait_stream(stream)

    @contextmanager
    def of(self, bank: Bank, purpose: str) -> Iterator[None]:
        with torch.cuda.stream(self._streams[bank]) if self._streams else nullcontext():
            node = bank.nodes[0]
            name = self._seed, node.model, node.init, self.step, purpose
            with nullcontext() if bank.model.plain else seeded(seed_of(*name), self._device):
                yield
