"""Serving the page on loopback."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ktgraph.store.results import StudyLike, open_study
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError, in_range

LOOPBACK = "127.0.0.1"


def serve(study: StudyLike, port: int = 0, *, plugins: Sequence[str | Path] = ()) -> None:
    """Serve the page until interrupted. Port 0 takes a free one. `plugins` go to the searches it starts."""
    study = open_study(study)
    in_range("--port", port, 0, 65_535, whole=True)
    for plugin in plugins:
        if not Path(plugin).is_file():
            raise InputError(f"--plugin: {str(plugin)!r} is not a file.")
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError(
            'the page needs the ui extra. In a clone of ktgraph, run: pip install ".[ui]". '
            "`ktgraph report` works without it."
        )
    import uvicorn

    from ktgraph.web.app import create_app

    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = error.strerror.partition(" (")[0] if error.strerror else error
        raise InputError(f"--port: cannot listen on {port}: {reason}. Name another, or 0 for any.") from None
    with listener:
        server = uvicorn.Server(uvicorn.Config(create_app(study, plugins), log_level="warning", ws="none"))
        say(f"The page is at http://{LOOPBACK}:{listener.getsockname()[1]}/ (Ctrl-C stops it).")
        server.run([listener])
