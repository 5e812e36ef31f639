"""The requests of a study's page."""

import threading
from typing import Annotated

from fastapi import APIRouter, Body, Response

import ktgraph
from ktgraph.analysis import limits, narrowing
from ktgraph.store.records import Round
from ktgraph.store.results import RECORDS
from ktgraph.utils.errors import InputError
from ktgraph.web.launcher import offered_limits
from ktgraph.web.photos import THUMBNAIL, path_from
from ktgraph.web.site import Site

EXPORT = "model.onnx"
Restrictions = Annotated[list[str], Body(embed=True)]
Typed = Annotated[str, Body(embed=True, max_length=40, pattern=r"^[^\x00]*$")]


def study_routes(site: Site) -> APIRouter:
    routes, launcher, model_in_use = APIRouter(), site.launcher, threading.Lock()

    def search_bar() -> str:
        study = site.views.study
        state = launcher.state(study.folder)
        # Read first, so that a change made during this call is seen by the next.
        version = (study.folder / RECORDS).stat().st_mtime_ns
        with study.records() as records:
            round = records.current_round()
            counts, origins = records.counts(round.name), records.running_origins()
        is_finished = limits.is_finished(round, counts)
        about = {"round": round, "counts": counts, "origins": origins, "is_finished": is_finished}
        offered = offered_limits(round, counts["graphs"], is_finished=is_finished)
        return site.views.render(
            "search", state=state, launcher=launcher, limits=offered, version=version, **about
        )

    def require_current(round: str) -> None:
        """A second tab must not change a round that its user has not seen."""
        with site.views.study.records() as records:
            current = records.current_round().name
        if round != current:
            raise InputError(f"the study has moved on from round {round} to {current}. Look again first.")

    def require_searchable(round: str) -> None:
        require_current(round)
        if obstacle := site.views.obstacle:
            raise InputError(obstacle)
        launcher.require_idle(site.views.study.folder)

    @routes.get("/study")
    async def page() -> str:
        bar = search_bar()
        site.views.refresh()
        return site.views.render("page", search_bar=bar, has_desk=bool(site.desk))

    @routes.get("/search")
    async def progress() -> str:
        return search_bar()

    @routes.get("/overview")
    async def overview() -> str:
        site.views.refresh()
        return site.views.overview()

    @routes.get("/effect")
    async def effect(choice: str) -> str:
        return site.views.effect(choice)

    @routes.get("/graph")
    async def graph(key: str, delivered: bool = False) -> str:
        return site.views.graph(key, delivered=delivered)

    @routes.get("/image")
    def image(id: str) -> Response:
        content = site.views.photos.album.thumbnail(path_from(id), THUMBNAIL)
        return Response(content, 200 if content else 404, media_type="image/jpeg")

    @routes.get("/why")
    def why(id: str) -> str:
        with model_in_use:
            return site.views.photos.why(path_from(id))

    @routes.post("/export")
    def export() -> str:
        with model_in_use:
            folder = site.views.study.folder
            return site.views.render("exported", written=ktgraph.export(folder, folder / EXPORT))

    @routes.post("/preview")
    async def preview(keep: Restrictions) -> str:
        return site.views.preview(keep)

    @routes.post("/narrow")
    async def narrow(round: Typed, keep: Restrictions) -> str:
        require_current(round)
        narrowing.narrow(site.views.study, keep)
        return ""

    @routes.post("/undo")
    async def undo(round: Typed) -> str:
        require_current(round)
        narrowing.undo(site.views.study)
        return ""

    @routes.post("/start")
    async def start(round: Typed, keep: Restrictions, budget: Typed = "", trials: Typed = "") -> str:
        require_searchable(round)
        study, count = site.views.study, int(trials) if trials.strip().isdecimal() else trials.strip() or None
        if keep:  # limits that would be refused must not leave a new round behind
            with study.records() as records:
                limits.limited(
                    records, Round("", round, site.views.analysis.round.space), budget.strip() or None, count
                )
            narrowing.narrow(study, keep)
        limits.set_limits(study, budget.strip() or None, count)  # type: ignore[arg-type]
        launcher.start(site.views.study.folder)
        return ""

    @routes.post("/survey")
    async def survey(round: Typed, survey: Annotated[int, Body(ge=1)]) -> str:
        require_searchable(round)
        launcher.start(site.views.study.folder, survey=survey)
        return ""

    @routes.post("/stop")
    async def stop() -> str:
        launcher.stop()
        return ""

    return routes
