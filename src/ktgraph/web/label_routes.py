"""The requests of the page that takes labels."""

from typing import Annotated

from fastapi import APIRouter, Body, Response

from ktgraph.web.desk import Desk
from ktgraph.web.photos import path_from
from ktgraph.web.site import Site
from ktgraph.web.templating import render

KEYS = "1234567890abcdefghijklmopqrstvwyz"  # n, u and x have other jobs
SIDE = 720
Text = Annotated[str, Body(embed=True, max_length=20_000)]


def label_routes(site: Site, desk: Desk) -> APIRouter:
    routes = APIRouter()

    def shown(template: str) -> str:
        labelling = desk.labelling
        now = {"summary": labelling and labelling.summary(), "image": labelling and labelling.next()}
        return render(template, site=site, desk=desk, labelling=labelling, keys=KEYS, **now)

    @routes.get("/label")
    async def page() -> str:
        return shown("labelling")

    @routes.get("/desk")
    async def state() -> str:
        return shown("desk")

    @routes.get("/pile-image")
    def image(id: str) -> Response:
        content = desk.opened.album.thumbnail(path_from(id), SIDE)
        return Response(content, 200 if content else 404, media_type="image/jpeg")

    @routes.post("/give")
    async def give(id: Text, label: Annotated[str | None, Body()] = None) -> str:
        desk.opened.give(path_from(id), label)
        return shown("desk")

    @routes.post("/take-back")
    async def take_back() -> str:
        desk.opened.undo()
        return shown("desk")

    @routes.post("/ignore-folders")
    async def ignore_folders() -> str:
        desk.ignore_folders()
        return shown("desk")

    @routes.post("/search-labels")
    async def search(budget: Text) -> str:
        site.search_labels(budget)
        return shown("desk")

    return routes
