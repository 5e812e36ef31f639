"""Nothing of the user's is deleted or overwritten, and a damaged cache is made again."""

import errno
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import samples
from commands import answer, printed, refusal, run

import ktgraph

HEAD = samples.QUICK | {"model": "linear", "image_size": 32, "draws": 3}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")
    return {folder / name: f"my {name}".encode() for name in names}


@pytest.fixture
def photos(tmp_path):
    return samples.write_photos(tmp_path / "photos", 18)


def test_a_cache_on_the_users_own_disk_takes_only_its_own_files_away(empty_cache, backbone, tmp_path):
    photos = samples.write_photos(empty_cache / "images", 12)
    plant(empty_cache, "features/0123456789abcdef/plain/a.npy", "teachers/0123456789abcdef.safetensors")
    (dated,) = plant(empty_cache, "teachers/.20240101.notes.txt")
    os.utime(dated, (0, 0))
    before = contents(empty_cache)
    answer("train", "distillation", data=photos, out=tmp_path / "run", backbone=backbone, **HEAD)
    assert min(answer("cache")["bytes"].values()) > 0
    assert not any(answer("cache", "--clear")["bytes"].values())
    assert contents(empty_cache) == before


def test_hidden_files_in_the_output_folder_stay(photos, tmp_path):
    mine = plant(
        tmp_path / "out", ".20240101.notes.txt", ".lock", ".best/model.safetensors", ".a/.deadbeef.b"
    )
    answer(
        "search",
        data=samples.write_npz(tmp_path / "d.npz", samples.splits()),
        out=tmp_path / "out",
        **samples.SEARCH,
    )
    assert mine.items() <= contents(tmp_path / "out").items()


def test_what_the_user_keeps_in_a_study_outlasts_new_winners(tmp_path):
    data, study = samples.write_npz(tmp_path / "data.npz", samples.splits()), tmp_path / "study"
    answer("search", data=data, out=study, **samples.SEARCH)
    mine = plant(
        study, "best/model.onnx", "best/notes/a.txt", "weights/mine-1-2.safetensors", "checkpoints/x"
    )
    for trials in (13, 14):
        answer("search", out=study, trials=trials)
    answer("narrow", study, keep="label-to-target.gate=through")
    answer("search", out=study, trials=3)
    answer("narrow", study, "--undo")
    assert mine.items() <= contents(study).items()
    assert ktgraph.Run(study).manifest.round == "A"


def test_an_output_replaces_only_an_earlier_output(photos, tmp_path):
    study = tmp_path / "study"
    answer(
        "search", data=samples.write_npz(tmp_path / "d.npz", samples.splits()), out=study, **samples.SEARCH
    )
    commands = {
        "sheet.png": ("data", photos, "--preview", tmp_path / "sheet.png"),
        "graph.svg": ("show", "fixmatch", "--out", tmp_path / "graph.svg"),
        "report.html": ("report", study, "--out", tmp_path / "report.html"),
        "plots/rounds.svg": ("analyze", study, "--plots", tmp_path / "plots"),
        "model.onnx": ("export", study, "--out", tmp_path / "model.onnx"),
    }
    for name, words in commands.items():
        mine = plant(tmp_path, name)
        assert "left as it is" in refusal(*words)
        assert mine.items() <= contents(tmp_path).items()
        (tmp_path / name).unlink()
        printed(*words), printed(*words)


def test_a_preview_neither_replaces_a_training_photo_nor_becomes_one(photos):
    before = contents(photos)
    for place in (next(iter(before)), photos / "ant" / "sheet.png", photos / "previews" / "sheet.png"):
        assert "--preview" in refusal("data", photos, preview=place)
    assert contents(photos) == before


def zeroed(content):
    return bytes(len(content))


def end_zeroed(content):
    return content[:-200] + bytes(200)


def cut_short(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize("damage", [zeroed, end_zeroed, cut_short])
@pytest.mark.parametrize("pattern", ["*.pixels", "*.npz", "*.npy", "*.safetensors"])
def test_a_damaged_cache_entry_is_made_again(photos, backbone, empty_cache, tmp_path, pattern, damage):
    def train(name):
        answer("train", "distillation", data=photos, out=tmp_path / name, backbone=backbone, **HEAD)
        return samples.weights(tmp_path / name)

    before, files = train("before"), list(empty_cache.rglob(pattern))
    assert files
    for path in files:
        status = path.stat()
        path.write_bytes(damage(path.read_bytes()))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert samples.identical(train("after"), before)


def test_a_disk_that_fills_with_features_is_named(photos, backbone, empty_cache, tmp_path, monkeypatch):
    write_bytes = Path.write_bytes

    def full(path, content):
        if path.suffix == ".npy":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", full)
    result = run("train", "supervised", data=photos, out=tmp_path / "run", backbone=backbone, **HEAD)
    assert result.status == 1
    assert f"No space left on device: {empty_cache / 'features'}" in result.err


def test_csv_is_utf8_whatever_the_locale(photos, tmp_path):
    ktgraph.train("supervised", photos, out=tmp_path / "run", **samples.QUICK)
    cat = next(photos.rglob("*.png")).rename(tmp_path / "猫.png")
    command = [sys.executable, "-m", "ktgraph", "predict", tmp_path / "run", cat, "--csv"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert list(io.StringIO(output.decode()))[1].startswith(f"{cat},")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_names_that_are_not_utf8_reach_the_report(tmp_path):
    root = tmp_path / os.fsdecode(b"donn\xe9es")
    samples.write_photos(root, 36, names=(os.fsdecode(b"cr\xe8me"), "milk", "tea"))
    (root / "milk" / os.fsdecode(b"cass\xe9.png")).write_text("broken")
    result = answer("search", data=root, out=root.with_suffix(".study"), **samples.SEARCH)
    assert result["data"]["classes"] == ["crème", "milk", "tea"]
    answer("report", root.with_suffix(".study"), out=tmp_path / "report.html")
    assert "crème" in (tmp_path / "report.html").read_text("utf-8")
