"""A study as files to pass on: one HTML page, or each plot as SVG."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ktgraph.store.results import StudyLike
from ktgraph.utils.outputs import marked, output_path, write_output
from ktgraph.web import charts
from ktgraph.web.drawing import draw
from ktgraph.web.views import Views


def report(
    study: StudyLike,
    out: str | Path,
    *,
    evaluation: str | Path | Mapping[str, Any] | None = None,
    images: bool = True,
) -> Path:
    """Write one page that needs no script, no network and no other file.

    `evaluation` is what `evaluate` gave for this study's model, or a file of that as JSON.
    """
    path = output_path("--out", out, ".html", ".htm")
    views = Views(study, live=False, images=images, evaluation=evaluation)
    return write_output("--out", path, marked(str(views.render("page"))))


def save_plots(study: StudyLike, folder: str | Path) -> list[Path]:
    """Write the EDFs of the rounds and of each choice, and the winner's drawings and curves."""
    views = Views(study, live=False)
    analysis, result = views.analysis, views.study.result
    plots = {"rounds": charts.rounds_chart(analysis)}
    plots |= {f"{analysis.round.name}-{e.choice}": charts.effect_chart(e) for e in analysis.effects}
    if result:
        graph, _, history = views.graph_and_history(result["best"]["graph_key"], delivered=True)
        plots |= {f"winner-by-{by}": draw(graph, by) for by in ("gate", "loss")}
        if history:
            plots["winner-learning"] = charts.learning_chart(history)
            plots["winner-gates"] = charts.gates_chart(history)
    # Only the last part of a name is used, so that a study from elsewhere cannot choose the folder.
    files = {
        output_path("--plots", Path(folder, Path(f"{name}.svg").name), ".svg"): svg
        for name, svg in plots.items()
        if svg
    }
    return [write_output("--plots", path, marked(svg)) for path, svg in files.items()]
