"""A study as HTML. The page and the report are the same templates, with and without the controls."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from markupsafe import Markup

from ktgraph.analysis import limits, suggestions
from ktgraph.analysis.narrowing import Analyst, narrower_space
from ktgraph.analysis.rounds import quick_distinct
from ktgraph.data.readers import label_file
from ktgraph.graph.graph import Graph
from ktgraph.store.folders import SPLITS
from ktgraph.store.records import Records
from ktgraph.store.results import RunFolder, StudyLike
from ktgraph.store.winners import winner_of
from ktgraph.utils.errors import InputError, one_of
from ktgraph.web import charts
from ktgraph.web.drawing import draw
from ktgraph.web.photos import Photos, by_pair
from ktgraph.web.results import class_rows, compared, evaluation_of, own_score
from ktgraph.web.templating import render

LEADERBOARD = 10
ARRANGERS = {"by_pair": by_pair, "class_rows": class_rows, "compared": compared, "own_score": own_score}


class Views:
    """`live` views have controls, and leave what is folded away to be fetched when it is opened."""

    def __init__(
        self,
        study: StudyLike,
        *,
        live: bool,
        images: bool = True,
        evaluation: str | Path | Mapping[str, Any] | None = None,
    ) -> None:
        self._analyst = Analyst(study)
        self.study, self.live = self._analyst.study, live
        self._shows = "linked" if live else "inside" if images else "names"
        self._photos: Photos | None = None
        self.refresh()
        self._evaluation = None if evaluation is None else evaluation_of(self.photos.run, evaluation)

    @property
    def photos(self) -> Photos:
        if not self._photos:
            raise InputError(f"{self.study.folder} has no model yet.")
        return self._photos

    @property
    def obstacle(self) -> str | None:
        """Why the page cannot start a search of this study, if it cannot."""
        if (origin := self.study.manifest.data.origin) is None:
            return "This study's images were given in Python, so search it from there. The page will follow."
        with suppress(OSError):  # each search writes the splits, once it has found the data unchanged
            if Path(origin, label_file.NAME).stat().st_mtime > (self.study.folder / SPLITS).stat().st_mtime:
                return "The labels have changed since this study began, so they need a new search."
        return None

    def refresh(self) -> None:
        self.analysis = self._analyst.analyze()
        run = RunFolder(self.study.folder) if winner_of(self.study.folder) else None
        if (run and run.identity) != (self._photos and self._photos.run.identity):
            source = dict(self.study.manifest.data)
            self._photos = Photos(run, self._shows if source["origin"] else "names", source) if run else None

    def render(self, template: str, **context: Any) -> Markup:
        shared = {"views": self, "live": self.live, "study": self.study, "analysis": self.analysis}
        return render(template, **shared, **ARRANGERS, **context)

    def overview(self) -> Markup:
        with self.study.records() as records:
            leaders = [(trial, records.graph(trial.graph_key)) for trial in records.leaders(LEADERBOARD)]
            is_finished = limits.is_finished(round := self.analysis.round, records.counts(round.name))
        result, scored = self.study.result, self._evaluation
        shares = (
            {each["graph_key"]: each["weight"] for each in result["best"].get("members", ())}
            if result
            else {}
        )
        return self.render(
            "overview",
            leaders=leaders,
            result=result,
            is_finished=is_finished,
            shares=shares or ({result["best"]["graph_key"]: 1} if result else {}),
            photos=self._photos,
            evaluation=scored,
            its_photos=scored and Photos(self.photos.run, self._shows, scored["data"], self.photos),
        )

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

    def graph(self, key: str, *, delivered: bool = False) -> Markup:
        """A graph's drawings, learning curve, gates and file."""
        graph, whose, history = self.graph_and_history(key, delivered=delivered)
        history = None if self.study.manifest.settings.is_solved else history  # it has no course to chart
        return self.render(
            "graph",
            graph=graph,
            key=key,
            whose=whose,
            drawings={by: Markup(draw(graph, by)) for by in ("gate", "loss")},
            learning=history and Markup(charts.learning_chart(history)),
            gates=history and Markup(charts.gates_chart(history)),
        )

    def graph_and_history(self, key: str, *, delivered: bool) -> tuple[Graph, str, dict[str, Any] | None]:
        """The history is the delivered model's, or that of the graph's longest trial. The words say which."""
        with self.study.records() as records:
            graph = self._graph(records, key)
            if delivered and self._photos:
                run = self._photos.run
                again = ", before it was trained again on all labels" * run.result.get("on_all_labels", False)
                return graph, f"the delivered model{again}", run.history
            for trial in sorted(records.trials_of(key), key=lambda t: (t.state != "complete", -t.steps)):
                if history := records.detail(trial.id, "history"):
                    return graph, f"trial {trial.id}", history
        return graph, "", None

    @staticmethod
    def _graph(records: Records, key: str) -> Graph:
        try:
            return records.graph(key)
        except KeyError:
            raise InputError(f"the study has no graph {key!r}. `ktgraph trials` lists its graphs.") from None
