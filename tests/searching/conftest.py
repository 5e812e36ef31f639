import shutil

import pytest
import samples
from commands import answer


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return samples.write_npz(tmp_path_factory.mktemp("data") / "data.npz", samples.splits())


@pytest.fixture(scope="session")
def finished(data, tmp_path_factory):
    """A random search, to be read only: its folder and what it printed."""
    folder = tmp_path_factory.mktemp("study")
    return folder, answer("search", data=data, out=folder, strategy="random", **samples.SEARCH)


@pytest.fixture
def study(finished, tmp_path):
    """A copy of the finished search."""
    return shutil.copytree(finished[0], tmp_path / "study")
