"""Hashes of a user's code, and of all the user's other code and values that it reaches."""

import dis
import enum
import functools
import importlib.util
import inspect
import site
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ktgraph.utils.files import digest, file_digest

PLAIN = (type(None), int, float, complex, str, bytes, range, slice, enum.Enum, PurePath)
MUTATORS = ("append", "extend", "add", "update", "setdefault", "insert", "pop", "clear")
LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),  # ktgraph, also where it runs from a checkout
    "<frozen",
)


def source_hash(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return digest(source_hash(function.func), repr(function.args), repr(function.keywords))
    try:
        return digest(inspect.getsource(function))
    except (OSError, TypeError):  # typed at a prompt, or not a plain function
        return digest(getattr(function, "__qualname__", type(function).__qualname__))


def reach_hash(part: Any) -> str | None:
    """None for a function whose source says it all."""
    walk = _Walk(set(), set())
    while True:  # code that is found late may name more of an object that was met early
        names, state = set(walk.names), set(walk.state)
        walk = _Walk(set(names), set(state))
        found = walk.uses(part) if inspect.isfunction(part) and _is_own(part) else walk.describe(part)
        if (walk.names, walk.state) == (names, state):
            return digest(found) if found else None


class _Walk:
    """Of a module or an object, only the attributes that the code names count, so `args.budget` may change."""

    def __init__(self, names: set[str], state: set[str]) -> None:
        self.names = names
        self.state = state  # the names of what the code itself changes as it runs, such as a log
        self._seen: dict[int, Any] = {}  # it holds the values too, so that no id is used twice

    def uses(self, function: FunctionType) -> list[Any]:
        self._seen[id(function)] = function
        codes = list(_with_inner(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        self.names.update(each for code in codes for each in (*code.co_names, *_texts(code)))
        self.state |= _changed(steps)
        named = {s.argval: function.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                named[name] = cell.cell_contents
        named |= {"(defaults)": function.__defaults__, "(keyword defaults)": function.__kwdefaults__}
        found: list[Any] = [
            (name, self.describe(value))
            for name, value in sorted(named.items())
            if not (value is None or name in self.state or _is_library_import(name, value))
        ]
        found += filter(None, (_own_module_hash(s.argval) for s in steps if s.opname == "IMPORT_NAME"))
        try:
            inspect.getsource(function)
        except OSError:  # typed at a prompt, so only its bytecode can show an edit
            found += [(s.opname, self.describe(s.argval)) for s in steps]
        return found

    def describe(self, value: Any) -> Any:
        if isinstance(value, PLAIN):
            return repr(value.name if isinstance(value, PurePath) else value)
        if hasattr(type(value), "__array__"):
            array = value.detach().cpu().double() if hasattr(value, "detach") else value
            return digest(repr(array.__array__().tolist()))
        if isinstance(value, tuple):
            return list(map(self.describe, value))
        if id(value) in self._seen:
            return _name(value)
        self._seen[id(value)] = value
        if isinstance(value, list):
            return list(map(self.describe, value))
        if isinstance(value, Set):
            return sorted(repr(self.describe(each)) for each in sorted(value, key=repr))
        if isinstance(value, Mapping):
            return [(self.describe(key), self.describe(each)) for key, each in value.items()]
        if inspect.isfunction(value) and _is_own(value):
            return source_hash(value), self.uses(value)
        return _name(value), [
            (name, self.describe(each)) for name, each in sorted(self._inside(value).items())
        ]

    def _inside(self, value: Any) -> dict[str, Any]:
        if inspect.isclass(value):
            own = vars(value) if _is_own(value) else {}
            return self._named(own, methods=True) | ({"(bases)": value.__bases__} if own else {})
        if inspect.ismodule(value):
            return self._named(vars(value)) if _is_own(value) else {}
        if isinstance(value, functools.partial):
            return {"func": value.func, "args": value.args, "keywords": value.keywords}
        if inspect.ismethod(value):
            return {"func": value.__func__, "self": value.__self__}
        if isinstance(value, property):
            return {"get": value.fget}
        held = getattr(value, "__dict__", {})
        if hasattr(type(value), "state_dict") and callable(value):  # a network
            return {"(class)": type(value), "(layers)": repr(value), "(weights)": tuple(value.parameters())}
        if _is_own(type(value)) or isinstance(value, SimpleNamespace) or type(value).__name__ == "Namespace":
            return {"(class)": type(value), **self._named(held)}
        return {"(wraps)": wrapped} if (wrapped := getattr(value, "__wrapped__", None)) else {}

    def _named(self, attributes: Mapping[str, Any], *, methods: bool = False) -> dict[str, Any]:
        """A class's methods all count, since a library calls `forward` without the user's code naming it."""
        return {
            name: value
            for name, value in attributes.items()
            if (methods and inspect.isfunction(value))
            or (name in self.names and name not in self.state and not name.startswith("__"))
        }


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _with_inner(inner)


def _texts(code: CodeType) -> Iterator[str]:
    return (each for each in code.co_consts if isinstance(each, str))


def _changed(steps: list[dis.Instruction]) -> set[str]:
    """The outer variables, and their attributes, that these instructions assign to or add to."""

    def start(step: dis.Instruction) -> Any:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    # An expression such as `log.append` or `counts[key]` starts where its variable does.
    outer = {
        start(s): s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and s.argval != "self"
    }
    found = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    for step in steps:
        if start(step) in outer and step.opname == "STORE_ATTR":
            found.add(step.argval)
        elif start(step) in outer and (step.opname == "STORE_SUBSCR" or _is_mutator(step)):
            found.add(outer[start(step)])
    return found


def _is_mutator(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in MUTATORS


def _is_own(thing: Any) -> bool:
    """Libraries are recorded by their versions."""
    if inspect.isfunction(thing):
        return not thing.__code__.co_filename.startswith(LIBRARIES)
    if inspect.isclass(thing):
        module = inspect.getmodule(thing)
        return module is None or _is_own(module)
    places = [getattr(thing, "__file__", None), *getattr(thing, "__path__", ())]
    return thing.__name__ == "__main__" or any(p and not p.startswith(LIBRARIES) for p in places)


def _is_library_import(name: str, value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not _is_own(value)
    is_code = inspect.isfunction(value) or inspect.isclass(value)
    return is_code and value.__name__ == name and not (_is_own(value) or hasattr(value, "__wrapped__"))


def _own_module_hash(name: str) -> str | None:
    """For an import inside a function, which may not have run yet."""
    with suppress(ImportError, ValueError, OSError):
        spec = importlib.util.find_spec(name)
        if spec and spec.has_location and spec.origin and not spec.origin.startswith(LIBRARIES):
            return file_digest(Path(spec.origin))
    return None


def _name(value: Any) -> str:
    """Without its module, whose name depends on where a plugin is kept."""
    if inspect.ismodule(value):
        return "module"
    return str(getattr(value, "__qualname__", None) or getattr(value, "__name__", type(value).__qualname__))
