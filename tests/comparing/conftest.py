import pytest
import samples

from ktgraph.engine import jobs


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Noisy enough that seeds and methods differ. Validation comes from the hidden labels."""
    parts = {"train": samples.images(150, 1), "test": samples.images(60, 3)}
    return samples.write_npz(tmp_path_factory.mktemp("data") / "data.npz", parts)


@pytest.fixture
def trained(monkeypatch):
    """The seed and the first step of each graph that is trained."""
    found, begin = [], jobs._Training.__init__

    def noting(self, trainer, job, start, clock):
        found.extend([(job.seed, start)] * len(job.graphs))
        begin(self, trainer, job, start, clock)

    monkeypatch.setattr(jobs._Training, "__init__", noting)
    return found
