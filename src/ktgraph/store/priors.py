"""A prior: how some graphs scored on many tasks. A study of many tasks writes one, and ktgraph ships two."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from ktgraph.store.manifests import Record
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import write_text

PRIOR = "prior.json"
MOST_BYTES = 20_000_000


class PriorTask(Record, frozen=True):
    name: str
    labels_per_class: float = Field(gt=0, allow_inf_nan=False)


class PriorGraph(Record, frozen=True, allow_inf_nan=False):
    method: str | None  # for a known method
    graph: dict[str, Any]
    merits: list[float]  # by task


class Prior(Record, frozen=True):
    is_solved: bool  # its targets are
    tasks: list[PriorTask] = Field(min_length=1)
    graphs: list[PriorGraph] = Field(min_length=1, max_length=500)
    rivals: int = 0  # the graphs that these were chosen from
    classes: tuple[str, ...] = ()  # a hash of each data set's, by which a later search may know it

    @model_validator(mode="after")
    def _has_a_merit_for_each_task(self) -> Self:
        if any(len(each.merits) != len(self.tasks) for each in self.graphs):
            raise ValueError
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """From its file, or from the study that wrote it."""
        path = path / PRIOR if path.is_dir() else path
        if not path.is_file() or path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is not a prior. A finished search with --tasks writes one.")
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except ValueError:
            raise InputError(f"{path} is damaged, or was not written by ktgraph.") from None

    @classmethod
    def shipped(cls, name: str) -> Self:
        """Its graphs were chosen by their mean over unlike data sets, so they owe little to any one."""
        prior = cls.model_validate_json(
            files("ktgraph.store").joinpath("shipped", f"{name}.json").read_bytes()
        )
        return prior.changed(rivals=0)

    def write(self, path: Path) -> None:
        """With a line for each graph."""
        content = self.model_dump()
        graphs = ",\n".join(json.dumps(each, separators=(",", ":")) for each in content.pop("graphs"))
        write_text(path, f'{json.dumps(content, separators=(",", ":"))[:-1]},"graphs":[\n{graphs}\n]}}\n')
