"""What one `ktgraph ui` holds: a study, or a folder that is being labelled and the latest study made from it."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ktgraph.config.checks import seconds
from ktgraph.store.manifests import RunManifest, StudyManifest
from ktgraph.store.results import StudyFolder
from ktgraph.utils.errors import InputError
from ktgraph.web.desk import Desk
from ktgraph.web.launcher import Launcher
from ktgraph.web.views import Views


class Site:
    def __init__(self, folder: Path, plugins: Sequence[str | Path] = (), backbone: str | None = None) -> None:
        self.launcher, self.desk, self._backbone = Launcher(plugins), None, backbone
        self._views: Views | None = None
        self.study_folder: Path | None = None
        if StudyManifest.path(folder).exists():
            self.study_folder, self._views = folder, Views(StudyFolder(folder), live=True)
        elif folder.is_dir() and not RunManifest.path(folder).exists():
            self.desk = Desk(folder, backbone)
        else:
            raise InputError(f"{folder} is neither a study nor a folder of images.")

    @property
    def views(self) -> Views:
        if not self.has_study:
            raise InputError("there is no study yet. Label some images, and start the search.")
        assert self._views
        return self._views

    @property
    def has_study(self) -> bool:
        """A search takes a while to write its first records."""
        if self.study_folder and not self._views:
            with suppress(InputError):
                self._views = Views(StudyFolder(self.study_folder), live=True)
        return self._views is not None

    def search_labels(self, budget: str) -> None:
        """In a new study in the working folder, as a study keeps the labels that it began with."""
        assert self.desk
        seconds("--budget", budget)
        names = (f"{self.desk.folder.name}-study{f'-{n}' * (n > 1)}" for n in itertools.count(1))
        folder = next(path for name in names if not (path := Path(name).absolute()).exists())
        self.launcher.start(folder, data=self.desk.folder, budget=budget, backbone=self._backbone)
        self.desk.pause()  # the search needs the processor, and computes whatever features are missing
        self.study_folder, self._views = folder, None

    def close(self) -> None:
        self.launcher.close()
        if self.desk:
            self.desk.close()
