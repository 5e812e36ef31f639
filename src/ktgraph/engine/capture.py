"""Records a step as one CUDA graph and replays it, which removes the cost of launching its kernels."""

from collections.abc import Callable

import torch

from ktgraph.engine.step import Batch
from ktgraph.utils.console import say

WARM_UP_STEPS = 3
Run = Callable[[Batch], None]


class Replayed:
    """The first steps run as they are, so that libraries choose their kernels. Every step runs exactly once."""

    def __init__(self, step: Run, recorder: "CudaRecorder") -> None:
        self._step, self._recorder = step, recorder
        self._calls = 0
        self._replay: Callable[[], None] | None = None

    def __call__(self, batch: Batch) -> None:
        self._calls += 1
        if self._calls <= WARM_UP_STEPS:
            self._recorder.warm_up(lambda: self._step(batch))
            return
        if self._replay is None:
            inputs = {need: tensor.clone() for need, tensor in batch.inputs.items()}
            self._fixed = Batch(inputs, batch.labels.clone(), batch.now.clone())
            self._replay = self._record()
        for need, tensor in batch.inputs.items():
            self._fixed.inputs[need].copy_(tensor)
        self._fixed.labels.copy_(batch.labels)
        self._fixed.now.copy_(batch.now)
        self._replay()

    def _record(self) -> Callable[[], None]:
        def run() -> None:
            self._step(self._fixed)

        try:
            return self._recorder.record(run)
        except RuntimeError as error:
            say(f"This step cannot be captured, so it runs uncaptured: {str(error).splitlines()[0]}")
            return run


class CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)

    def warm_up(self, run: Callable[[], None]) -> None:
        """On the stream that will be captured, which autograd remembers for each parameter."""
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            run()
        torch.cuda.current_stream(self._device).wait_stream(self._stream)

    def record(self, run: Callable[[], None]) -> Callable[[], None]:
        """Capturing executes nothing."""
        graph = torch.cuda.CUDAGraph()
        # The outer block restores the current stream even if the capture fails.
        with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
            run()
        return graph.replay
