"""One worker, which is this process."""

from ktgraph.searching.executors.base import Executor
from ktgraph.searching.executors.tasks import Reply, Task, attempt


class Inline(Executor):
    """A task runs while it is waited for, under the caller's own clock, so there is never one to stop."""

    def _start(self, task: Task) -> bool:
        return not self._running

    def _collect(self, seconds: float) -> list[tuple[Task, Reply]]:
        return [(task, attempt(self.trainer, task.work, self.clock)) for task in self._running]

    def _ask_to_stop(self) -> None:
        self._running.clear()

    def _cancel(self, task: Task) -> None:
        pass
