import errno
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ktgraph.data.dataset import load_data
from ktgraph.data.images import decode
from ktgraph.utils.errors import InputError


def assert_current(root, splits):
    np.testing.assert_array_equal([Image.open(root / name) for name in splits.names], splits.images)


def test_only_new_and_changed_files_are_decoded(photos, decoded, noise):
    root = photos(a=5, b=5)
    changed = root / "a" / "changed.bmp"
    Image.fromarray(noise(8, 8, 3)).save(changed)
    before = load_data(root).split()
    assert isinstance(before.images, np.memmap)
    pixels_before = np.array(before.images)
    load_data(root, labels=4, split_seed=1).split()
    assert len(decoded) == 11

    status = changed.stat()
    Image.fromarray(noise(8, 8, 3)).save(changed)
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns + 1000))
    (root / "b" / "5.png").unlink()
    (root / "a" / "0.png").rename(root / "b" / "moved.png")
    after = load_data(photos(b=1)).split()
    assert sorted(decoded[11:]) == [str(changed), str(root / "b" / "10.png")]
    assert_current(root, after)
    np.testing.assert_array_equal(before.images, pixels_before)


def test_unlabelled_images_past_the_limit_are_never_decoded(photos, decoded):
    data = load_data(photos(a=20, b=20, unlabelled=30), labels=4, val=4)
    smaller = set()
    for limit in (0, 5, 25, 62):
        splits = data.split(max_unlabelled=limit)
        pool = {splits.names[row] for row in splits.unlabelled}
        assert len(pool) == limit
        assert len(decoded) == len(splits.images) == 8 + limit
        assert smaller <= pool
        assert splits.assignment() == data.split(max_unlabelled=0).assignment()
        smaller = pool


@pytest.mark.parametrize("pattern", ["*.pixels", "*.npz"])
def test_a_damaged_cache_is_rebuilt(photos, cache, pattern):
    root = photos(a=3, b=3)
    load_data(root).split()
    for path in cache.rglob(pattern):
        os.truncate(path, 10)
    assert_current(root, load_data(root).split())


def test_a_passing_fault_of_the_disk_is_not_remembered(photos, monkeypatch):
    data, real_open = load_data(photos(a=3, b=3)), decode._open

    def faulty_open(path):
        if path.endswith("0.png"):
            raise OSError(errno.EIO, "Input/output error")
        return real_open(path)

    with monkeypatch.context() as patch:
        patch.setattr(decode, "_open", faulty_open)
        assert len(data.split().skipped) == 1
    assert data.split().skipped == ()


def test_old_versions_do_not_pile_up(photos, cache):
    for _ in range(6):
        load_data(photos(a=1, b=1)).split()
    assert len(list(cache.rglob("*.pixels"))) == 3


def test_too_little_disk_is_refused_before_decoding(photos, decoded, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 100}))
    with pytest.raises(InputError, match="KTGRAPH_CACHE"):
        load_data(photos(a=3, b=3)).split()
    assert decoded == []


def test_two_unguarded_scripts_share_a_cold_cache(photos, tmp_path, cache):
    root, script = photos(a=150, b=150), tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, sys, zlib\n"
        "from ktgraph import load_data\n"
        "from ktgraph.data.images import parallel\n"
        "multiprocessing.set_start_method('spawn')\n"
        "parallel.PROCESSES_FROM = 1\n"
        "print('started')\n"
        "print(zlib.crc32(load_data(sys.argv[1]).split().images))\n"
    )
    runs = [subprocess.Popen([sys.executable, script, root], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (run.communicate()[0].split() for run in runs)
    assert first == second
    assert len(first) == 2
    assert len(list(cache.rglob("*.pixels"))) == 1
    assert_current(root, load_data(root).split())
