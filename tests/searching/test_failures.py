"""Cohorts, disks and renames that fail."""

import errno
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

import pytest
import samples
import torch
from commands import answer, refusal, run

import ktgraph
from ktgraph.engine.trainer import Trainer
from ktgraph.searching import coordinator
from ktgraph.utils import files

OPTIONS = samples.SEARCH | {"strategy": "random", "finals": 0, "steps": 2}


def exhaust_memory(monkeypatch, when):
    """The allocator's own failure, for the cohorts whose plans `when` picks."""
    cohort = Trainer.cohort

    def greedy(trainer, plans, *arguments, **options):
        torch.empty(2**60 * bool(when(plans)), dtype=torch.uint8)
        return cohort(trainer, plans, *arguments, **options)

    monkeypatch.setattr(Trainer, "cohort", greedy)


def states(folder):
    return [(trial["state"], trial["error"]) for trial in ktgraph.Study(folder).trials()]


def test_a_cohort_that_runs_out_of_memory_is_split(data, tmp_path, monkeypatch):
    exhaust_memory(monkeypatch, lambda plans: len(plans) > 3)
    answer("search", data=data, out=tmp_path, **OPTIONS)
    assert states(tmp_path) == [("complete", None)] * OPTIONS["trials"]


def test_a_failure_that_passes_is_not_held_against_the_trial(data, tmp_path, monkeypatch):
    failures = iter([True, True])
    exhaust_memory(monkeypatch, lambda plans: next(failures, False))
    answer("search", data=data, out=tmp_path, **OPTIONS | {"trials": 1})
    assert states(tmp_path) == [("complete", None)]


def test_a_search_in_which_everything_fails_stops_with_the_cause_and_can_go_on(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        exhaust_memory(patch, lambda plans: True)
        assert "every known method failed: out of memory" in refusal(
            "search", data=data, out=tmp_path, **OPTIONS
        )
    assert set(states(tmp_path)) == {("failed", "out of memory")}
    answer("search", out=tmp_path)
    assert set(states(tmp_path)) == {("complete", None)}


def test_a_part_that_keeps_raising_is_recorded_and_in_the_end_stops_the_search(data, tmp_path, monkeypatch):
    @ktgraph.register_gate
    def faulty(signal):
        return 1 / 0 if signal.progress == 0 else signal.progress

    monkeypatch.setattr(coordinator, "MOST_FAILURES", 3)
    (space := tmp_path / "space.yaml").write_text("choices: {target-to-target.gate: [faulty]}")
    message = refusal("search", data=data, out=tmp_path / "study", **OPTIONS | {"space": space, "trials": 99})
    assert "all failed: ZeroDivisionError: division by zero (test_failures.py" in message
    assert sum("ZeroDivisionError" in str(error) for _, error in states(tmp_path / "study")) == 3


@pytest.mark.parametrize("place", ["weights", ".ktgraph-new-best"])
def test_a_full_disk_is_named_and_leaves_the_study_whole(study, monkeypatch, place):
    write_bytes, before = Path.write_bytes, samples.weights(study / "best")

    def half_written(path, content):
        if path.parent.name != place:
            return write_bytes(path, content)
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half_written)
        result = run("search", out=study, trials=samples.SEARCH["trials"] + 1)
    assert result.status == 1
    assert f"No space left on device: {study / place}" in result.err
    assert samples.identical(samples.weights(study / "best"), before)
    assert not list(study.rglob(files.TEMPORARY))
    assert answer("search", out=study)["trials"] == samples.SEARCH["trials"] + 1
    assert samples.identical(samples.weights(study / "earlier" / "A"), before)


def test_records_that_cannot_grow_are_a_full_disk(study, monkeypatch):
    connect, before = sqlite3.connect, answer("trials", study)

    def cramped(*arguments, **options):
        (database := connect(*arguments, **options)).execute("PRAGMA max_page_count = 1")  # its present size
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        result = run("search", out=study, trials=60)
    assert result.status == 1
    assert f"No space left on device: {study / 'records.sqlite'}" in result.err
    assert answer("trials", study)[: len(before)] == before


def test_the_winner_is_whole_at_every_rename_and_the_one_before_is_kept(study, monkeypatch):
    rename, before, seen = Path.rename, samples.weights(study / "best"), []

    def watched(path, target):
        moved = rename(path, target)
        seen.append(ktgraph.Run(study).result["graph_key"])
        return moved

    monkeypatch.setattr(Path, "rename", watched)
    answer("search", out=study, trials=samples.SEARCH["trials"] + 1)
    assert seen
    assert not (study / "best").is_symlink()
    assert not samples.identical(samples.weights(study / "best"), before)
    assert samples.identical(samples.weights(study / "earlier" / "A"), before)


def test_a_kill_between_the_two_renames_loses_no_winner(study, monkeypatch):
    rename, before = Path.rename, samples.weights(study / "best")

    def fatal(path, target):
        if target.name == "best":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", fatal)
        assert run("search", out=study, trials=samples.SEARCH["trials"] + 1).status == 130
    assert not (study / "best").exists()
    assert samples.identical(samples.weights(ktgraph.Run(study).folder), before)
    answer("search", out=study, budget="1s")
    assert ktgraph.Run(study).result
    assert any(samples.identical(samples.weights(each.parent), before) for each in study.rglob("run.json"))


def test_what_a_killed_process_was_writing_is_cleared_away(study, tmp_path, monkeypatch):
    (leftover := study / "weights" / ".ktgraph-0123abcd.safetensors").write_bytes(b"half")
    answer("search", out=study)
    assert not leftover.exists()

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (dead := tmp_path / f"{files.SCRATCH}dead").mkdir()
    (dead / "held").touch()
    with files.scratch() as living, files.scratch():
        assert living.exists()
        assert not dead.exists()


@pytest.mark.parametrize("strategy", ["random", "exhaustive"])
def test_a_study_that_was_killed_before_its_first_record_is_read_and_resumed(data, tmp_path, strategy):
    answer("search", data=data, out=tmp_path, **OPTIONS | {"trials": 1, "nodes": 1, "strategy": strategy})
    (tmp_path / "records.sqlite").write_bytes(b"")
    assert "only just been started" in refusal("trials", tmp_path)
    assert answer("search", out=tmp_path)["trials"] == 1


def test_a_disk_without_locks_is_refused(study, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    assert "no file locks" in refusal("search", out=study)
    assert answer("trials", study)


def test_a_study_from_a_newer_version_is_refused(study):
    (study / "study.json").write_text('{"format": 99}')
    for words in (["search", "--out", study], ["trials", study]):
        assert "Upgrade" in refusal(*words)


def test_a_winner_that_was_deleted_is_delivered_again(study):
    shutil.rmtree(study / "best")
    assert answer("search", out=study)["best"]["graph_key"] == ktgraph.Run(study).result["graph_key"]
