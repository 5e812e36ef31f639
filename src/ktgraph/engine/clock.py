"""When to save, and when to stop. Work asks between steps, so its state is never half updated."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ktgraph.utils.processes import INTERRUPTS


class OutOfTime(Exception):
    """The deadline came. The work so far has been saved."""


class Clock:
    def __init__(self, checkpoint_every: float, must_stop: Callable[[], bool] = lambda: False) -> None:
        self.deadline = math.inf  # on time.monotonic()
        self.fixes_threads = False  # as their number moves the rounding
        self.on_tick: Callable[[], None] = lambda: None
        self._every, self._must_stop = checkpoint_every, must_stop
        self._saved_at = time.monotonic()
        self._interrupted = False

    def tick(self, save: Callable[[], None] = lambda: None) -> None:
        now = time.monotonic()
        is_late = now >= self.deadline or self._must_stop()
        if self._interrupted or is_late or now - self._saved_at >= self._every:
            save()
            self._saved_at = time.monotonic()
        if self._interrupted:
            raise KeyboardInterrupt
        if is_late:
            raise OutOfTime
        self.on_tick()

    @contextmanager
    def holding_interrupts(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM wait for the next tick. A second one does not wait."""

        def hold(*_: object) -> None:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True

        self._saved_at = time.monotonic()
        signals = INTERRUPTS if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, hold) for number in signals}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)  # None if it was not set from Python
        if self._interrupted:
            raise KeyboardInterrupt
