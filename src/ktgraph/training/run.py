"""A run's folder. It holds all that prediction needs, so it can be moved."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ktgraph.errors import InputError
from ktgraph.folders import manifest_path, read_manifest
from ktgraph.graph import Graph
from ktgraph.graph_file import parse
from ktgraph.winners import BEST
from ktgraph.yaml_file import read_yaml

if TYPE_CHECKING:
    from ktgraph.training.classifier import Classifier

GRAPH, WEIGHTS, SPLITS, HISTORY, SEEN = (
    "graph.yaml",
    "model.safetensors",
    "splits.json",
    "history.json",
    "seen.json",
)


class Run:
    """A finished run. A study's folder stands for its winner."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if manifest_path(self.folder, "study").exists():
            if not (self.folder / BEST).is_dir():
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

        return Classifier.restore(
            self.manifest["classifier"], len(self.classes), load_tensors(self.folder / WEIGHTS)
        )


class HasFolder(Protocol):
    folder: Path


RunLike = HasFolder | str | Path  # a run or a study


def open_run(run: RunLike) -> Run:
    return run if isinstance(run, Run) else Run(run if isinstance(run, str | Path) else run.folder)
