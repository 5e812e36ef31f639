"""Serving the page on loopback."""

from __future__ import annotations

import secrets
import socket
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ktgraph.config.plugins import load_plugins
from ktgraph.store.results import StudyLike
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError, in_range

LOOPBACK = "127.0.0.1"
SWITCH_SECONDS = (
    0.0005  # a request waits so long for the thread that prepares the images, after each system call
)


def serve(
    study: StudyLike, port: int = 0, *, plugins: Sequence[str | Path] = (), backbone: str | None = None
) -> None:
    """Serve a study's page, or one that takes labels for a folder of images, until interrupted.

    Port 0 takes a free one. `backbone` is for a folder of images.
    """
    folder = Path(study if isinstance(study, str | Path) else study.folder).expanduser()
    in_range("--port", port, 0, 65_535, whole=True)
    for plugin in plugins:
        if not Path(plugin).is_file():
            raise InputError(f"--plugin: {str(plugin)!r} is not a file.")
    load_plugins(plugins)  # a model of theirs may be explained or exported
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError(
            'the page needs the ui extra. In a clone of ktgraph, run: pip install ".[ui]". '
            "`ktgraph report` works without it."
        )
    import uvicorn

    from ktgraph.web.app import create_app
    from ktgraph.web.site import Site

    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = error.strerror.partition(" (")[0] if error.strerror else error
        raise InputError(f"--port: cannot listen on {port}: {reason}. Name another, or 0 for any.") from None
    with listener:
        # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secret = secrets.token_urlsafe(16)
        app = create_app(Site(folder, plugins, backbone), secret)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        say(f"The page is at http://{LOOPBACK}:{listener.getsockname()[1]}/{secret}/ (Ctrl-C stops it).")
        sys.setswitchinterval(SWITCH_SECONDS)
        server.run([listener])
