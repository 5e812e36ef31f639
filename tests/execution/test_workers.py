import heapq
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import internals
import numpy as np
import pytest
import samples
import torch
from commands import flags, refusal

import ktgraph
from benchmarks.search import kills
from benchmarks.speed.coordinator import simulate
from ktgraph.devices import kinds, limits
from ktgraph.engine.clock import Clock
from ktgraph.engine.jobs import Job
from ktgraph.execution import placement
from ktgraph.execution.executor import Allocation, Executor, InProcessExecutor
from ktgraph.execution.packing import balance, divide
from ktgraph.execution.payload import arrays_of, payload_of
from ktgraph.execution.placement import open_executor
from ktgraph.execution.tasks import attempt, attempt_in_worker
from ktgraph.graph.canonical import canonical
from ktgraph.searching import prepare

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

SCRIPT = """
import json, multiprocessing, os, signal, sys
import torch
import ktgraph

print("the script began")
multiprocessing.set_start_method("spawn")
parent = os.getpid()

class Own(torch.nn.Sequential):
    def __init__(self, channels, classes):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(64 * channels, classes))

@ktgraph.register_gate
def halfway(signal):
    return signal.progress / 2

@ktgraph.register_loss
def deadly(source, receiver, temperature):
    if os.getpid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)
    return receiver.sum(-1)

import ktgraph.execution.executor
ktgraph.execution.executor.ATTEMPTS = 1
ktgraph.search(out="study", model=Own, workers=2, strategy="exhaustive", **json.loads(sys.argv[1]))
"""


@posix
def test_a_script_with_no_guard_trains_its_own_parts_in_workers_and_a_deadly_one_fails_alone(data, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    choices = (
        "target-to-target.gate: [halfway], target-to-target.loss: [kl, deadly], target-to-target.view: [weak]"
    )
    (tmp_path / "space.yaml").write_text(f"nodes: 1\nchoices: {{{choices}, label-to-target.gate: [through]}}")
    options = samples.QUICK | {"data": str(data), "space": "space.yaml", "finals": 1, "lr": 0.001}
    del options["model"]
    ran = subprocess.run(
        [sys.executable, "script.py", json.dumps(options)], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout) == (0, "the script began\n"), ran.stderr
    trials = ktgraph.Study(tmp_path / "study").trials()
    searched = sorted((t["state"], t["error"]) for t in trials if t["origin"] == "proposed")
    assert searched == [
        ("complete", None),
        ("failed", "its worker was killed, which usually means out of memory"),
    ]
    assert {trial["state"] for trial in trials if trial["origin"] != "proposed"} == {"complete"}


@posix
def test_kills_and_ctrl_c_lose_no_trial_and_double_none(data, tmp_path, empty_cache):
    space = {"space": "collaborative", "nodes": 2, "aux_models": "tiny", "keep": "label-to-node.gate=through"}
    words = flags(
        **samples.QUICK | space | {"steps": 40, "finals": 1, "checkpoint_every": "0.01s"}, data=data
    )
    victims = ["worker", "coordinator", "ctrl-c"]
    assert list(kills.killed_search(tmp_path / "study", words, victims, random.Random(), 0.1)) == victims


def test_a_payload_holds_all_that_a_worker_needs(tmp_path, backbone):
    on_backbone = {"model": "linear", "backbone": backbone, "image_size": 32}
    run = ktgraph.train("supervised", samples.splits(), out=tmp_path / "run", **samples.QUICK | on_backbone)
    here = internals.Engine(**on_backbone, aux_models=f"run:{run.folder}")
    graph = canonical(ktgraph.load_graph("distillation", here.settings.aux_models).with_model("linear"))
    job = Job([graph], [tmp_path / "checkpoint"], 0, 6, 6, [0])
    payload = payload_of(here.trainer)
    shutil.rmtree(run.folder)
    there = payload.trainer(arrays_of(here.trainer))
    expected, actual = (attempt(each, job, Clock(60)).outcomes[0] for each in (here.trainer, there))
    internals.assert_same_weights(actual.weights, expected.weights, tolerance=0)


def test_a_part_that_cannot_travel_trains_here_unless_workers_were_asked_for(monkeypatch):
    lock = threading.Lock()

    @ktgraph.register_gate
    def locking(signal):
        with lock:
            return signal.progress

    monkeypatch.setattr(placement, "usable_cores", lambda: 2)
    trainer = internals.Engine().trainer
    assert isinstance(open_executor(trainer, Clock(60), {}), InProcessExecutor)
    with pytest.raises(ktgraph.InputError, match=r"cannot be sent to workers.*--workers 1"):
        open_executor(trainer, Clock(60), {"workers": 2})


class SideBySide(Executor):
    """Real training on a simulated clock, which is wound back after each task so that tasks overlap."""

    def __init__(self, trainer, clock, workers, elapsed):
        super().__init__(trainer, clock, Allocation(workers, 1, 1))
        self._elapsed, self._ending, self._numbers = elapsed, [], itertools.count()
        self.shift = self.worked = 0.0

    def _start(self, task):
        if is_free := len(self._running) < self.allocation.workers:
            began = self._elapsed()
            reply = attempt(self.trainer, task.work, Clock(1e9))
            seconds = self._elapsed() - began
            self.shift, self.worked = self.shift - seconds, self.worked + seconds
            end = time.monotonic() + seconds
            heapq.heappush(self._ending, (end, next(self._numbers), task, reply))
        return is_free

    def _collect(self, seconds):
        is_due = self._ending[0][0] <= time.monotonic() + seconds
        self.shift += max(self._ending[0][0] - time.monotonic(), 0) if is_due else seconds
        return [heapq.heappop(self._ending)[2:]] if is_due else []

    def _ask_to_stop(self):
        self._running.clear()
        self._ending.clear()

    def _cancel(self, task):
        pass


def side_by_side(monkeypatch, workers):
    elapsed, opened = internals.simulate_time(monkeypatch, slower_than_expected=1.3), []

    def open_simulated(trainer, clock, *_):
        opened.append(SideBySide(trainer, clock, workers, elapsed))
        return opened[-1]

    monkeypatch.setattr(time, "monotonic", lambda: elapsed() + sum(each.shift for each in opened))
    monkeypatch.setattr(prepare, "open_executor", open_simulated)
    return opened


@pytest.mark.parametrize(("strategy", "workers"), [("auto", 4), ("asha", 2)])
def test_the_budget_holds_and_all_workers_share_it(tmp_path, monkeypatch, empty_cache, strategy, workers):
    opened = side_by_side(monkeypatch, workers)
    options = samples.SEARCH | {"trials": None, "finals": 3, "budget": 25, "strategy": strategy}
    study = ktgraph.search(samples.splits(), out=tmp_path, **options)
    assert time.monotonic() == pytest.approx(25, rel=0.1)
    assert opened[0].worked > 0.7 * workers * 25
    assert study.result["best"]["seeds"] == 3
    assert "running" not in {trial["state"] for trial in study.trials()}


class Shuffled(InProcessExecutor):
    """Three workers, of which any may end first."""

    def __init__(self, trainer, clock, generator):
        super().__init__(trainer, clock, Allocation(3, 1, 1))
        self._generator = generator

    def _start(self, task):
        return len(self._running) < self.allocation.workers

    def _collect(self, seconds):
        task = self._generator.choice(list(self._running))
        return [(task, attempt(self.trainer, task.work, self.clock))]


def test_with_no_budget_the_default_workers_repeat_whichever_ends_first(data, tmp_path, monkeypatch):
    def searched(seed):
        monkeypatch.setattr(
            prepare, "open_executor", lambda *given: Shuffled(*given[:2], random.Random(seed))
        )
        options = samples.SEARCH | {"trials": 30, "finals": 0, "steps": 3, "strategy": "asha"}
        trials = ktgraph.search(data, out=tmp_path / str(seed), **options).trials()
        return [(trial["graph_key"], trial["state"], trial["score"]) for trial in trials]

    assert searched(1) == searched(2)


def test_a_coordinator_that_took_no_time_would_keep_every_worker_busy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    busy, trials, _ = simulate(64, cohort=2, turns=3, strategy="auto", stopwatch=lambda: 0.0)
    assert busy > 0.99
    assert len({(trial["graph_key"], trial["steps"]) for trial in trials}) == len(trials) > 3 * 64


@pytest.mark.parametrize("parts", range(1, 9))
def test_dividing_cohorts_keeps_every_graph_once_and_evens_the_cost(parts):
    cohorts = [[3, 1, 1, 1], [1, 1]]
    pieces = divide(cohorts, float, parts)
    assert [cost for piece in pieces for cost in piece] == [3, 1, 1, 1, 1, 1]
    assert len(pieces) == np.clip(parts, 2, 6)
    assert max(map(sum, pieces)) == (6 if parts < 3 else 3)


def test_cohorts_are_cut_for_workers_to_end_together_and_no_further():
    assert list(map(len, balance([[1] * 9, [1] * 3], float, 2))) == [3, 3, 3, 3]
    assert list(map(len, balance([[1] * 9, [1] * 10], float, 2))) == [10, 9]


def machine(monkeypatch, *, device="cpu", model="tiny", cores=8, gpus=0, gigabytes=64):
    monkeypatch.setattr(placement, "usable_cores", lambda: cores)
    monkeypatch.setattr(placement, "host_memory", lambda: gigabytes * 1e9)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    return SimpleNamespace(device=device, model=model)


@pytest.mark.parametrize(
    ("hardware", "asked", "expected"),
    [
        ({"cores": 16}, None, {"workers": 16, "threads": 1, "lone_threads": 16}),
        ({"cores": 16, "model": "resnet32"}, None, {"workers": 8, "threads": 2}),
        ({"cores": 16, "gigabytes": 8}, None, {"workers": 4, "threads": 4, "sharers": 4}),
        ({"cores": 1}, None, {"workers": 1}),
        ({"device": "cuda", "gpus": 4}, None, {"workers": 4, "units": 4, "sharers": 1}),
        ({"device": "cuda", "gpus": 1}, None, {"workers": 1}),
        ({"device": "cuda:1", "gpus": 4}, None, {"workers": 1}),
        ({"device": "cuda", "gpus": 2}, 6, {"workers": 6, "units": 2, "sharers": 3}),
        ({"device": "cuda:1", "gpus": 4}, 2, {"workers": 2, "units": 0, "sharers": 2}),
    ],
)
def test_the_allocation_follows_from_the_hardware(monkeypatch, hardware, asked, expected):
    assert vars(placement.allocate(machine(monkeypatch, **hardware), asked, 3600)).items() >= expected.items()


def test_short_work_starts_no_processes(monkeypatch):
    assert placement.allocate(machine(monkeypatch), None, 5).workers == 1


def test_a_worker_takes_its_gpu_before_it_builds_anything(monkeypatch):
    calls, trainer = [], internals.Engine().trainer
    monkeypatch.setattr(kinds.Cpu, "use_unit", lambda self, number: calls.append(number))
    monkeypatch.setattr("ktgraph.execution.payload.Trainer", lambda *_: calls.append("built"))
    payload_of(trainer).trainer(arrays_of(trainer), 3)
    assert calls == [3, "built"]


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": "1000", "job/step/memory.max": "max", "job/cpu.max": "150 100"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": "1000"}),
    ],
)
def test_the_limits_of_a_cgroup_and_of_those_above_it_count(tmp_path, monkeypatch, line, files):
    for name, text in {"own": line, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "cpu_count", lambda: 6)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert limits.host_memory() == 1000
    assert limits.usable_cores() == (2 if "job/cpu.max" in files else 6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workers": 0}, "at least 1"),
        ({"workers": 10**6}, "do not fit"),
        ({"workers": 2, "ray": "auto"}, "Give one"),
    ],
)
def test_bad_numbers_of_workers_are_refused(data, tmp_path, options, words):
    assert words in refusal("search", data=data, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_part_that_exits_in_a_worker_fails_its_job_and_not_the_coordinator(tmp_path):
    @ktgraph.register_gate
    def leaving(signal):
        sys.exit(0)

    graph = ktgraph.load_graph("supervised").with_edge(
        "target", "target", loss="kl", gate="leaving", view="weak"
    )
    job = Job([canonical(graph.with_model("tiny"))], [tmp_path / "checkpoint"], 0, 6, 6)
    assert "SystemExit" in attempt_in_worker(internals.Engine().trainer, job, 1, Clock(60)).cause
