"""The manual's commands and code, as they are printed, on small images and with short runs."""

import inspect
import re
import shlex
from pathlib import Path

import pytest
from commands import answer, printed
from PIL import Image
from samples import images, write_photos

import ktgraph
from ktgraph.graph.canonical import canonical
from ktgraph.graph.found import BEST_FOUND, FOUND, found_name
from ktgraph.graph.methods import METHODS
from ktgraph.models import timm_models
from ktgraph.searching import estimator
from ktgraph.store.priors import Prior
from ktgraph.training import defaults

ROOT = Path(__file__).parents[1]
SHORT = {"trials": 15, "finals": 1}


def blocks(page, *languages):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def user(tmp_path, monkeypatch, backbone):
    """A user's folder of photos. Random weights stand in for the two downloads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(defaults, "DEFAULT_BACKBONES", (str(backbone),))
    monkeypatch.setattr(defaults, "is_to_be_had", lambda name: True)
    monkeypatch.setattr(defaults, "BACKBONE_SIDE", 32)
    monkeypatch.setattr(defaults, "PUBLISHED_SIDE", 32)
    monkeypatch.setattr(timm_models, "download", lambda *_: None)
    search = ktgraph.search
    monkeypatch.setattr(ktgraph, "search", lambda *data, **options: search(*data, **options | SHORT))
    monkeypatch.setattr(estimator, "search", ktgraph.search)
    names = ("ok", "scratched", "dented")
    write_photos(tmp_path / "photos", 30, 0, names, side=72)
    write_photos(tmp_path / "photos", 12, 1, ["unlabelled"] * 3, side=72)
    write_photos(tmp_path / "checked-photos", 9, 2, names, side=72)
    write_photos(tmp_path / "new-photos", 3, 3, side=72)
    Image.fromarray(images(1, 4, side=72)[0][0]).save("new.jpg")


def test_the_guide_to_your_own_images(user, capsys):
    outputs, names = {}, {}
    for language, code in blocks("docs/own-images.md", "sh", "python"):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            program, *words = shlex.split(line)
            assert program == "ktgraph"
            outputs[line] = printed(*words, *["--steps", "2"] * (words[0] == "train"))

    assert len(outputs["ktgraph predict study new-photos --csv"].splitlines()) == 4
    assert (
        "whose labels neither saw" in outputs["ktgraph evaluate study2 --against study --data checked-photos"]
    )
    assert set(ktgraph.Run("small").graph.models) == {"timm:mobilenetv3_large_100", "ridge"}
    assert ktgraph.Run("small").result["model"]["backbone"] is None
    assert (names["logits"].shape, len(names["rows"])) == ((1, 3), 3)
    from_onnx = capsys.readouterr().out.splitlines()[0]
    (predicted,) = ktgraph.predict("study", "new.jpg")
    assert from_onnx == ("unknown" if predicted["unknown"] else predicted["label"])


def test_the_graph_and_space_files(tmp_path):
    paths = []
    for place, (_, text) in enumerate(blocks("docs/graphs.md", "yaml")):
        paths.append(tmp_path / f"{place}.yaml")
        paths[-1].write_text(text, encoding="utf-8")
    graph, moving, space = paths
    assert len(answer("show", graph)["graph"]["edges"]) == 3
    assert "embeddings" in answer("show", moving)["description"][0]
    assert answer("space", space)["choices"]["aux2-to-target.weight"] == ["1", "4"]


def test_the_guides_to_heads_and_to_many_tasks(user):
    for page, name in (("heads", "graph"), ("tasks", "tasks")):
        Path(f"{name}.yaml").write_text(next(iter(blocks(f"docs/{page}.md", "yaml")))[1], encoding="utf-8")
    assert answer("train", "graph.yaml", data="photos", out="run")["model"]["name"] == "ridge"
    ((_, commands),) = blocks("docs/tasks.md", "sh")
    general, own = (answer(*shlex.split(line)[1:]) for line in commands.splitlines())
    assert [row["name"] for row in general["tasks"]] == ["photos", "photos", "checked"]
    assert own["best"]["members"]


def test_the_guide_to_your_own_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks("docs/extending.md", "python", "yaml", "sh"):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
        else:
            for words in (shlex.split(line)[1:] for line in code.splitlines()):
                printed(*words, "--steps", "4", *["--trials", "12", "--finals", "0"] * (words[0] == "search"))

    assert {"gate 'steady'", "loss 'absolute'"} <= ktgraph.Run("steady-run").manifest.dependencies.keys()
    assert "steady-match" in ktgraph.Study("own-study").known_methods.values()
    assert names["run"].result["score"] > 0.5
    assert 0 < names["scalars"][-1][1]["pass_rate/target-to-target-absolute-strong-steady"] < 1


@pytest.mark.parametrize("method", ktgraph.known_methods() | ktgraph.found_methods())
def test_a_known_method_is_short_documented_and_unknown_to_the_engine(method):
    assert len(inspect.getsourcelines((METHODS | FOUND)[method])[0]) < 15
    assert f"](images/methods/{method}.svg)" in (ROOT / "docs/methods.md").read_text(encoding="utf-8")
    drawing = (ROOT / f"docs/images/methods/{method}.svg").read_text(encoding="utf-8")
    assert drawing == ktgraph.draw(ktgraph.load_graph(method), by="both"), "run scripts/draw-methods"
    for path in (ROOT / "src/ktgraph/engine").glob("*.py"):
        assert f'"{method}"' not in path.read_text(encoding="utf-8")


def test_the_best_found_methods_lead_the_shipped_priors():
    for prior in map(Prior.shipped, ("photos", "scratch")):
        assert found_name(canonical(ktgraph.load_graph(prior.graphs[0].graph))) == BEST_FOUND[prior.is_solved]


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8")
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
