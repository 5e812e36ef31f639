"""The commands that only read, and the interface's own examples."""

import subprocess
import sys

import numpy as np
import pytest
import samples
import yaml
from commands import answer, printed
from PIL import Image

import ktgraph

GRAPH = """\
target: student
nodes:
  student: {model: resnet32}
  teacher: {model: wrn28_6}        # no incoming edge, so it is pretrained and frozen
  average: {ema_of: student}
edges:
  - {from: label, to: student, gate: negative_linear}
  - {from: teacher, to: student, loss: pseudo, gate: positive_linear, view: weak}
  - {from: average, to: student, loss: kl, gate: threshold, view: strong, weight: 2}
"""
SCRIPT = """\
import ktgraph

data = ktgraph.load_data("photos/")
study = ktgraph.search(data, budget="30m", out="study")
study.best.predict(["new.jpg"])
ktgraph.train("fixmatch", data, out="run")
"""
QUICKLY = """\
import functools, multiprocessing, runpy, ktgraph
multiprocessing.set_start_method("spawn")
ktgraph.search = functools.partial(ktgraph.search, trials=3, finals=1, steps=4, batch_size=4)
ktgraph.train = functools.partial(ktgraph.train, steps=4, batch_size=4)
runpy.run_path("script.py", run_name="__main__")
"""
WITHOUT_TORCH = """\
import sys
from ktgraph.cli import app
for line in sys.argv[1:]:
    assert not app(line.split(), standalone_mode=False), line
    assert "torch" not in sys.modules, line
"""


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """The folder in which the script has run, in a process of its own."""
    folder = tmp_path_factory.mktemp("workplace")
    samples.write_photos(folder / "photos", 12)
    Image.fromarray(samples.images(1, side=40)[0][0]).save(folder / "new.jpg")
    (folder / "script.py").write_text(SCRIPT)
    python(folder, QUICKLY)
    return folder


def python(folder, *words):
    done = subprocess.run([sys.executable, "-c", *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_script_works_without_a_main_guard(workplace):
    for run in ("study/best", "run"):
        assert ktgraph.Run(workplace / run).classes == list(samples.CLASSES)
        assert (workplace / run / "graph.yaml").is_file()


def test_reading_commands_do_not_import_torch(workplace):
    commands = ["--help", "show", "show fixmatch --model resnet32 --out graph.svg", "space dcl --nodes 2"]
    python(workplace, WITHOUT_TORCH, *commands, "data photos", "trials study", "analyze study", "cache")


def test_show_reads_a_graph_file_and_says_it_in_words(tmp_path):
    (path := tmp_path / "graph.yaml").write_text(GRAPH)
    shown = answer("show", path)
    assert shown["graph"] == yaml.safe_load(GRAPH)
    for words in (
        "less as training goes on",
        "frozen wrn28_6",
        "moving average",
        "95% confident",
        "weight 2",
    ):
        assert words in " ".join(shown["description"])


@pytest.mark.parametrize("method", ktgraph.known_methods())
def test_a_known_method_is_listed_and_prints_as_its_graph_file(method, tmp_path):
    assert method in printed("show")
    (path := tmp_path / "graph.yaml").write_text(printed("show", method), "utf-8")
    assert answer("show", path) == answer("show", method)


def test_names_keep_their_spelling_through_a_graph_file(tmp_path):
    text = GRAPH.replace("student", "no").replace("teacher", "01").replace("average", "größe")
    (path := tmp_path / "graph.yaml").write_text(text, "utf-8")
    path.write_text(printed("show", path), "utf-8")
    assert list(answer("show", path)["graph"]["nodes"]) == ["no", "01", "größe"]


def test_data_counts_and_names_what_it_skipped(tmp_path):
    photos = samples.write_photos(tmp_path, 30)
    (photos / "bee" / "broken.png").write_text("not an image")
    result = answer("data", photos, labels=6, val=9)
    assert [result[key] for key in ("labelled", "unlabelled", "val", "test")] == [6, 15, 9, 0]
    assert [item["path"][-10:] for item in result["skipped"]] == ["broken.png"]
    assert "broken.png" in printed("data", photos)


def test_the_preview_shows_the_augmentations_that_are_on(tmp_path):
    photos = samples.write_photos(tmp_path / "photos", 12, side=16)

    def sheet(*words):
        printed("data", photos, *words, preview=tmp_path / "sheet.png")
        return np.array(Image.open(tmp_path / "sheet.png"))

    changed_rows = (sheet() != sheet("--no-flip")).any((1, 2))
    assert not changed_rows[: len(changed_rows) // 6].any()  # the images as they were decoded
    assert changed_rows.mean() > 0.5


def test_clearing_the_cache_spares_what_is_not_ours(empty_cache, tmp_path):
    (empty_cache / "notes.txt").write_text("mine")
    ktgraph.train(
        "distillation", samples.write_photos(tmp_path / "photos", 12), out=tmp_path / "run", **samples.QUICK
    )
    sizes = answer("cache")["bytes"]
    assert min(sizes["images"], sizes["teachers"]) > 0
    assert not any(answer("cache", "--clear")["bytes"].values())
    assert (empty_cache / "notes.txt").exists()
