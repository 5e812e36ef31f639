"""Draws that are made for a suggestion's sake, and rounds that have no time for their finals."""

import signal

import pytest
import samples
from commands import answer

import ktgraph
from ktgraph.analysis.suggestions import ENOUGH_TRIALS
from ktgraph.engine.cohort import Cohort
from ktgraph.searching.finals import Finals


def test_a_survey_adds_just_the_draws_that_are_missing(study):
    before, model, round = (
        ktgraph.Study(study).trials(),
        ktgraph.Run(study).identity,
        ktgraph.Study(study).rounds[0],
    )
    missing = answer("analyze", study)["shortfall"]
    assert missing["survey"] == ENOUGH_TRIALS and missing["seconds"] > 0
    answer("search", out=study, survey=missing["survey"])
    added = ktgraph.Study(study).trials()[len(before) :]
    assert {trial["origin"] for trial in added} == {"uniform"} and len(added) <= missing["more"]
    assert ktgraph.analyze(study).sample.trials >= ENOUGH_TRIALS
    answer("search", out=study, trials=round.trials)
    assert len(ktgraph.Study(study).trials()) == len(before) + len(added)
    assert ktgraph.Run(study).identity == model


def test_cheap_graphs_get_enough_draws_by_default_and_the_same_model(solved, tmp_path):
    default, bare = (
        ktgraph.search(samples.splits(), out=tmp_path / str(n), **solved, survey=n) for n in (None, 0)
    )
    assert ktgraph.analyze(default).sample.trials >= ENOUGH_TRIALS > ktgraph.analyze(bare).sample.trials
    assert samples.identical(*(samples.weights(each.folder / "best") for each in (default, bare)))


def test_a_model_that_won_finals_never_gives_way_to_one_that_had_none(study, monkeypatch, capsys):
    model = ktgraph.Run(study).identity
    ktgraph.narrow(study, "label-to-target.gate=through")
    with monkeypatch.context() as patch:
        patch.setattr(Finals, "_next_seeds", lambda *_: range(0))
        ktgraph.search(out=study, trials=2)
    assert "the earlier model stays" in capsys.readouterr().err
    assert ktgraph.Run(study).identity == model
    assert ktgraph.search(out=study).result["round"] == "B"


def test_a_survey_that_is_stopped_leaves_the_round_finished(study, monkeypatch):
    model, advance = ktgraph.Run(study).identity, Cohort.advance
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Cohort, "advance", lambda *given: signal.raise_signal(signal.SIGINT) or advance(*given))
        ktgraph.search(out=study, survey=40)
    assert ktgraph.search(out=study).best.identity == model
