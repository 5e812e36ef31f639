"""A comparison's folder, for reading. It does not load torch."""

from pathlib import Path
from typing import Any

from ktgraph.errors import InputError
from ktgraph.folders import read_manifest


class Comparison:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder, "comparison")
        if self.manifest["result"] is None:
            raise InputError(f"{folder} has no table yet. Finish it: ktgraph compare --out {folder}")
        self.result: dict[str, Any] = self.manifest["result"]

    def __repr__(self) -> str:
        return f"Comparison({str(self.folder)!r})"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One for each method and label count."""
        return self.result["rows"]
