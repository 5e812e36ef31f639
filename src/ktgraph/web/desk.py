"""A `Labelling` that is opened and prepared in a thread, so that the page answers at once."""

from __future__ import annotations

import os
import sys
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import ktgraph
from ktgraph.utils.errors import InputError

NICENESS = 8


class Desk:
    def __init__(self, folder: Path, backbone: str | None) -> None:
        self.folder, self._backbone = folder.resolve(), backbone
        self.labelling: ktgraph.Labelling | None = None
        self.failure: str | None = None
        self._start()

    @property
    def opened(self) -> ktgraph.Labelling:
        if not self.labelling:
            raise InputError("the images are still being listed.")
        return self.labelling

    def ignore_folders(self) -> None:
        """Or heed them again."""
        self.opened.ignore_folders(not self.opened.ignores_folders)
        self.close()
        self._start()

    def pause(self) -> None:
        """Further backbones would only improve its choices."""
        self._is_paused = True

    def close(self) -> None:
        self._is_closed = True
        if self.labelling:  # until then it has computed nothing that it must save
            self._thread.join()

    def _start(self) -> None:
        self.labelling, self._is_paused, self._is_closed = None, False, False
        self._thread = threading.Thread(target=self._prepare, daemon=True)
        self._thread.start()

    def _prepare(self) -> None:
        def tick() -> None:
            if self._is_closed or (self._is_paused and self.opened.progress == 1):
                raise CancelledError

        if sys.platform == "linux":  # where it is this thread's alone, and the page and the browser go first
            os.nice(NICENESS)
        try:
            self.labelling = ktgraph.Labelling(self.folder, backbone=self._backbone)
            self.labelling.prepare(tick)
        except CancelledError:
            pass
        except Exception as error:
            self.failure = str(error) or type(error).__name__
            if not isinstance(error, InputError | OSError):
                raise
