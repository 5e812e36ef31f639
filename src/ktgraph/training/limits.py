"""Keeps the delivered model within --max-latency and --max-size, before anything is trained."""

import statistics
import timeit
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktgraph.config.options import Settings
from ktgraph.data.dataset import Dataset
from ktgraph.graph.nodes import ALL
from ktgraph.models.backbones import Backbone, is_to_be_had
from ktgraph.models.networks import as_input, placed
from ktgraph.models.registry import find_model
from ktgraph.training.defaults import Setup, resolve
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError

SMALL_BACKBONE = "mobilenetv3_large_100.ra_in1k"
STUDENTS = ("resnet32", "tiny")
SHORTEST_FOR_RESNET = 1200  # seconds of budget on a CPU
TIMED_RUNS = 5
SPARE_TIME, SPARE_BYTES, INDEX_BYTES = 1.15, 1.01, 8000  # for the head, the remembered images and the names


def has_room(given: Any, data: Dataset) -> bool:
    return not given.keys() & {"max_latency", "max_size"} or bool(_fitted(resolve(given, data), data))


def with_student(given: Mapping[str, Any], data: Dataset, *, has_tried: bool = False) -> Any:
    """Where the limits leave no room for a backbone, or for the default network, the target is a smaller one."""
    if "model" in given or (not has_tried and has_room(given, data)):
        return given
    options: Any = given
    setup = resolve(options, data)
    is_short = setup.costs.device.is_host and given.get("budget", 0) < SHORTEST_FOR_RESNET
    for student in STUDENTS[is_short:]:
        if most_members(resolve(options | {"model": student}, data)):
            break
    if setup.backbones:
        say(f"No backbone is within the limits, so the model is {student}, and backbones only teach it.")
    return options | {"model": student}


def within_limits(setup: Setup, data: Dataset) -> Setup:
    """Backbones that the delivered model has no room for still teach it."""
    if fitted := _fitted(setup, data):
        return fitted
    seconds, size = _cost(setup, setup.backbones[:1])
    on = f" on {setup.backbones[0].spec.architecture}" if find_model(setup.settings.model).is_head else ""
    raise InputError(
        f"{setup.settings.model}{on} takes about {1000 * seconds:.3g} ms and {size / 1e6:.3g} MB, which is over "
        "--max-latency or --max-size. Raise the limit, or name a smaller --model, such as tiny."
    )


def most_members(setup: Setup) -> float:
    """How many targets a blend has room for. Heads cost next to nothing beside their backbones."""
    if not _is_limited(setup.settings) or find_model(setup.settings.model).is_head:
        return np.inf
    return int(_room(setup, ()))


def latency(run: Callable[[Tensor], Tensor], image: Tensor) -> float:
    """Seconds for one decoded image, in fp32."""
    with torch.no_grad():
        return statistics.median(
            timeit.repeat(lambda: run(as_input(image)).cpu(), repeat=TIMED_RUNS, number=1)
        )


def _is_limited(settings: Settings) -> bool:
    return bool(settings.max_latency or settings.max_size)


def _fitted(setup: Setup, data: Dataset) -> Setup | None:
    if not (_is_limited(setup.settings) and find_model(setup.settings.model).is_head):
        return setup if most_members(setup) else None
    for count in range(len(setup.backbones), 0, -1):
        if _room(setup, setup.backbones[:count]) >= 1:
            kept = "+".join(str(number + 1) for number in range(count))
            return setup.changed(target_backbones=ALL if count == len(setup.backbones) else kept)
    names = setup.settings.backbones
    if setup.may_change_backbones and SMALL_BACKBONE not in names and is_to_be_had(SMALL_BACKBONE):
        setup = setup.with_backbones([*names, SMALL_BACKBONE], data, target_backbones=str(len(names) + 1))
        return setup if _room(setup, setup.backbones[-1:]) >= 1 else None
    return None


def _room(setup: Setup, backbones: Sequence[Backbone]) -> float:
    """How many times the model fits within the limits."""
    (seconds, size), settings = _cost(setup, backbones), setup.settings
    return min((settings.max_latency or np.inf) / seconds, (settings.max_size or np.inf) / size)


def _cost(setup: Setup, backbones: Sequence[Backbone]) -> tuple[float, float]:
    """The seconds and bytes of the target, with these backbones if it is a head."""
    models, device, name = setup.models, setup.costs.device, setup.settings.model
    parts: Sequence[nn.Module] = backbones if find_model(name).is_head else [models.build(name).eval()]
    size = sum(value.nbytes for part in parts for value in part.state_dict().values())
    if find_model(name).is_head:  # a solved one's whitening is the most that any head holds
        classes = len(models.classes)
        size += sum(4 * each.width * (each.width + classes) for part in backbones for each in part.columns)
    image = device.put(np.zeros((1, *models.pixels.shape), np.uint8))
    seconds = sum(latency(placed(part, device.torch), image) for part in parts)
    return SPARE_TIME * seconds, SPARE_BYTES * size + INDEX_BYTES
