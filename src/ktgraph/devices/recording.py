"""CUDA graphs, in which the networks of a step run side by side on streams."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Protocol
from weakref import WeakSet

import torch

MOST_STREAMS = 30  # PyTorch has 32 for each card


class Streams:
    """With no streams, the networks run in turn."""

    def __init__(self, streams: Sequence[torch.cuda.Stream] = ()) -> None:
        self._streams = streams

    @contextmanager
    def forked(self) -> Iterator[None]:
        """Work on the streams starts after what came before the block, and ends before what follows it."""
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream(stream.device))
        try:
            yield
        finally:
            for stream in self._streams:
                torch.cuda.current_stream(stream.device).wait_stream(stream)

    def on(self, place: int) -> AbstractContextManager[Any]:
        return (
            torch.cuda.stream(self._streams[place % len(self._streams)]) if self._streams else nullcontext()
        )


NO_STREAMS = Streams()


class Recorder(Protocol):
    def record(self, run: Callable[[Streams], None]) -> Callable[[], None]:
        """It may also execute `run`."""


class CudaRecorder:
    def __init__(self, index: int, networks: int) -> None:
        self._card = _card(index)
        self._streams = Streams(self._card.streams[:networks] if networks > 1 else ())

    def record(self, run: Callable[[Streams], None]) -> Callable[[], None]:
        card, graph = self._card, torch.cuda.CUDAGraph()
        with torch.cuda.device(card.main.device):
            # Libraries set themselves up on each stream's first use, which cannot be captured.
            with Streams([card.main]).forked(), torch.cuda.stream(card.main):
                run(self._streams)
            pool = next((each.pool() for each in card.graphs), None)
            # The outer block restores the current stream even if the capture fails.
            with torch.cuda.stream(card.main), torch.cuda.graph(graph, pool, card.main):
                run(self._streams)
        card.graphs.add(graph)
        return graph.replay


class _Card:
    """A process replays its graphs in turn, and none keeps a result in its pool. So all folds share one pool."""

    def __init__(self, index: int) -> None:
        self.main, *self.streams = (torch.cuda.Stream(index) for _ in range(1 + MOST_STREAMS))
        self.graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()


_card = cache(_Card)
