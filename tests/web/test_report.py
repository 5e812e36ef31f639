import re
from xml.etree import ElementTree

import pytest
from made_up_study import made_up_study

from ktgraph.space.named import load_space
from ktgraph.utils.errors import InputError
from ktgraph.web.report import report, save_plots


def test_the_report_stands_alone_and_keeps_names_as_text(tmp_path):
    space = load_space("collaborative", nodes=2, aux_models=["<script>", "$x^$"])
    study = made_up_study(tmp_path / "study", 3, space=space, classes=("<script>", "猫"))
    page = report(study, tmp_path / "new/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search(r"<(script|button|input)|src=|href=\"(?!data:|#)", page)
    for part in ("fixmatch", "73.0%", "Validation error", "Learning curve", "Gate pass rates", "猫"):
        assert part in page


def test_a_study_without_trials_has_a_report(tmp_path):
    study = made_up_study(tmp_path / "study", 0)
    assert "No uniform draw" in report(study, tmp_path / "report.html").read_text(encoding="utf-8")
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
