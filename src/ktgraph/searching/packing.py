"""Dividing graphs into cohorts that share the most work and fit in memory."""

from collections import Counter
from collections.abc import Sequence

import torch

from ktgraph.training.hardware import memory_bytes
from ktgraph.training.plan import Plan
from ktgraph.training.workshop import Workshop

CPU_BYTES = 1.5e9
CPU_BYTES_OF_SMALL_MODELS = 0.2e9  # by then Python's share is spread thin, and more would only hold memory
MOST_GRAPHS = 256


def pack(workshop: Workshop, plans: Sequence[Plan]) -> list[list[int]]:
    """The positions of each cohort's plans."""
    device = torch.device(workshop.settings.device)
    limit = min(CPU_BYTES, memory_bytes(device) / 6) if device.type == "cpu" else memory_bytes(device) / 3
    if device.type == "cpu" and all(
        workshop.model(n.model).stacks for plan in plans for n in plan.nodes.values()
    ):
        limit = min(limit, CPU_BYTES_OF_SMALL_MODELS)
    users = Counter(key for plan in plans for key in plan.nodes)

    def kinship(place: int) -> tuple:
        """Graphs that share a costly node come together, and then those whose nodes stack."""
        plan = plans[place]
        shared = sorted(
            (-workshop.profile(node.model).work * (1 + 2 * bool(node.receives)) * (users[key] - 1), key)
            for key, node in plan.nodes.items()
            if users[key] > 1
        )
        return shared[:1], [
            (node.model, node.receives, plan.source_only[key]) for key, node in plan.nodes.items()
        ]

    cohorts: list[list[int]] = []
    held: dict[str, int] = {}  # the bytes of each node of the last cohort
    for place in sorted(range(len(plans)), key=kinship):
        own = {key: workshop.bytes_of(node) for key, node in plans[place].nodes.items()}
        held |= own
        if not cohorts or len(cohorts[-1]) == MOST_GRAPHS or sum(held.values()) > limit:
            cohorts.append([])
            held = own
        cohorts[-1].append(place)
    return cohorts
