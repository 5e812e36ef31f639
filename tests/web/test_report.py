import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import samples
from commands import answer, refusal
from internals import with_dropout
from made_up_study import made_up_study

import ktgraph
from ktgraph.space.named import load_space
from ktgraph.utils.errors import InputError
from ktgraph.utils.metrics import tally
from ktgraph.web import charts
from ktgraph.web.report import report, save_plots
from ktgraph.web.results import class_rows


def test_the_report_stands_alone_and_keeps_names_as_text(tmp_path):
    space = load_space("collaborative", nodes=2, aux_models=["<script>", "$x^$"])
    study = made_up_study(tmp_path / "study", 3, space=space, classes=("<script>", "猫"))
    page = report(study, tmp_path / "new/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search(r"<(script|button|input)|src=|href=\"(?!data:|#)", page)
    for part in ("fixmatch", "73.0%", "Validation error", "Learning curve", "each gate let through", "猫"):
        assert part in page


def test_a_study_without_trials_has_a_report(tmp_path):
    study = made_up_study(tmp_path / "study", 0)
    page = report(study, tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.search("<h2>(.*)</h2>", page)[1] == "There is no model yet"
    assert save_plots(study, tmp_path / "plots") == []


def test_plots_are_svg_files_with_editable_text(tmp_path):
    plots = {
        path.stem: path for path in save_plots(made_up_study(tmp_path / "study", 50), tmp_path / "plots")
    }
    words = {name: " ".join(ElementTree.parse(path).getroot().itertext()) for name, path in plots.items()}
    assert "Validation error" in words["rounds"]
    assert "wrn28_2" in words["A-aux.model"]
    assert {"winner-by-gate", "winner-by-loss", "winner-learning", "winner-gates"} <= set(plots)


def test_a_bad_destination_is_named(tmp_path):
    study = made_up_study(tmp_path, 0)
    with pytest.raises(InputError, match=r"ends in \.html"):
        report(study, tmp_path / "records.sqlite")
    with pytest.raises(InputError, match="cannot write"):
        report(study, tmp_path / "study.json/report.html")


def test_the_real_confusions_of_many_classes_the_weakest_first():
    classes, truth = [f"c{n}" for n in range(110)], np.arange(110).repeat(2)
    predicted = truth.copy()
    predicted[[10, 11, 40]] = 7, 8, 9
    rows = class_rows(tally(classes, truth, predicted), classes)
    assert [(row.name, row.taken_for) for row in rows[:3]] == [
        ("c5", [("c7", 1), ("c8", 1)]),
        ("c20", [("c9", 1)]),
        ("c0", []),
    ]


def test_the_winners_curves_are_the_delivered_models(finished, tmp_path):
    plots = {path.stem: path.read_text() for path in save_plots(finished[0], tmp_path)}
    assert charts.gates_chart(ktgraph.Run(finished[0]).history) in plots["winner-gates"]


def test_a_report_holds_its_photos_and_an_evaluations(tmp_path):
    photos, new = (samples.write_photos(tmp_path / str(seed), 45, seed, contrast=8) for seed in (0, 1))
    study = ktgraph.search(photos, out=tmp_path / "study", **samples.SEARCH | {"trials": 1, "finals": 1})
    (evaluation := tmp_path / "new.json").write_text(
        json.dumps(scored := answer("evaluate", study.folder, data=new))
    )

    def page(*words):
        answer("report", study.folder, *words, out=tmp_path / "report.html", evaluation=evaluation)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    whole, bare = page(), page("--no-images")
    assert not re.search(r"src=\"(?!data:image/jpeg)", whole) and "<img" not in bare
    assert whole.count("A heat map") == 8
    for result in (study.result, scored):
        name = "/".join(result["mistakes"][0]["path"].split("/")[-2:])
        assert f'alt="{name}"' in whole and name in bare
    assert f"{scored['balanced_accuracy']:.1%}" in bare

    for content, words in ((json.dumps(scored | {"model": "other"}), "another model"), ("[]", "not what")):
        evaluation.write_text(content)
        assert words in refusal("report", study.folder, out=tmp_path / "report.html", evaluation=evaluation)


def test_a_report_needs_no_plugin_for_its_photos(tmp_path, forget_plugins):
    ktgraph.register_model(with_dropout)
    options = samples.SEARCH | {"model": "with_dropout", "trials": 1, "finals": 0, "steps": 1}
    ktgraph.search(
        samples.write_photos(tmp_path / "photos", 45, contrast=0), out=tmp_path / "study", **options
    )
    forget_plugins()
    assert "<img" in report(tmp_path / "study", tmp_path / "report.html").read_text(encoding="utf-8")
