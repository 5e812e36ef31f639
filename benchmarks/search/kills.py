"""Whether searches and runs survive SIGKILL at random moments.

Each is the real command, and fails with an assertion if anything is lost, doubled or different.
"""

import collections
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import ktgraph
from ktgraph.utils.errors import InputError

DIGITS = ["--data=digits", "--labels=30", "--model=tiny", "--device=cpu", "--batch-size=16"]
METHODS = ("mean-teacher", "distillation", "noisy-student", "flexmatch")
PATIENCE = 180  # seconds


def start(*words, **environment):
    command = [sys.executable, "-m", "ktgraph", *map(str, words)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return psutil.Popen(command, env=os.environ | environment, text=True, start_new_session=True, **pipes)


def until(condition):
    limit = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < limit, "nothing happened"
        time.sleep(0.02)
    return value


def workers_of(coordinator):
    workers = []
    for child in coordinator.children():
        with suppress(psutil.NoSuchProcess):  # such as the last victim
            workers += [child] * ("--process-name" in child.cmdline())
    return workers


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def trials_of(folder):
    with suppress(InputError):  # it has not begun
        return ktgraph.Study(folder).trials()
    return []


def saves_in(folder):
    with suppress(FileNotFoundError):
        return {(path, path.stat().st_mtime_ns) for path in folder.rglob("[!.]*") if is_checkpoint(path)}
    return set()


def is_checkpoint(path):
    return path.suffix == ".partial" or "checkpoint" in path.parent.name + path.stem


def await_progress(process, folder):
    before = saves_in(folder)
    until(lambda: process.poll() is not None or saves_in(folder) - before)


def killed_search(folder, words, victims, generator, longest_pause):
    """Each of `victims` is a `worker`, the `coordinator`, or `ctrl-c` for them all. Returns those that landed."""
    words = ["search", *words, "--strategy=exhaustive", "--workers=2", f"--out={folder}"]
    process, finished, kills = start(*words), {}, collections.Counter()

    def check():
        now = {trial["id"]: trial for trial in trials_of(folder)}
        assert all(now[number] == trial for number, trial in finished.items()), "a finished trial changed"
        finished.update({number: trial for number, trial in now.items() if trial["state"] != "running"})
        return list(now.values())

    try:
        for number, victim in enumerate(victims, 1):
            await_progress(process, folder / "checkpoints")
            time.sleep(generator.uniform(0, longest_pause))
            check()
            workers = until(lambda: process.poll() is not None or workers_of(process))  # noqa: B023
            if process.poll() is not None:
                break
            kills[victim] += 1
            if victim == "worker":
                generator.choice(workers).kill()
            else:
                os.killpg(process.pid, signal.SIGINT) if victim == "ctrl-c" else process.kill()
                errors = process.communicate()[1]
                assert process.returncode == (130 if victim == "ctrl-c" else -signal.SIGKILL), errors
                assert "Traceback" not in errors, errors
                until(lambda: all(map(is_gone, workers)))  # noqa: B023
                check()
                # Saving so often is slow, and after the last kill it serves nothing.
                process = start(*words, *["--checkpoint-every=60s"] * (number == len(victims)))
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    study, trials = ktgraph.Study(folder), check()
    assert {trial["state"] for trial in trials} == {"complete"}
    space = set(map(ktgraph.graph_key, study.rounds[0].space.graphs("tiny")))
    searched = [trial["graph_key"] for trial in trials if trial["origin"] != "final"]
    assert sorted(searched) == sorted(space | study.known_methods.keys())
    assert not [*folder.glob("checkpoints/*"), *folder.rglob(".????????.*")]
    assert study.best.result["graph_key"] == study.result["best"]["graph_key"]
    return kills


def killed_run(folder, words, kills, generator, longest_pause):
    """Returns the kills that landed, the weights after them, and those of a run left alone."""

    def train(name):
        place = folder / name
        return start("train", *words, f"--out={place / 'run'}", KTGRAPH_CACHE=str(place / "cache"))

    landed = 0
    for _ in range(kills):
        await_progress(process := train("killed"), folder / "killed")
        time.sleep(generator.uniform(0, longest_pause))
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.communicate()
        landed += process.returncode == -signal.SIGKILL
    for name in ("killed", "whole"):
        errors = (process := train(name)).communicate()[1]
        assert process.returncode == 0, errors
    return landed, *(
        (folder / name / "run" / "model.safetensors").read_bytes() for name in ("killed", "whole")
    )


def search(folder, generator, kills):
    space = ["--space=collaborative", "--nodes=3", "--aux-models=tiny", "--keep=label-to-node.gate=through"]
    words = [*DIGITS, *space, "--steps=40", "--finals=2", "--checkpoint-every=0.2s"]
    victims = [*generator.choices(["worker", "coordinator"], [5, 1], k=kills - 1), "coordinator"]
    landed = killed_search(folder / "study", words, victims, generator, 0.8)
    trials = trials_of(folder / "study")
    print(f"{dict(landed)} kills; {len(trials)} trials, each complete and recorded once")


def runs(folder, generator, kills):
    for method in METHODS:
        words = [method, *DIGITS, "--steps=1000", "--checkpoint-every=0.1s"]
        landed, killed, whole = killed_run(folder / method, words, kills, generator, 0.8)
        assert killed == whole, f"{method} ends with other weights"
        print(f"{method}: {landed} kills, and identical weights", flush=True)


def main(search_kills: int = 50, run_kills: int = 5):
    with TemporaryDirectory() as name:
        os.environ["KTGRAPH_CACHE"] = str(Path(name, "cache"))
        search(Path(name), random.Random(0), search_kills)
        runs(Path(name), random.Random(0), run_kills)
