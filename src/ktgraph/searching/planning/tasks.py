"""A study of many tasks: the file that lists their data, and the trainers that score a graph on all of them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ktgraph.config import checks
from ktgraph.config.options import DataOptions, RecipeOptions, SearchOptions, checked, only
from ktgraph.data.dataset import Dataset, load_data
from ktgraph.data.readers import origin_of
from ktgraph.data.splits import Splits
from ktgraph.engine.clock import Clock
from ktgraph.engine.trainer import Trainer
from ktgraph.store.manifests import TaskRecord
from ktgraph.training.defaults import Setup, resolve
from ktgraph.training.preparing import harmless, open_trainer, split
from ktgraph.training.sizing import fit_pool
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError, at, in_range
from ktgraph.utils.text import plural
from ktgraph.utils.yaml_file import EMPTY, mapping, read_yaml, text

MOST_TASKS = 1000
OWN_KEYS = ("data", "name", "label_sets")
SWITCHES = {"true": True, "yes": True, "false": False, "no": False}
# What every task takes from the first, so that a graph means the same in all.
SHARED = ("model", "backbone", "aux_models", "steps", "draws", "layers", "methods", "cross_validate")


def read_tasks(tasks: Any) -> list[TaskRecord]:
    """From a file, whose paths are relative to its folder, or from a list of what its entries would be."""
    is_file = isinstance(tasks, str | Path)
    with at(tasks if is_file else "--tasks"):
        entries = read_yaml(Path(tasks)) if is_file else tasks
        if not (isinstance(entries, list | tuple) and entries):
            raise InputError(
                "give a list with an entry for each data set, as in `- {data: photos, labels: [20, 50]}`."
            )
        found = []
        for number, entry in enumerate(entries, 1):
            with at(f"entry {number}"):
                found.append(_entry(entry, Path(tasks).parent if is_file else Path()))
        in_range(
            "the number of tasks",
            sum(each.label_sets * max(1, len(each.labels)) for each in found),
            1,
            MOST_TASKS,
        )
        return found


def with_first_task(given: SearchOptions, data: Any, first: TaskRecord) -> Any:
    """The first entry is the study's own data, for which it delivers a model."""
    if clashes := [*["data"] * (data is not None), *only(DataOptions, given)]:
        raise InputError(
            f"{checks.flag(clashes[0])} cannot go with --tasks. Give it in the file, for each data set."
        )
    return {**given, **_options(first)}


def planned_tasks(
    asked: Sequence[TaskRecord], first: Setup, data: Dataset, given: SearchOptions
) -> list[TaskRecord]:
    """Each with its settings, and with the fingerprint of its images."""
    with at(asked[0].name):
        _checked(asked[0], split(data, first))
    planned = [asked[0].changed(**_about(data))]
    shared = {name: getattr(first.settings, name) for name in SHARED}
    recipe: Any = only(RecipeOptions, {**given, **shared})
    for task in asked[1:]:
        with at(task.name):
            dataset = load_data(task.origin, **_options(task))
            setup = fit_pool(resolve(recipe, dataset), dataset, recipe).changed(**shared)
            splits = _checked(task, split(dataset, setup))
        settings = setup.changed(augmentations=harmless(setup.settings.augmentations, splits, given)).settings
        planned.append(task.changed(**_about(dataset), fingerprint=splits.key, settings=settings))
    return planned


def refuse_other_tasks(folder: Path, stored: Sequence[TaskRecord], asked: Sequence[TaskRecord]) -> None:
    def said(task: TaskRecord, then: TaskRecord) -> Any:
        options = {"copies": then.options.get("copies")} | task.options  # as any option that is left unsaid
        return task.changed(options=options).model_dump(
            mode="json", include={"name", "options", "labels", "label_sets"}
        )

    if len(stored) != len(asked) or any(
        said(then, then) != said(now, then) for then, now in zip(stored, asked, strict=True)
    ):
        raise InputError(
            f"{folder} was started with other --tasks. Repeat the earlier ones, or name a new --out."
        )


def open_tasks(tasks: Sequence[TaskRecord], setup: Setup, splits: Splits, clock: Clock) -> Trainer:
    """The study's own trainer, with those of any other tasks beside it."""
    if not tasks:
        return open_trainer(setup, splits, clock)
    say(f"Tasks     {sum(len(task.label_draws) for task in tasks):,}, on {plural(len(tasks), 'data set')}")
    return open_trainer(
        setup, splits, clock, tasks[0].label_draws[1:], list(_others(tasks[1:], setup, clock))
    )


def _others(tasks: Sequence[TaskRecord], first: Setup, clock: Clock) -> Iterator[Trainer]:
    loaded = dict(zip(first.settings.backbones, first.backbones, strict=True))
    for task in tasks:
        assert task.settings
        with at(task.name):
            dataset = load_data(task.origin, **_options(task))
            setup = Setup.of(task.settings, dataset, loaded).changed(device=first.settings.device)
            if (splits := split(dataset, setup)).key != task.fingerprint:
                raise InputError(f"{task.origin} is not what the study was started on. Name a new --out.")
        yield open_trainer(setup, splits, clock, task.label_draws[1:])


def _checked(task: TaskRecord, splits: Splits) -> Splits:
    if not len(splits.validated):
        raise InputError("it has no validation images, as each class has only one label or one group.")
    if len(task.label_draws) > 1 and splits.hidden is None:
        raise InputError(f"{task.labels[0]:,} labels leave none hidden to validate on. Ask for fewer.")
    in_range("labels", min(task.labels, default=len(splits.classes)), len(splits.classes))
    return splits


def _about(data: Dataset) -> dict[str, Any]:
    return {"classes": list(data.classes), "own_labels": data.own_labels}


def _options(task: TaskRecord) -> dict[str, Any]:
    return task.options | ({"labels": task.labels[0]} if task.labels else {})


def _entry(entry: Any, folder: Path) -> TaskRecord:
    content = mapping(
        "it", dict(entry) if isinstance(entry, Mapping) else entry, (*OWN_KEYS, *DataOptions.__annotations__)
    )
    given = {key: _typed(key, value) for key, value in content.items() if value not in EMPTY}
    if not isinstance(source := given.pop("data", None), str | Path):
        raise InputError("`data` must be a path, hf:OWNER/NAME or digits.")
    for key, path in (("data", source), ("unlabelled", given.get("unlabelled"))):
        if path and (beside := folder / Path(path).expanduser()).exists():
            given[key] = str(beside.resolve())
    origin = str(origin_of(given.pop("data", source)))
    name, sets = text("name", given.pop("name", Path(origin).stem)), given.pop("label_sets", 1)
    labels = (
        sorted(set(checks.counts("labels", given.pop("labels"))), reverse=True) if "labels" in given else []
    )
    if in_range("label_sets", sets, 1, MOST_TASKS, whole=True) > 1 and not labels:
        raise InputError("label_sets draws the labels again, so it needs `labels`.")
    return TaskRecord(
        name=name, origin=origin, options={**checked(DataOptions, given)}, labels=labels, label_sets=sets
    )


def _typed(key: str, value: Any) -> Any:
    """Every value in a file is text."""
    kind = int if key == "label_sets" else getattr(DataOptions.__annotations__.get(key), "__origin__", str)
    if isinstance(value, str) and kind is bool:
        return SWITCHES.get(value.lower(), value)
    return int(value) if isinstance(value, str) and kind is int and value.isdecimal() else value
