import os
import tempfile

# Before torch is imported, here or in a subprocess.
os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
os.environ["HF_HUB_CACHE"] = os.path.join(tempfile.gettempdir(), "ktgraph-no-weights")  # noqa: PTH118

import json
import shutil

import pytest
import samples
from commands import answer

from ktgraph.config import plugins
from ktgraph.utils.console import quiet


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KTGRAPH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("KTGRAPH_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def notes_are_on():
    """A test that plays a worker turns them off for the whole process."""
    quiet(False)


@pytest.fixture(autouse=True)
def forget_plugins():
    """Unregisters what the test has registered: when it ends, and whenever it calls this."""
    registries = [*plugins.REGISTRIES.values(), plugins._hashes]
    before = [dict(registry) for registry in registries]

    def forget():
        for registry, entries in zip(registries, before, strict=True):
            registry.clear()
            registry.update(entries)

    yield forget
    forget()


def weights_folder(folder, architecture):
    import timm
    import torch
    from safetensors.torch import save_file

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_file(timm.create_model(architecture).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture}))
    return folder


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A timm weights folder, with random weights."""
    return weights_folder(tmp_path_factory.mktemp("backbone"), "test_resnet")


@pytest.fixture(scope="session")
def solved(backbone, tmp_path_factory):
    """The options of solved heads on two backbones."""
    second = weights_folder(tmp_path_factory.mktemp("backbone"), "test_vit")
    return {"backbone": f"{backbone},{second}", "image_size": 32, "precision": "fp32", "device": "cpu"}


@pytest.fixture(params=["pixels", "features"])
def reading(request):
    """The options of a network that reads pixels, and of a head that reads cached features."""
    if request.param == "pixels":
        return {"model": "tiny"}
    return {"model": "mlp", "backbone": request.getfixturevalue("backbone"), "image_size": 32, "draws": 4}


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
