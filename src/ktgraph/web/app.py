"""The page's requests, and the guard that keeps other sites from making them.

Every handler is a coroutine that never yields, so requests are served one at a time. Matplotlib's settings
are global, and two threads that probed the study's lock together would each take the other for a search.
"""

import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from ktgraph.analysis import narrowing
from ktgraph.store.results import RECORDS, StudyFolder
from ktgraph.utils.errors import InputError
from ktgraph.web.launcher import Launcher, offered_limits
from ktgraph.web.views import Views, static

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}
Restrictions = Annotated[list[str], Body(embed=True)]
Typed = Annotated[str, Body(max_length=40, pattern=r"^[^\x00]*$")]


def refusal(request: Request, token: str) -> str | None:
    host = request.headers.get("host", "")
    # A site whose own name was pointed at 127.0.0.1 still sends that name. Any port will do, for tunnels.
    if not re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", host):
        return "Open this page as 127.0.0.1 or localhost."
    is_foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    is_link = request.url.path == "/" and request.headers.get("sec-fetch-dest") == "document"
    if request.headers.get("origin", f"http://{host}") != f"http://{host}" or (is_foreign and not is_link):
        return "Other sites may not use this page."
    sent = request.headers.get("x-token", "")
    if request.method != "GET" and not secrets.compare_digest(sent.encode(), token.encode()):
        return "This page is from an earlier `ktgraph ui`. Reload it."
    return None


def create_app(study: StudyFolder, plugins: Sequence[str | Path] = ()) -> FastAPI:
    views, launcher, token = Views(study, live=True), Launcher(study, plugins), secrets.token_urlsafe()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        launcher.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan, default_response_class=HTMLResponse)

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        reason = refusal(request, token)
        response = PlainTextResponse(reason, 403) if reason else await proceed(request)
        response.headers.update(HEADERS)
        return response

    @app.exception_handler(InputError)
    async def explain(request: Request, error: InputError) -> Response:
        return PlainTextResponse(str(error), 400)

    def search_bar() -> str:
        state = launcher.state
        # Read first, so that a change made during this call is seen by the next.
        version = (study.folder / RECORDS).stat().st_mtime_ns
        with study.records() as records:
            round = records.current_round()
            counts = records.counts(round.name)
        limits = offered_limits(round, counts["graphs"])
        context: dict[str, Any] = {"round": round, "counts": counts, "limits": limits, "version": version}
        return views.render("search", state=state, launcher=launcher, **context)

    @app.get("/")
    async def page() -> str:
        bar = search_bar()
        views.refresh()
        return views.render("page", search_bar=bar, token=token)

    @app.get("/page.js")
    async def script() -> Response:
        return Response(static("page.js"), media_type="text/javascript")

    @app.get("/search")
    async def progress() -> str:
        return search_bar()

    @app.get("/overview")
    async def overview() -> str:
        views.refresh()
        return views.overview()

    @app.get("/effect")
    async def effect(choice: str) -> str:
        return views.effect(choice)

    @app.get("/graph")
    async def graph(key: str) -> str:
        return views.graph(key)

    @app.post("/preview")
    async def preview(keep: Restrictions) -> str:
        return views.preview(keep)

    def require_current(round: str) -> None:
        """A second tab, or a double click, must not change a round that its user has not seen."""
        with study.records() as records:
            current = records.current_round().name
        if round != current:
            raise InputError(f"the study has moved on from round {round} to {current}. Look again first.")

    @app.post("/narrow")
    async def narrow(round: Typed, keep: Restrictions) -> str:
        require_current(round)
        narrowing.narrow(study, keep)
        return ""

    @app.post("/undo")
    async def undo(round: Annotated[str, Body(embed=True)]) -> str:
        require_current(round)
        narrowing.undo(study)
        return ""

    @app.post("/start")
    async def start(budget: Typed = "", trials: Typed = "") -> str:
        launcher.start(budget, trials)
        return ""

    @app.post("/stop")
    async def stop() -> str:
        launcher.stop()
        return ""

    return app
