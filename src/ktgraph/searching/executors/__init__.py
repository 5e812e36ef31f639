"""Executors run a trainer's jobs: in this process, in local processes, or on a Ray cluster.

with open_executor(trainer, clock, workers=2) as executor:
    for finished in executor.run(jobs):
        ...
"""

from ktgraph.searching.executors.base import Executor, Finished
from ktgraph.searching.executors.choosing import check_placement, open_executor

__all__ = ["Executor", "Finished", "check_placement", "open_executor"]
