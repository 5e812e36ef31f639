"""Worker processes. Loky's never import the user's script, so it needs no `__main__` guard."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress

import psutil
from loky import ProcessPoolExecutor

INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


def may_have_children() -> bool:
    return not multiprocessing.current_process().daemon


def process_pool(workers: int, threads: int) -> ProcessPoolExecutor:
    """Its processes leave Ctrl-C to their parent, and end with it even if it is killed."""
    environment = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    # We keep freed memory on purpose, which loky would take for a leak.
    environment |= {"OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
    pool = ProcessPoolExecutor(workers, initializer=_follow, initargs=(os.getpid(),), env=environment)
    # A child inherits the mask, so Ctrl-C prints no traceback from one that is still starting.
    _mask(blocked=True)
    try:
        pool.submit(int)
    finally:
        _mask(blocked=False)
    return pool


def _mask(*, blocked: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK, INTERRUPTS)


def _follow(parent_id: int) -> None:
    def end_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
        os._exit(1)  # its successor may soon be writing the same files

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _mask(blocked=False)
    threading.Thread(target=end_with_parent, daemon=True).start()
