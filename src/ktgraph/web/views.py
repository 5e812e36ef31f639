"""A study as HTML. The page and the report are the same templates, with and without the controls."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from ktgraph.analysis import suggestions
from ktgraph.analysis.effects import LOW_SHARE
from ktgraph.analysis.narrowing import Analyst, narrower_space
from ktgraph.analysis.rounds import quick_distinct
from ktgraph.graph.describe import describe, outline
from ktgraph.graph.files import parse, to_yaml
from ktgraph.graph.graph import Graph
from ktgraph.store.records import Records, Trial
from ktgraph.store.results import StudyLike
from ktgraph.utils.errors import InputError, one_of
from ktgraph.utils.text import duration, percent, rough_count
from ktgraph.web import charts
from ktgraph.web.drawing import draw

LEADERBOARD = 10


class Views:
    """`live` views have controls, and leave what is folded away to be fetched when it is opened."""

    def __init__(self, study: StudyLike, *, live: bool) -> None:
        self._analyst = Analyst(study)
        self.study = self._analyst.study
        self.live = live
        self.analysis = self._analyst.analyze()

    def refresh(self) -> None:
        self.analysis = self._analyst.analyze()

    def render(self, template: str, **context: Any) -> Markup:
        shared = {"views": self, "live": self.live, "study": self.study, "analysis": self.analysis}
        page = _environment().get_template(f"{template}.html").render(shared | context)
        return Markup(page.encode(errors="replace").decode())  # a path may hold bytes that are not text

    def overview(self) -> Markup:
        with self.study.records() as records:
            leaders = [(trial, records.graph(trial.graph_key)) for trial in records.leaders(LEADERBOARD)]
        return self.render("overview", leaders=leaders, result=self.study.result)

    def preview(self, keep: list[str]) -> Markup:
        """The rounds' EDFs, and what these restrictions would leave of the current round."""
        space = self.analysis.round.space
        found, problem = None, None
        try:
            space = narrower_space(space, keep)
        except InputError as error:
            problem = str(error).removeprefix("--keep: ")
        if space != self.analysis.round.space:
            found = suggestions.preview(self.analysis.sample.draws, space, self.analysis.leaders)
        chart = Markup(charts.rounds_chart(self.analysis, found))
        return self.render(
            "preview", chart=chart, preview=found, problem=problem, distinct=quick_distinct(space)
        )

    def effect(self, choice: str) -> Markup:
        by_choice = {effect.choice: effect for effect in self.analysis.effects}
        return Markup(charts.effect_chart(by_choice[one_of("choice", choice, by_choice)]))

    def graph(self, key: str) -> Markup:
        """A graph's drawings, learning curve, gates and file."""
        graph, trial, history = self.graph_and_history(key)
        history = None if self.study.manifest.settings.is_solved else history  # it has no course to chart
        return self.render(
            "graph",
            graph=graph,
            key=key,
            trial=trial,
            drawings={by: Markup(draw(graph, by)) for by in ("gate", "loss")},
            learning=history and Markup(charts.learning_chart(history)),
            gates=history and Markup(charts.gates_chart(history)),
        )

    def graph_and_history(self, key: str) -> tuple[Graph, Trial | None, dict[str, Any] | None]:
        """The history is that of the graph's longest training."""
        with self.study.records() as records:
            graph = self._graph(records, key)
            for trial in sorted(records.trials_of(key), key=lambda t: (t.state != "complete", -t.steps)):
                if history := records.detail(trial.id, "history"):
                    return graph, trial, history
        return graph, None, None

    @staticmethod
    def _graph(records: Records, key: str) -> Graph:
        try:
            return records.graph(key)
        except KeyError:
            raise InputError(f"the study has no graph {key!r}. `ktgraph trials` lists its graphs.") from None


def static(name: str) -> str:
    return files("ktgraph.web").joinpath("static", name).read_text(encoding="utf-8")


def _compared(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The winner, then the other finalists by score. The baselines are among them."""
    is_blend = len(result["best"].get("members", ())) > 1
    others = [e for e in result["finalists"] if is_blend or e["graph_key"] != result["best"]["graph_key"]]
    return [result["best"], *sorted(others, key=lambda entry: -entry["score"])]


def _mistaken_for(confusion: list[list[float]] | None, name: str, classes: list[str]) -> str:
    row = confusion[classes.index(name)] if confusion else []
    times, other = max(
        ((n, other) for n, other in zip(row, classes, strict=False) if other != name), default=(0, "")
    )
    return f"{other} (×{times:g})" if times else "–"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ktgraph.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"static": static, "LOW_SHARE": LOW_SHARE}
    environment.filters |= {
        "compared": _compared,
        "describe": describe,
        "duration": duration,
        "graph": parse,
        "mistaken_for": _mistaken_for,
        "number": rough_count,
        "outline": outline,
        "percent": percent,
        "shares": lambda best: {each["graph_key"]: each["weight"] for each in best.get("members", ())},
        "yaml": to_yaml,
    }
    return environment
