"""The one life cycle of a run, a study and a comparison: open, load, prepare, and begin.

Earlier work is locked when it is opened. New work is locked when it begins, so that bad input leaves no folder behind.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch

from ktgraph import __version__
from ktgraph.config import plugins
from ktgraph.config.options import DataOptions, only, refuse_conflicts
from ktgraph.data.dataset import Dataset, load_data
from ktgraph.data.splits import Splits
from ktgraph.devices.kinds import choose_device
from ktgraph.engine.trial import trial_steps
from ktgraph.graph.nodes import RUN_PREFIX
from ktgraph.store.folders import WEIGHTS, locked
from ktgraph.store.manifests import DataRecord, Manifest
from ktgraph.store.results import RunFolder
from ktgraph.training.defaults import Setup
from ktgraph.training.preparing import announce, harmless, split
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import file_digest

REMEMBERED = (
    "device",
    "backbone",
    "aux_models",
    "keep_splits",
    "image_size",
    "precision",
)  # as the user said them


@dataclass(frozen=True)
class Prepared[M: Manifest]:
    setup: Setup
    splits: Splits
    manifest: M


class Work[M: Manifest](ExitStack):
    """A context manager, which holds the folder's lock and whatever else is entered into it."""

    def __init__(self, out: str | Path, kind: type[M], given: Mapping[str, Any]) -> None:
        super().__init__()
        self.folder, self.kind, self.given = Path(out), kind, given
        self.earlier: M | None = None

    def __enter__(self) -> Self:
        folder = self.folder
        if self.kind.path(folder).exists():
            self.earlier = self.kind.read(folder)
            if not self.earlier.is_final:
                self.enter_context(locked(folder))
                self.earlier = self.kind.read(folder)  # as its last writer left it
        elif folder.is_file() or (folder.is_dir() and any(path.name[0] != "." for path in folder.iterdir())):
            raise InputError(
                f"--out: {folder} exists and is not a {self.kind.kind}. Name a new or empty folder."
            )
        return self

    def load(self, source: Any) -> Dataset:
        """Earlier work supplies whatever is left unsaid, the data's location included."""
        options = only(DataOptions, self.given)
        if self.earlier:
            stored = dict.fromkeys(DataOptions.__annotations__) | self.earlier.data.options
            refuse_conflicts(self.folder, {k: v for k, v in options.items() if k != "unlabelled"}, stored)
            source = self.earlier.data.origin if source is None else source
            if isinstance(source, Dataset):
                stored = {
                    name: stored[name]
                    for name in ("literal", "copies")
                    if stored[name] != source.options[name]
                }
            options = stored | options
        if source is None:
            why = "was made from data in memory" if self.earlier else "holds no work to resume"
            raise InputError(f"--data is needed: {self.folder} {why}.")
        return dataset_of(source, options)

    def resume(self, data: Dataset) -> Setup:
        """The earlier setup, with what may change."""
        assert self.earlier
        given, said, stored = self.given, self.earlier.given, self.earlier.settings
        kept = [name for name in given.get("augment", ()) if name in stored.augmentations]
        implied = {"augment": kept, "flip": "flip" in stored.augmentations}
        refuse_conflicts(self.folder, given, asdict(stored) | said | implied)
        setup = Setup.of(stored, data).changed(
            device=choose_device(given.get("device", said.get("device")), trial_steps),
            checkpoint_every=given.get("checkpoint_every", stored.checkpoint_every),
        )
        setup.models.profiles(RUN_PREFIX + folder for folder in self.earlier.teachers)
        return setup

    def prepare(
        self, data: Dataset, setup: Setup, parts: Collection[str] | None, **fields: Any
    ) -> Prepared[M]:
        """Print the plan and read the images. `fields` are those that this kind of manifest adds.

        The work depends on these `parts` and on its teachers. With None, it keeps track of both itself.
        """
        announce(setup, data)
        if self.earlier:
            return self._prepare_again(self.earlier.changed(**fields), data, setup)
        splits = split(data, setup, self.given.get("keep_splits"))
        setup = setup.changed(augmentations=harmless(setup.settings.augmentations, splits, self.given))
        teachers = [] if parts is None else list(setup.models.teachers)
        record = {
            "origin": data.origin,
            "options": data.options,
            "fingerprint": splits.key,
            "summary": splits.summary(),
        }
        manifest = self.kind(
            classes=list(splits.classes),
            data=DataRecord.model_validate(record),
            settings=setup.settings,
            given={name: self.given[name] for name in REMEMBERED if name in self.given},
            teachers=teachers,
            dependencies=_dependencies(setup, parts or (), teachers),
            versions={"ktgraph": __version__} | {name: version(name) for name in ("torch", "numpy", "timm")},
            threads=torch.get_num_threads(),
            **fields,
        )
        return Prepared(setup, splits, manifest)

    def begin(self, manifest: M) -> None:
        if not self.earlier:
            self.enter_context(locked(self.folder))
            if self.kind.path(self.folder).exists():
                raise InputError(f"another ktgraph has just started in {self.folder}. Name a new --out.")
        manifest.write(self.folder)

    def _prepare_again(self, earlier: M, data: Dataset, setup: Setup) -> Prepared[M]:
        """It refuses data or code that has changed."""
        folder, before = self.folder, earlier.data.summary
        splits = split(data, setup, folder if "keep_splits" in earlier.given else None)
        if splits.key != earlier.data.fingerprint:
            changes = [
                f"{part} {before[part]:,} → {n:,}" for part, n in splits.sizes.items() if n != before[part]
            ]
            raise InputError(
                f"--data is not what {folder} was started on ({', '.join(changes) or 'other images or labels'}). "
                f"Name a new --out; with --keep-splits {folder}, the old images keep their splits."
            )
        now = _dependencies(setup, None, earlier.teachers)
        for name, then in earlier.dependencies.items():
            if name not in now and not name.endswith(" uses"):
                raise InputError(f"{folder} uses the {name}, which needs its --plugin again.")
            if now.get(name) != then:
                raise InputError(
                    f"the {name} has changed since {folder} was started. Restore it, or name a new --out."
                )
        manifest = earlier.changed(
            data=earlier.data.changed(origin=data.origin, options=data.options)
            if data.origin
            else earlier.data,
            settings=setup.settings,
            given=earlier.given | {name: self.given[name] for name in self.given.keys() & {"device"}},
            # Work of an earlier format learns here what its parts use.
            dependencies={k: v for k, v in now.items() if any(name in k for name in earlier.dependencies)},
        )
        return Prepared(setup, splits, manifest)


def dataset_of(source: Any, options: Mapping[str, Any]) -> Dataset:
    if isinstance(source, Dataset):
        return source.with_options(**options) if options else source
    return load_data(source, **options)


def _dependencies(setup: Setup, parts: Collection[str] | None, teachers: Sequence[str]) -> dict[str, str]:
    found = plugins.source_hashes(parts)
    found |= {f"teacher {folder}": file_digest(RunFolder(folder).folder / WEIGHTS) for folder in teachers}
    return found | (
        {"backbone": ",".join(each.spec.key for each in setup.backbones)} if setup.backbones else {}
    )
