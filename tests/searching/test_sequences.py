"""One study through changes of strategy, budget and round."""

import time
from types import SimpleNamespace

import internals
import pytest
import samples
from commands import answer, refusal, run

import ktgraph
from ktgraph.engine.cohort import Cohort
from ktgraph.execution import pace
from ktgraph.searching import finals
from ktgraph.searching.planning import budget
from ktgraph.searching.strategies import base

SMALL = {"space": "collaborative", "nodes": 2, "aux_models": "tiny"}


def search(data, out, **changes):
    return ktgraph.search(data, out=out, **samples.SEARCH | {"finals": 0} | changes)


def interrupt_after(monkeypatch, steps):
    advance, taken = Cohort.advance, iter(range(steps))

    def counted(cohort, stop):
        if next(taken, None) is None:
            raise KeyboardInterrupt
        advance(cohort, stop)

    monkeypatch.setattr(Cohort, "advance", counted)


def test_asha_goes_on_however_many_of_its_draws_were_repeats(data, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MOST_REPEATS", 12)
    monkeypatch.setattr(base, "SMALLEST_WAVE", 4)
    assert search(data, tmp_path, strategy="asha", trials=70, steps=2).result["trials"] == 70


def test_graphs_that_asha_pruned_get_a_full_run_when_another_strategy_needs_it(data, tmp_path):
    study = search(data, tmp_path, strategy="asha", trials=30, **SMALL)
    assert "pruned" in {trial["state"] for trial in study.trials()}
    ktgraph.search(out=tmp_path, strategy="exhaustive")
    assert {trial["state"] for trial in study.trials()} == {"complete"}


def test_an_interrupted_wave_gives_no_draws_past_its_first_unfinished_one(data, tmp_path, monkeypatch):
    monkeypatch.setattr("ktgraph.execution.packing.MOST_GRAPHS", 8)
    interrupt_after(monkeypatch, 6 * 3)
    with pytest.raises(KeyboardInterrupt):
        search(data, tmp_path, strategy="random", trials=32)
    drawn = [trial for trial in ktgraph.Study(tmp_path).trials() if trial["origin"] == "uniform"]
    unfinished = min(trial["id"] for trial in drawn if trial["state"] == "running")
    assert any(trial["state"] == "complete" and trial["id"] > unfinished for trial in drawn)
    with ktgraph.Study(tmp_path).records() as records:
        assert (records.draws(records.current_round()).trials < unfinished).all()


def test_finals_that_were_cut_short_are_completed_by_a_larger_budget(data, tmp_path, monkeypatch):
    internals.simulate_time(monkeypatch, slower_than_expected=1)
    monkeypatch.setattr("ktgraph.execution.packing.MOST_GRAPHS", 1)
    finish, cut = finals.Coordinator.finish, []

    def out_of_time_in_the_second_seed(coordinator, trials):
        if trials and trials[0].seed == 2 and not cut:
            cut.append(finish(coordinator, trials[:1]))
            raise finals.OutOfTime
        finish(coordinator, trials)

    monkeypatch.setattr(finals.Coordinator, "finish", out_of_time_in_the_second_seed)
    assert search(data, tmp_path, finals=2, budget=300).result["seeds"] == [1]
    assert ktgraph.search(out=tmp_path, budget=400, trials=12).result["seeds"] == [3, 4]


def test_an_abandoned_extension_leaves_the_earlier_result(data, tmp_path, monkeypatch):
    internals.simulate_time(monkeypatch, slower_than_expected=1)
    earlier = search(data, tmp_path, finals=1, trials=None, budget=20).result
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 15)
        ktgraph.search(out=tmp_path, budget=200)
    assert ktgraph.search(out=tmp_path, budget=20).result == earlier


def test_a_refused_strategy_is_not_stored(study, finished):
    assert "--keep" in refusal("search", out=study, strategy="exhaustive")
    assert answer("search", out=study) == finished[1]


def test_restrictions_that_overlap_mean_the_same_in_any_order_and_resume(data, tmp_path):
    keep = ["--keep", "node-to-node.gate=through,cutoff", "--keep", "aux-to-target.gate=through"]
    options = samples.SEARCH | {"trials": 2, "finals": 0, "space": "semi-supervised"}
    for words in (keep, keep[2:] + keep[:2]):
        assert run("search", *words, data=data, out=tmp_path, **options).status == 0


def test_models_that_the_user_kept_are_not_resized(data, tmp_path):
    study = search(data, tmp_path, aux_models=None, space="dcl", keep="aux.model=resnet32,wrn28_2", trials=1)
    assert study.rounds[0].space.models == ["resnet32", "wrn28_2"]


def test_a_gate_of_the_users_is_asked_for_when_a_study_resumes_without_it(data, tmp_path, forget_plugins):
    @ktgraph.register_gate
    def half(signal):
        return signal.progress.new_tensor(0.5)

    (tmp_path / "space.yaml").write_text("choices: {node-to-node.gate: [half]}")
    search(data, tmp_path / "study", space=tmp_path / "space.yaml", trials=9)
    forget_plugins()
    assert "'half', which needs its --plugin" in refusal("search", out=tmp_path / "study", trials=10)


def test_running_a_finished_search_again_adds_no_draws(data, tmp_path):
    study = search(data, tmp_path, strategy="random", trials=500, steps=1, nodes=1)
    before = answer("analyze", tmp_path)["rounds"]
    ktgraph.search(out=study.folder)
    assert answer("analyze", tmp_path)["rounds"] == before


def test_a_run_on_the_same_few_labels_can_teach_a_search(tmp_path):
    data = samples.images(150)
    ktgraph.train("supervised", data, out=tmp_path / "run", **samples.QUICK)
    study = search(data, tmp_path / "study", aux_models=f"run:{tmp_path / 'run'}", trials=9)
    assert study.result["validation"]["folds"] == 1


def test_decoding_large_photos_counts_against_the_budget(tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr("ktgraph.training.sizing.DECODED_PER_SECOND", 0.01)
    photos = samples.write_photos(tmp_path / "photos", 30)
    assert "would do" in refusal("search", data=photos, out=tmp_path / "out", budget="5m", **samples.SEARCH)


def test_a_small_budget_shortens_the_runs_and_still_searches(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "slowness", lambda costs: 1.0)
    monkeypatch.setattr("ktgraph.devices.kinds.Cpu.work_rate", lambda *_: 6e11)
    data, space = ktgraph.load_data("digits", labels=30), ktgraph.load_space("semi-supervised")
    small, large = (
        budget.fit_to_budget(data, {"device": "cpu", "budget": s}, space, time.monotonic()) for s in (15, 300)
    )
    assert (small.setup.settings.steps, large.setup.settings.steps) == (300, 800)
    assert small.finals.seeds < large.finals.seeds


def test_the_budget_is_announced_as_it_was_given(study):
    assert "budget 2m30s," in run("search", out=study, budget="150s", trials=12).err


def test_a_backbone_that_is_slower_than_its_hardware_suggests_gets_fewer_images(backbone, monkeypatch):
    monkeypatch.setattr(budget, "slowness", lambda costs: 1.0)
    monkeypatch.setattr("ktgraph.engine.costs.Costs.feature_seconds", lambda self, passes: 0.02 * passes)
    data, space = ktgraph.load_data("digits", labels=100), ktgraph.load_space("semi-supervised")

    def planned(each_image):
        """The seconds that the features would really take."""
        monkeypatch.setattr(
            pace, "timeit", SimpleNamespace(repeat=lambda *_, **__: [pace.TIMED_IMAGES * each_image])
        )
        given = {"device": "cpu", "budget": 300, "backbone": str(backbone), "image_size": 32}
        settings = budget.fit_to_budget(data, given, space, time.monotonic()).setup.settings
        pool = settings.pool_size or data.counts["unlabelled"]
        return each_image * ((100 + pool) * settings.draws + data.counts["val"] + data.counts["test"])

    assert 100 < planned(0.02) <= 150
    assert 100 < planned(0.08) <= 150
