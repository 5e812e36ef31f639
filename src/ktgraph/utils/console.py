"""Notes and progress bars on standard error. Users' text is never read as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Advance = Callable[[float], None]
LINE_EVERY = 10.0  # seconds, at the least
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)


def quiet(silent: bool = True) -> None:
    """Turn notes and progress off, or on again."""
    stderr.quiet = silent


def say(text: str) -> None:
    stderr.print(text, soft_wrap=True)


@contextmanager
def progress(description: str, total: int) -> Iterator[Advance]:
    """A bar on a terminal, and a line now and then in a log. The block gets a function that adds finished work."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    began = said = time.monotonic()

    def advance(done: float) -> None:
        nonlocal said
        bar.advance(task, done)
        if not stderr.is_terminal and (now := time.monotonic()) - said > max(LINE_EVERY, (now - began) / 5):
            said = now
            say(f"{description}: {bar.tasks[0].completed:,.0f} of {total:,}")

    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        disable=not stderr.is_terminal,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield advance
