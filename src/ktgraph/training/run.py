"""A run's folder. It holds all that prediction needs, so it can be moved."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ktgraph.console import say
from ktgraph.data.copies import WIDTH, Signatures, has_copy_among
from ktgraph.data.hashing import Hashes
from ktgraph.errors import InputError
from ktgraph.folders import GRAPH, HISTORY, SEEN, SIGNATURES, WEIGHTS, manifest_path, read_manifest
from ktgraph.graph import Graph
from ktgraph.graph_file import parse
from ktgraph.plugins import source_hashes
from ktgraph.preparation import Preparation
from ktgraph.winners import BEST, has_winner
from ktgraph.yaml_file import read_yaml

if TYPE_CHECKING:
    from ktgraph.training.classifier import Classifier


class Run:
    """A finished run. A study's folder stands for its winner."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if manifest_path(self.folder, "study").exists():
            if not has_winner(self.folder):
                raise InputError(f"{folder} has no winner yet. Finish it: ktgraph search --out {folder}")
            self.folder /= BEST
        self.manifest = read_manifest(self.folder, "run")
        if self.manifest["result"] is None:
            raise InputError(f"{folder} is not finished. Run its command again to resume it.")
        self.result: dict[str, Any] = self.manifest["result"]
        self.classes: list[str] = self.manifest["classes"]

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def graph(self) -> Graph:
        return parse(read_yaml(self.folder / GRAPH), self.folder)

    @property
    def history(self) -> dict[str, Any]:
        """Each edge's loss and pass rate over time, and the learning curve."""
        return json.loads((self.folder / HISTORY).read_bytes())

    @property
    def seen(self) -> list[int]:
        """The digests of the images whose labels the run saw, itself or through a teacher."""
        return [int(text, 16) for text in json.loads((self.folder / SEEN).read_bytes())]

    @property
    def seen_signatures(self) -> Signatures:
        """Of the same images, so that copies of them can be found. Runs before format 3 have none."""
        path = self.folder / SIGNATURES
        if self.manifest["format"] < 3 and not path.exists():
            return np.empty((0, WIDTH), np.uint8)
        from ktgraph.training.checkpoints import load_tensors

        return load_tensors(path)["signatures"].numpy()

    def has_seen(self, digests: Hashes, signatures: Signatures, *, by_pixels: bool) -> NDArray[np.bool_]:
        """Which of these images, or copies of them, had their labels seen."""
        same = np.isin(digests, np.array(self.seen, np.uint64))
        return same | has_copy_among(signatures, self.seen_signatures) if by_pixels else same

    @property
    def preparation(self) -> Preparation:
        return Preparation.from_dict(self.manifest["settings"]["preparation"])

    @property
    def decoded_size(self) -> tuple[int, int]:
        height, width = self.manifest["settings"]["decoded_size"]
        return height, width

    @property
    def channels(self) -> int:
        return self.manifest["classifier"]["channels"]

    def predict(self, images: Any, *, device: str | None = None) -> list[dict[str, Any]]:
        """The same as `ktgraph.predict`."""
        from ktgraph.using.predict import predict

        return predict(self, images, device=device)

    @cached_property
    def classifier(self) -> Classifier:
        """The model in fp32 on the CPU."""
        from ktgraph.training.checkpoints import load_tensors
        from ktgraph.training.classifier import Classifier

        model, then = self.manifest["classifier"]["model"], self.manifest["dependencies"]
        if any(then.get(name, now) != now for name, now in source_hashes([model], "model").items()):
            say(
                f"The code of the model {model!r} has been edited since {self.folder} was trained. If the edit "
                "changes what the model computes, its answers are not those that were scored."
            )
        return Classifier.restore(
            self.manifest["classifier"], len(self.classes), load_tensors(self.folder / WEIGHTS)
        )


class HasFolder(Protocol):
    folder: Path


RunLike = HasFolder | str | Path  # a run or a study


def open_run(run: RunLike) -> Run:
    return run if isinstance(run, Run) else Run(run if isinstance(run, str | Path) else run.folder)
