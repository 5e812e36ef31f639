"""The page's server: it answers only at a secret address, and only to the page itself.

A handler is a coroutine that never yields, unless it only reads images or runs a model. So the others take turns:
Matplotlib's settings are global, and two threads that probed a study's lock would each take the other for a search.
"""

import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse

from ktgraph.utils.errors import InputError
from ktgraph.web.label_routes import label_routes
from ktgraph.web.site import Site
from ktgraph.web.study_routes import study_routes
from ktgraph.web.templating import static

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}
SCRIPTS = ("common", "study", "label")


def refusal(request: Request, secret: str) -> str | None:
    """The secret is in the path, as a cookie would go to every other port of this machine too."""
    host = request.headers.get("host", "")
    # A site whose own name was pointed at 127.0.0.1 still sends that name. Any port will do, for tunnels.
    if not re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", host):
        return "Open this page as 127.0.0.1 or localhost."
    is_foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    is_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
    if request.headers.get("origin", f"http://{host}") != f"http://{host}" or (is_foreign and not is_link):
        return "Other sites may not use this page."
    sent = request.scope["path"].removeprefix("/").partition("/")[0]
    if not secrets.compare_digest(sent.encode(errors="replace"), secret.encode()):
        return "Open the whole address that `ktgraph ui` printed. It is new each time."
    return None


def create_app(site: Site, secret: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        site.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan, default_response_class=HTMLResponse)
    routes = APIRouter()

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        reason = refusal(request, secret)
        response = PlainTextResponse(reason, 403) if reason else await proceed(request)
        response.headers.update(HEADERS)
        return response

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    async def explain(request: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 400)

    @routes.get("/")
    async def home() -> Response:
        return RedirectResponse("label" if site.desk else "study")

    @routes.get("/{name}.js")
    async def script(name: str) -> Response:
        return (
            Response(static(f"{name}.js"), media_type="text/javascript")
            if name in SCRIPTS
            else Response(None, 404)
        )

    for each in (routes, study_routes(site), *([label_routes(site, site.desk)] if site.desk else [])):
        app.include_router(each, prefix=f"/{secret}")
    return app
