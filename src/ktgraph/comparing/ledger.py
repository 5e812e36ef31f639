"""The only writer of a comparison's manifest, which holds every score that it has measured."""

import time
from pathlib import Path
from typing import Any

from ktgraph import plugins
from ktgraph.canonical import key_of_canonical
from ktgraph.data import Splits
from ktgraph.errors import InputError
from ktgraph.folders import WEIGHTS, write_manifest
from ktgraph.graph import Graph
from ktgraph.storage import digest, file_digest
from ktgraph.training.preparing import fingerprint

CHECKPOINTS = "checkpoints"


def count_name(labels: int | None) -> str:
    return f"{labels or 'own'}-labels"


def identity(form: Graph) -> str:
    """Names what a graph trains, with the user's code and teachers by content, so an edit gives a new name."""
    teachers = [file_digest(Path(node.checkpoint, WEIGHTS)) for node in form.nodes if node.checkpoint]
    return digest(key_of_canonical(form), plugins.source_hashes(form.parts), teachers)


class Ledger:
    """A split is a label count and a `shift`, which is what is added to both seeds."""

    def __init__(self, folder: Path, manifest: dict[str, Any], started: float) -> None:
        self.folder, self.manifest = folder, manifest
        self._origin = started - manifest["seconds"]

    def save(self, **changes: Any) -> None:
        self.manifest |= changes
        write_manifest(self.folder, "comparison", self.manifest)

    def count_time(self) -> None:
        self.manifest["seconds"] = time.monotonic() - self._origin

    def split(self, labels: int | None, shift: int) -> dict[str, Any] | None:
        return self.manifest["splits"].get(self._name(labels, shift))

    def enter(self, labels: int | None, shift: int, splits: Splits) -> None:
        """Note a split before its first training, and refuse it if it is no longer the same."""
        sizes = {part: len(getattr(splits, part)) for part in ("labelled", "unlabelled", "val", "test")}
        new = {"fingerprint": fingerprint(splits), **sizes, "trainings": {}}
        stored = self.manifest["splits"].setdefault(self._name(labels, shift), new)
        if stored["fingerprint"] != new["fingerprint"]:
            raise InputError(
                f"--data is not what {self.folder} was started on (other images or labels). Name a new --out."
            )
        self.save()

    def training(self, labels: int | None, shift: int, graph: str) -> dict[str, Any] | None:
        """`graph` is an `identity`."""
        split = self.split(labels, shift)
        return split and split["trainings"].get(graph)

    def is_due(self, labels: int | None, shift: int, graph: str) -> bool:
        """A failure may have been the machine's, so it is tried again. A divergence would only repeat."""
        training = self.training(labels, shift, graph)
        return training is None or training["state"] == "failed"

    def record(self, labels: int | None, shift: int, trainings: dict[str, dict[str, Any]]) -> None:
        """Checkpoints go only once the scores are safe. A failed training keeps its own, to try again from."""
        self.manifest["splits"][self._name(labels, shift)]["trainings"] |= trainings
        self.count_time()
        self.save()
        for graph, training in trainings.items():
            if training["state"] != "failed":
                self.checkpoint(labels, shift, graph).unlink(missing_ok=True)

    def checkpoint(self, labels: int | None, shift: int, graph: str) -> Path:
        return self.folder / CHECKPOINTS / f"{self._name(labels, shift)}-{graph}.safetensors"

    @staticmethod
    def _name(labels: int | None, shift: int) -> str:
        return f"{count_name(labels)}-seed-{shift}"
