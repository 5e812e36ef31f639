"""What `ktgraph data` reads from a layout of files."""

import json

from commands import run


def read(source, *words, **options):
    """Each class's training and test images, the number of unlabelled ones, and what was said."""
    result = run("data", source, "--json", *words, **options)
    assert result.status == 0, result.err
    found = json.loads(result.out)
    assert not found["skipped"]
    counts = {
        name: (each["labelled"] + each["val"], each["test"]) for name, each in found["by_class"].items()
    }
    return counts, found["unlabelled"], result.err


def pets(*folders, count=2):
    return {f"{folder}/{name}": count for folder in folders for name in ("cat", "dog")}


def names_in(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*.png"))
