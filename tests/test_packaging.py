"""What an installed ktgraph has. scripts/check-install goes further, and needs a package index."""

import ast
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# The files that may import an extra's packages.
EXTRAS = {
    "export": ("inference/onnx_files.py",),
    "heic": ("data/images/decode.py",),
    "ui": ("web/app.py", "web/server.py", "web/label_routes.py", "web/study_routes.py"),
    "ray": ("execution/ray_",),
}
USER = """
import ktgraph

study: ktgraph.Study = ktgraph.search("digits", out="study", trials=20)
rows: int = ktgraph.compare("digits", out="table").rows
ktgraph.train("fixmatch", out="run", steps="many")
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (path,) = builders.WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path_factory.mktemp("wheel")), versions=["standard"]
    )
    with zipfile.ZipFile(path) as archive:
        yield archive


def distributions(requirements):
    return {re.match(r"[\w.-]+", each)[0].lower().replace("_", "-") for each in requirements}


def test_the_wheel_has_every_file_of_the_package(wheel):
    files = [path for path in SOURCE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    names = {path.relative_to(SOURCE).as_posix() for path in files}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == names
    needed = ("py.typed", "__init__.pyi", "web/templates/page.html", "web/static/page.css")
    assert names >= {f"ktgraph/{name}" for name in needed}


def test_no_extra_asks_an_index_for_ktgraph(wheel):
    (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    assert "Requires-Dist: ktgraph" not in wheel.read(name).decode()


def test_a_users_mypy_sees_the_types(wheel, tmp_path):
    venv.create(tmp_path / "venv")
    places = sysconfig.get_paths("venv", {"base": tmp_path / "venv"})
    wheel.extractall(places["purelib"])
    (tmp_path / "user.py").write_text(USER)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--python-executable",
        Path(places["scripts"], "python"),
        "user.py",
    ]
    report = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True).stdout
    assert re.findall(r":(\d+): error: .*\[(.*)\]$", report, re.MULTILINE) == [
        ("5", "assignment"),
        ("6", "arg-type"),
    ]


def test_every_import_is_declared():
    providers, undeclared = packages_distributions(), []
    for path in SOURCE.rglob("*.py"):
        file = path.relative_to(SOURCE / "ktgraph").as_posix()
        allowed = distributions(PROJECT["dependencies"])
        for extra in (extra for extra, places in EXTRAS.items() if file.startswith(places)):
            allowed |= distributions(PROJECT["optional-dependencies"][extra])
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        for name in {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"ktgraph"}:
            if not distributions(providers.get(name, [name])) & allowed:
                undeclared.append(f"{file}: {name}")
    assert not undeclared
