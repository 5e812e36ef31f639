"""A search's progress on standard error: a live panel on a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ktgraph.graph.describe import outline
from ktgraph.searching.state import SearchState
from ktgraph.utils.console import LINE_EVERY, say, stderr
from ktgraph.utils.text import elapsed, plural, shortened

PANEL_EVERY = 0.25
LONGEST_NAME = 100  # in a log


class Progress:
    def __init__(self, state: SearchState, spent: Callable[[], float]) -> None:
        self._state, self._round, self._spent = state, state.round, spent
        self._live: Live | None = None
        self._shown_at = -math.inf
        self._phase, self._work = "", ""

    @contextmanager
    def open(self) -> Iterator[Self]:
        if not stderr.is_terminal:
            yield self
            return
        with Live(console=stderr, auto_refresh=False, transient=True, redirect_stdout=False) as self._live:
            yield self

    def phase(self, name: str) -> None:
        self._phase, self._work, self._shown_at = name, "", -math.inf
        self.refresh()

    def working(self, graphs: int, workers: int) -> None:
        self._work = f"training {plural(graphs, 'graph')}" + f" on {workers:,} workers" * (workers > 1)

    def refresh(self) -> None:
        every = PANEL_EVERY if self._live else max(LINE_EVERY, self._spent() / 10)
        if time.monotonic() - self._shown_at < every:
            return
        self._shown_at = time.monotonic()
        state, done = self._state, len(self._state.scored)
        leaders = [
            (trial.score or 0, state.known.get(trial.graph_key) or outline(state.graphs[trial.graph_key]))
            for trial in state.leaders
        ]
        share = max(self._spent() / (self._round.budget or math.inf), done / (self._round.trials or math.inf))
        left = f", {elapsed(self._spent() * (1 / share - 1))} left" if 0 < share < 1 else ""
        finished = f"{plural(done, 'graph')} finished" if done else "no graph has finished yet"
        status = f"Round {state.round.name}, {self._phase}: {elapsed(self._spent())}{left}, {finished}"
        if not self._live:
            say(
                "; ".join(filter(None, (status, self._work)))
                + "".join(
                    f"; leader {score:.1%} {shortened(name, LONGEST_NAME)}" for score, name in leaders[:1]
                )
            )
            return
        table = Table.grid(padding=(0, 2))
        table.add_column(justify="right", style="bold", no_wrap=True, min_width=6)
        table.add_column(no_wrap=True, overflow="ellipsis", max_width=max(stderr.width - 10, 10))
        for score, name in leaders:
            table.add_row(Text(f"{score:.1%}"), Text(name))
        bar = ProgressBar(total=1, completed=min(share, 1), width=min(stderr.width, 72))
        self._live.update(
            Group(Text(status), bar, Text(), Text(self._work, style="dim"), table), refresh=True
        )
