"""Dividing graphs into cohorts that share the most work and fit in memory."""

import functools
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ktgraph.engine.costs import Costs
from ktgraph.engine.plan import Plan

MOST_GRAPHS = 256
COST_OF_HALVING = 0.15  # the share of time that halving every cohort adds, as the halves share less


def pack(costs: Costs, plans: Sequence[Plan], sharers: int = 1) -> list[list[int]]:
    """The positions of each cohort's plans. So many workers as `sharers` use the device's memory at once."""
    all_stack = all(costs.models.model(node.model).stacks for plan in plans for node in plan.nodes.values())
    limit = costs.device.cohort_bytes(sharers, all_stack=all_stack)
    captured = list(map(costs.is_captured, plans))  # one graph that cannot be would slow a whole cohort
    users = Counter(key for plan in plans for key in plan.nodes)

    def kinship(place: int) -> tuple:
        """Graphs that share a costly node come together, and then those whose nodes stack."""
        plan = plans[place]
        shared = sorted(
            (-costs.models.profile(node.model).work * (1 + 2 * bool(node.receives)) * (users[key] - 1), key)
            for key, node in plan.nodes.items()
            if users[key] > 1
        )
        roles = [(node.model, node.receives, plan.source_only[key]) for key, node in plan.nodes.items()]
        return captured[place], shared[:1], roles

    cohorts: list[list[int]] = []
    held: dict[str, int] = {}  # the bytes of each node of the last cohort
    for place in sorted(range(len(plans)), key=kinship):
        own = {key: costs.bytes_of(node) for key, node in plans[place].nodes.items()}
        held |= own
        is_alike = cohorts and captured[cohorts[-1][0]] == captured[place]
        if not is_alike or len(cohorts[-1]) == MOST_GRAPHS or sum(held.values()) > limit:
            cohorts.append([])
            held = own
        cohorts[-1].append(place)
    return cohorts


def divide[Item](
    cohorts: Sequence[Sequence[Item]], cost: Callable[[Item], float], parts: int
) -> list[Sequence[Item]]:
    """Cut cohorts until there are `parts` of about equal cost, if there are enough graphs. Kin stay together."""
    if len(cohorts) >= parts:
        return list(cohorts)
    costs = [np.array(list(map(cost, cohort))) for cohort in cohorts]
    counts = [1] * len(cohorts)
    heap = sorted((-each.sum(), place) for place, each in enumerate(costs) if len(each) > 1)
    for _ in range(parts - len(cohorts)):
        if heap:
            place = heapq.heappop(heap)[1]
            counts[place] += 1
            if counts[place] < len(costs[place]):
                heapq.heappush(heap, (-costs[place].sum() / counts[place], place))
    return [
        cohort[first:last]
        for cohort, each, count in zip(cohorts, costs, counts, strict=True)
        for first, last in itertools.pairwise(_cuts(each, count))
    ]


def balance[Item](
    cohorts: Sequence[Sequence[Item]], cost: Callable[[Item], float], workers: int
) -> list[Sequence[Item]]:
    """Cut and order cohorts so that workers who start together end together."""
    if workers == 1 or not cohorts:
        return list(cohorts)
    cost = functools.cache(cost)

    def total(cohort: Sequence[Item]) -> float:
        return sum(map(cost, cohort))

    def span(pieces: list[Sequence[Item]]) -> float:
        ends = [0.0] * workers
        for piece in pieces:
            heapq.heapreplace(ends, ends[0] + total(piece))
        return max(ends) * (1 + COST_OF_HALVING * len(pieces) / max(workers, len(cohorts)))

    fewest = math.ceil(len(cohorts) / workers)
    ways = (divide(cohorts, cost, workers * turns) for turns in range(fewest, fewest + 3))
    return min((sorted(pieces, key=total, reverse=True) for pieces in ways), key=span)


def _cuts(costs: NDArray[np.float64], count: int) -> list[int]:
    """Where to cut a row of costs into so many even pieces, none of them empty."""
    totals, cuts = np.concatenate([[0], costs.cumsum()]), [0]
    for left in range(count, 1, -1):
        nearest = np.abs(totals - totals[cuts[-1]] - (totals[-1] - totals[cuts[-1]]) / left).argmin()
        cuts.append(min(max(int(nearest), cuts[-1] + 1), len(costs) - left + 1))
    return [*cuts, len(costs)]
