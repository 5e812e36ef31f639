"""A study as files to pass on: one HTML page, or each plot as SVG."""

from __future__ import annotations

from pathlib import Path

from ktgraph.errors import InputError
from ktgraph.narrowing import StudyLike
from ktgraph.storage import write_text
from ktgraph.web import charts
from ktgraph.web.drawing import draw
from ktgraph.web.views import Views


def report(study: StudyLike, out: str | Path) -> Path:
    """Write one page that needs no script, no network and no other file."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out: {str(out)!r} must end in .html.")
    return _write("--out", path, str(Views(study, live=False).render("page")))


def save_plots(study: StudyLike, folder: str | Path) -> list[Path]:
    """Write the EDFs of the rounds and of each choice, and the winner's drawings and curves."""
    views = Views(study, live=False)
    analysis, result = views.analysis, views.study.result
    plots = {"rounds": charts.rounds_chart(analysis)}
    plots |= {f"{analysis.round.name}-{e.choice}": charts.effect_chart(e) for e in analysis.effects}
    if result:
        graph, _, history = views.graph_and_history(result["best"]["graph_key"])
        plots |= {f"winner-by-{by}": draw(graph, by) for by in ("gate", "loss")}
        if history:
            plots["winner-learning"] = charts.learning_chart(history)
            plots["winner-gates"] = charts.gates_chart(history)
    # Only the last part of a name is used, so that a study from elsewhere cannot choose the folder.
    return [
        _write("--plots", Path(folder, Path(f"{name}.svg").name), svg) for name, svg in plots.items() if svg
    ]


def _write(option: str, path: Path, content: str) -> Path:
    try:
        write_text(path, content)
    except OSError as error:
        raise InputError(f"{option}: cannot write {path}: {error.strerror}.") from None
    return path
