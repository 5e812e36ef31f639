"""A search's result, or an evaluation's, arranged for reading."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from ktgraph.store.results import RunFolder
from ktgraph.utils.errors import InputError

NAMED_CONFUSIONS = 3


class ClassRow(NamedTuple):
    name: str
    right: int
    total: int
    taken_for: list[tuple[str, int]] | None  # None where that was not kept
    others: int  # further classes that it was taken for


def class_rows(scored: Mapping[str, Any], classes: Sequence[str]) -> list[ClassRow]:
    """The weakest first. Before format 5, only a matrix says what was confused, and only for up to 100 classes."""
    confusions = scored.get("confusions")
    if confusions is None and scored.get("confusion"):
        confusions = {
            name: {other: n for other, n in zip(classes, row, strict=True) if n and other != name}
            for name, row in zip(classes, scored["confusion"], strict=True)
        }
    rows = []
    for name, (right, total) in scored["recall"].items():
        found = sorted((confusions or {}).get(name, {}).items(), key=lambda item: -item[1])
        named = None if confusions is None else found[:NAMED_CONFUSIONS]
        rows.append(ClassRow(name, right, total, named, len(found[NAMED_CONFUSIONS:])))
    return sorted(rows, key=lambda row: row.right / row.total if row.total else 2)


def own_score(recall: Mapping[str, Sequence[int]], metric: str) -> float:
    """Of the very model that the recalls are of."""
    right, totals = zip(*(each for each in recall.values() if each[1]), strict=True)
    if metric == "accuracy":
        return sum(right) / sum(totals)
    return sum(some / total for some, total in zip(right, totals, strict=True)) / len(totals)


def compared(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The winner, then the other finalists by score. The baselines are among them."""
    is_blend = len(result["best"].get("members", ())) > 1
    others = [e for e in result["finalists"] if is_blend or e["graph_key"] != result["best"]["graph_key"]]
    return [result["best"], *sorted(others, key=lambda entry: -entry["score"])]


class _Mistake(BaseModel):
    path: str
    truth: str
    label: str
    confidence: float


class _Source(BaseModel):
    origin: str | None
    options: dict[str, Any]


class _Evaluation(BaseModel):
    model: str
    data: _Source
    images: int
    accuracy: float
    balanced_accuracy: float
    interval: tuple[float, float]
    classes: list[str]
    recall: dict[str, tuple[int, int]]
    confusions: dict[str, dict[str, int]]
    mistakes: list[_Mistake]
    unknown_images: list[str]
    notes: list[str]


def evaluation_of(run: RunFolder, given: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    """What `evaluate` gave, or a file of its JSON."""
    try:
        content = given if isinstance(given, Mapping) else json.loads(Path(given).read_bytes())
        found = _Evaluation.model_validate(content).model_dump()
    except OSError as error:
        raise InputError(f"--evaluation: {given} cannot be read: {error.strerror}.") from None
    except (ValueError, ValidationError):
        raise InputError("--evaluation: this is not what `ktgraph evaluate --json` prints.") from None
    if found["model"] != run.identity:
        raise InputError(
            f"--evaluation: it is of another model than the one in {run.folder}. Evaluate that one."
        )
    return found
