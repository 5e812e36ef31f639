"""The templates, with what they may call. All text is escaped unless it is marked as markup."""

import base64
import shlex
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from ktgraph.analysis.effects import LOW_SHARE
from ktgraph.graph.describe import describe, outline
from ktgraph.graph.files import parse, to_yaml
from ktgraph.utils.text import duration, elapsed, percent, plural, rough_count
from ktgraph.web.terms import meaning


def render(template: str, **context: Any) -> Markup:
    page = _environment().get_template(f"{template}.html").render(context)
    return Markup(page.encode(errors="replace").decode())  # a path may hold bytes that are not text


def static(name: str) -> str:
    return files("ktgraph.web").joinpath("static", name).read_text(encoding="utf-8")


def id_of(path: str) -> str:
    """Any path, in characters that an address or an attribute keeps as they are."""
    return base64.urlsafe_b64encode(path.encode(errors="surrogatepass")).decode()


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
        "describe": describe,
        "duration": duration,
        "elapsed": elapsed,
        "file_name": lambda path: "/".join(path.replace("\\", "/").split("/")[-2:]),
        "graph": parse,
        "id": id_of,
        "meaning": meaning,
        "number": rough_count,
        "outline": outline,
        "percent": percent,
        "plural": plural,
        "quoted": lambda path: shlex.quote(str(path)),
        "yaml": to_yaml,
    }
    return environment
