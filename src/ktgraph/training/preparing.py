"""From data and options to a trainer, for new work and for work that resumes."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ktgraph import __version__, plugins
from ktgraph.augmentations import asked_for
from ktgraph.console import say
from ktgraph.data import Dataset, Splits, load_data
from ktgraph.errors import InputError
from ktgraph.folders import SPLITS, WEIGHTS
from ktgraph.settings import DATA_OPTIONS, NO_BACKBONE, Settings, duration, refuse_conflicts
from ktgraph.storage import cache_entries, digest, file_digest, write_text
from ktgraph.training.clock import Clock
from ktgraph.training.defaults import open_workshop
from ktgraph.training.features import FeatureCache
from ktgraph.training.finished import refuse_leaks
from ktgraph.training.hardware import choose_device
from ktgraph.training.invariance import harmful_augmentations
from ktgraph.training.pool import pool_size, preparing_seconds
from ktgraph.training.trainer import Trainer
from ktgraph.training.workshop import Workshop


def open_data(
    source: Any, given: Mapping[str, Any], earlier: Mapping[str, Any] | None, folder: Path
) -> Dataset:
    """The data with its options. Earlier work supplies whatever is left unsaid, its location included."""
    options = {name: given[name] for name in DATA_OPTIONS if name in given}
    if earlier:
        stored = earlier["data"]["options"]
        asked = {name: value for name, value in options.items() if name != "unlabelled"}
        refuse_conflicts(folder, asked, dict.fromkeys(DATA_OPTIONS) | stored)
        source = earlier["data"]["origin"] if source is None else source
        if not isinstance(source, Dataset):
            options = {**stored, **options}
        else:
            options |= {
                name: stored[name] for name in ("literal", "copies") if stored[name] != source.options[name]
            }
    if source is None:
        why = f"{folder} was made from data in memory" if earlier else f"{folder} holds no work to resume"
        raise InputError(f"--data is needed: {why}.")
    if isinstance(source, Dataset):
        return source.with_options(**options) if options else source
    return load_data(source, **options)


def resume_workshop(
    given: Mapping[str, Any], earlier: Mapping[str, Any], data: Dataset, folder: Path
) -> Workshop:
    stored = Settings.from_dict(earlier["settings"])
    augment = [name for name in given.get("augment", ()) if name in stored.augmentations]
    refuse_conflicts(folder, given, stored.to_dict() | earlier["given"] | {"augment": augment})
    settings = replace(
        stored,
        methods=tuple(earlier.get("known_methods", {}).values()),  # a study keeps those that it began with
        device=choose_device(given.get("device", earlier["given"].get("device"))),
        checkpoint_every=given.get("checkpoint_every", stored.checkpoint_every),
    )
    return open_workshop(settings, data, earlier["teachers"])


def split(data: Dataset, workshop: Workshop, splits_of: str | Path | None) -> Splits:
    """`splits_of` is a run or study whose images keep their places."""
    settings, previous = workshop.settings, None
    if splits_of:
        if not Path(splits_of, SPLITS).is_file():
            raise InputError(f"--keep-splits: {splits_of} is not a run or a study: it has no {SPLITS}.")
        previous = json.loads(Path(splits_of, SPLITS).read_bytes())
    splits = data.split(
        settings.decoded_size,
        preparation=settings.preparation,
        max_unlabelled=settings.pool_size,
        cross_validate=settings.cross_validate,
        previous=previous,
    )
    for run in workshop.finished.values():
        refuse_leaks(run, splits, by_pixels=data.options["copies"] == "pixels")
    return splits


def first_split(data: Dataset, workshop: Workshop, given: Mapping[str, Any]) -> Splits:
    """The splits of new work. Its labelled images settle the augmentations."""
    splits = split(data, workshop, given.get("keep_splits"))
    names = harmless(workshop.settings.augmentations, splits, given)
    workshop.settings = replace(workshop.settings, augmentations=names, flip="flip" in names)
    return splits


def harmless(names: Sequence[str], splits: Splits, given: Mapping[str, Any]) -> tuple[str, ...]:
    """The augmentations that keep the classes apart, and those that the user asked for."""
    harmful = harmful_augmentations(splits, set(names) - asked_for(given))
    for name, (one, other) in harmful.items():
        say(
            f"The augmentation {name} is off, as it makes {one!r} and {other!r} alike. To keep it: --augment {name}"
        )
    return tuple(name for name in names if name not in harmful)


def split_again(data: Dataset, workshop: Workshop, earlier: Mapping[str, Any], folder: Path) -> Splits:
    """The splits of earlier work, refusing data or code that has changed since."""
    kept = earlier["given"].get("keep_splits") and folder
    splits = split(data, workshop, kept)
    dependencies = _dependencies(workshop)
    now, before = splits.summary(), earlier["data"]["summary"]
    if fingerprint(splits) != earlier["data"]["fingerprint"]:
        parts = ("labelled", "unlabelled", "val", "test")
        changes = [f"{part} {before[part]:,} → {now[part]:,}" for part in parts if before[part] != now[part]]
        raise InputError(
            f"--data is not what {folder} was started on ({', '.join(changes) or 'other images or labels'}). "
            f"Name a new --out; with --keep-splits {folder}, the old images keep their splits."
        )
    for name, before_hash in earlier["dependencies"].items():
        if (now_hash := dependencies.get(name)) is None and not name.endswith(" uses"):
            raise InputError(f"{folder} uses the {name}, which needs its --plugin again.")
        if now_hash != before_hash:
            raise InputError(
                f"the {name} has changed since {folder} was started. Restore it, or name a new --out."
            )
    return splits


def fingerprint(splits: Splits) -> str:
    parts = [splits.labelled, splits.unlabelled, splits.test, *(fold.val for fold in splits.folds)]
    return digest([splits.fingerprint(rows) for rows in parts])


def _dependencies(workshop: Workshop, used: Collection[str] | None = None) -> dict[str, str]:
    """The code and weights from outside that scores depend on, by content."""
    found = plugins.source_hashes(used)
    found |= {f"teacher {name}": file_digest(run.folder / WEIGHTS) for name, run in workshop.finished.items()}
    return found | ({"backbone": workshop.backbone.spec.key} if workshop.backbone else {})


def manifest(
    workshop: Workshop, data: Dataset, splits: Splits, given: Mapping[str, Any], used: Collection[str]
) -> dict[str, Any]:
    """What a run and a study both store about how they were made. `used` names their models, gates and losses."""
    return {
        "classes": list(splits.classes),
        "data": {
            "origin": data.origin,
            "options": data.options,
            "fingerprint": fingerprint(splits),
            "summary": splits.summary(),
        },
        "settings": workshop.settings.to_dict(),
        "given": {
            name: given[name] for name in ("device", "backbone", "aux_models", "keep_splits") if name in given
        },
        "teachers": list(workshop.finished),
        "dependencies": _dependencies(workshop, used),
        "versions": {"ktgraph": __version__} | {name: version(name) for name in ("torch", "numpy", "timm")},
        "threads": torch.get_num_threads(),
    }


def with_new_places(earlier: Mapping[str, Any], data: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier manifest, with the data's location and the device as they are now."""
    moved = {"origin": data.origin, "options": data.options} if data.origin else {}
    device = {"device": given["device"]} if "device" in given else {}
    # Work of an earlier format learns here what its parts use.
    reached = {
        k: v for k, v in plugins.source_hashes().items() if any(name in k for name in earlier["dependencies"])
    }
    dependencies = reached | earlier["dependencies"]
    return {
        **earlier,
        "data": earlier["data"] | moved,
        "given": earlier["given"] | device,
        "dependencies": dependencies,
    }


def save_splits(folder: Path, splits: Splits) -> None:
    write_text(folder / SPLITS, json.dumps(splits.assignment()))


def announce(workshop: Workshop, data: Dataset) -> None:
    """Print the plan, before any slow work."""
    settings, counts = workshop.settings, data.counts
    unlabelled = f"{counts['unlabelled']:,}"
    if pool_size(workshop, data) < counts["unlabelled"]:
        unlabelled = f"{settings.pool_size:,} of {unlabelled}"
    height, width = settings.decoded_size
    labels = f"{counts['labelled']:,} labelled, {counts['val']:,} validation"
    if settings.cross_validate and data.possible_folds > 1:
        labels = f"{counts['labelled'] + counts['val']:,} labelled in {data.possible_folds} folds"
    say(
        f"Data      {len(data.classes):,} classes at {height}×{width}: {labels}, "
        f"{unlabelled} unlabelled, {counts['test']:,} test"
    )
    if settings.backbone != NO_BACKBONE:
        say(
            f"Backbone  {settings.backbone} (pretrained) at {settings.image_size} px, {settings.draws} views of each "
            f"training image: about {duration(preparing_seconds(workshop, data))} unless cached"
        )
    say(
        f"Training  {settings.model}, {settings.steps:,} steps, batch {settings.batch_size}, "
        f"pool ratio {settings.pool_ratio}, lr {settings.lr:g}, weight decay {settings.weight_decay:g}, "
        f"{settings.metric}, seed {settings.seed}, {settings.precision} on {settings.device}"
        + ", scored through an EMA"
        * settings.ema
    )


def uncached_seconds(workshop: Workshop, data: Dataset) -> float:
    """What preparing really takes. Only the images can say what is cached, so they are read if anything is."""
    if not cache_entries("features" if workshop.backbone else "images"):
        return preparing_seconds(workshop, data)
    began, splits = time.monotonic(), split(data, workshop, None)
    if not workshop.backbone:
        return time.monotonic() - began
    missing = FeatureCache(workshop.backbone, splits, workshop.settings).missing
    return time.monotonic() - began + workshop.feature_seconds(missing)


def open_trainer(workshop: Workshop, splits: Splits, clock: Clock) -> Trainer:
    if not workshop.backbone:
        return Trainer(workshop, splits)
    return Trainer(
        workshop, splits, FeatureCache(workshop.backbone, splits, workshop.settings).fill(clock.tick)
    )
