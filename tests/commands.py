"""The `ktgraph` command, run in this process."""

import io
import json
import signal
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from ktgraph import cli


class Result(NamedTuple):
    status: int
    out: str
    err: str


def flags(**options):
    return [str(word) for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def run(*words, **options):
    """An exception that would show the user a traceback fails the test."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    on_terminate, status = signal.getsignal(signal.SIGTERM), 0
    with (
        mock.patch.object(sys, "argv", ["ktgraph", *map(str, words), *flags(**options)]),
        mock.patch.object(cli.training, "STARTED", time.monotonic()),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as exit:
            status = exit.code
        finally:
            signal.signal(signal.SIGTERM, on_terminate)
    return Result(status, *(stream.buffer.getvalue().decode() for stream in (out, err)))


def printed(*words, **options):
    result = run(*words, **options)
    assert result.status == 0, result.err
    return result.out


def answer(*words, **options):
    return json.loads(printed(*words, "--json", **options))


def refusal(*words, **options):
    result = run(*words, **options)
    assert (result.status, result.out) == (2, ""), result
    _, message = f"\n{result.err}".split("\nError: ")
    return message
