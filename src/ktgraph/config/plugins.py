"""A user's own models, gates, losses and methods. They are stored by name, with a hash of their source."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from ktgraph.config.fingerprints import reach_hash, source_hash
from ktgraph.graph.gates import GATES
from ktgraph.graph.losses import EMBEDDING_LOSSES, LOSSES
from ktgraph.graph.methods import METHODS
from ktgraph.graph.nodes import NOT_MODELS
from ktgraph.models.registry import MODELS, SCRATCH_LR, Model
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest

Parts = dict[tuple[str, str], tuple[Any, str, str | None]]
REGISTRIES: dict[str, dict[str, Any]] = {
    "model": MODELS,
    "gate": GATES,
    "loss": LOSSES,
    "embedding loss": EMBEDDING_LOSSES,
    "method": METHODS,
}
_hashes: dict[tuple[str, str], str] = {}
_adopted: dict[tuple[str, str], str | None] = {}  # a worker cannot read the user's source itself
_loading: list[str] = []  # the text of the plugin file that is being run


def register_model[Function: Callable[..., Any]](
    factory: Function, name: str | None = None, *, lr: float = SCRATCH_LR
) -> Function:
    """Name a `factory(channels, classes)` that returns an `nn.Module` from N×C×H×W images to logits."""
    takes = [p for p in inspect.signature(factory).parameters.values() if p.kind != p.KEYWORD_ONLY]
    only_classes = len(takes) == 1 and takes[0].kind != takes[0].VAR_POSITIONAL
    build = (lambda channels, classes: factory(classes)) if only_classes else factory
    _register("model", name or name_of(factory), Model(build, lr, origin=factory), factory)
    return factory


def register_gate[Function: Callable[..., Any]](gate: Function) -> Function:
    """Name a `gate(signal)` that returns one value for each example, or one for all."""
    _register("gate", name_of(gate), gate, gate)
    return gate


def register_loss[Function: Callable[..., Any]](loss: Function, *, embeddings: bool = False) -> Function:
    """Name a `loss(source, receiver, temperature)` with one value for each example.

    It takes log-probabilities or, with `embeddings`, the source's embedding and the receiver's guess at it.
    """
    kind, other = ("embedding loss", "loss") if embeddings else ("loss", "embedding loss")
    if name_of(loss) in REGISTRIES[other]:
        raise InputError(f"there is already a loss called {name_of(loss)!r}. Give yours another name.")
    _register(kind, name_of(loss), loss, loss)
    return loss


def register_method[Function: Callable[..., Any]](method: Function) -> Function:
    """Name a `method(aux)` that returns a graph. Searches run it with the known methods."""
    _register("method", name_of(method).replace("_", "-"), method, method)
    return method


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else f"custom_{_source_hash(function)[:6]}"


def is_plugin(kind: str, name: str) -> bool:
    return (kind, name) in _hashes


def source_hashes(names: Collection[str] | None = None, only: str | None = None) -> dict[str, str]:
    """Of each part's own source, and of the user's other code and values that it reaches. `only` is a kind."""
    found = {}
    for (kind, name), own in _hashes.items():
        if (names is None or name in names) and only in (None, kind):
            found[f"{kind} {name!r}"] = own
            if reach := _reach(kind, name):
                found[f"code or a value that the {kind} {name!r} uses"] = reach
    return found


def training_parts() -> Parts:
    """Each registered model, gate and loss with its hashes, for another process to `adopt`."""
    return {
        (kind, name): (REGISTRIES[kind][name], own, _reach(kind, name))
        for (kind, name), own in _hashes.items()
        if kind != "method"
    }


def adopt(parts: Parts) -> None:
    for (kind, name), (entry, own, reach) in parts.items():
        REGISTRIES[kind][name], _hashes[kind, name], _adopted[kind, name] = entry, own, reach


def _reach(kind: str, name: str) -> str | None:
    if (kind, name) in _adopted:
        return _adopted[kind, name]
    entry = REGISTRIES[kind][name]
    return reach_hash(entry.origin if kind == "model" else entry)


def load_plugins(paths: Iterable[str | Path]) -> None:
    for path in map(Path, paths):
        name = f"ktgraph_plugin_{digest(str(path.resolve()))}"
        spec = importlib.util.spec_from_file_location(name, path)
        if not (path.is_file() and spec and spec.loader):
            raise InputError(f"--plugin: {path} is not a Python file.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        source = path.read_bytes()
        _loading.append(source.hex())
        try:
            # Not through the loader, whose cached bytecode can outlive a quick edit.
            exec(compile(source, path.resolve(), "exec", dont_inherit=True), vars(sys.modules[name]))
        except Exception as error:
            raise InputError(f"--plugin: {path} failed with {type(error).__name__}: {error}") from error
        finally:
            _loading.pop()


def _register(kind: str, name: str, entry: Any, function: Callable[..., Any]) -> None:
    if (name in REGISTRIES[kind] and not is_plugin(kind, name)) or name in NOT_MODELS:
        raise InputError(f"{name!r} is a built-in {kind}. Give yours another name.")
    REGISTRIES[kind][name] = entry
    _hashes[kind, name] = _source_hash(function)
    _adopted.pop((kind, name), None)


def _source_hash(function: Callable[..., Any]) -> str:
    return digest(_loading[-1]) if _loading else source_hash(function)
