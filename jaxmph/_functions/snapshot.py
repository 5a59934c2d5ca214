"""Everything that a function can read, as one hashable value.

While its snapshot stays the same a function cannot have changed, so it need not be traced again.
Tracing takes milliseconds and a snapshot microseconds. Whatever cannot be seen into has no
snapshot, and is traced at every call.
"""

import dis
import functools
import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax
import jax.core
import numpy as np

T = TypeVar("T")

_LIBRARIES = {
    *("jax", "jaxlib", "equinox", "numpy", "scipy", "builtins", "math", "operator", "_operator"),
    *("functools", "itertools", "abc", "typing", "collections"),
}
_IMPURE = {  # names that reach state which a snapshot cannot follow
    *("open", "input", "eval", "exec", "globals", "vars", "getattr", "__import__", "__dict__"),
    *("random", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "io", "config"),
}
_PLAIN = (type(None), bool, int, str, bytes, range, slice, type(...), np.dtype)
_MOST_OBJECTS = 2000


class _Opaque(Exception):
    pass


class _Same:
    """Stands for an immutable object by its identity, and keeps that identity alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def snapshot(value: Any) -> Hashable | None:
    try:
        return _walk(value, (), {})
    except (_Opaque, RecursionError):
        return None


def _walk(value: Any, names: tuple[str, ...], seen: dict[int, tuple[int, Any]]) -> Hashable:
    """``names`` are those that the enclosing function's code mentions."""
    kind = type(value)
    if isinstance(value, _PLAIN):
        return kind, repr(value) if kind is slice else value
    if isinstance(value, float | np.generic):
        return kind, repr(value)
    if kind is np.ndarray and value.dtype != object:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, jax.core.Tracer) or len(seen) > _MOST_OBJECTS:
        raise _Opaque
    if isinstance(value, jax.Array) or getattr(kind, "_immutable", False):
        return _Same(value) if isinstance(value, jax.Array) else value
    if isinstance(value, types.ModuleType):
        if _is_library(value.__name__):
            return value
        if not names:
            raise _Opaque
        attributes = vars(value)
        return value, *(
            _walk(attributes[name], names, seen) for name in names if name in attributes
        )
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, types.FunctionType):
        return _walk_function(value, seen)
    return kind, *(_walk(part, (), seen) for part in _parts(value))


def _walk_function(function: types.FunctionType, seen: dict) -> Hashable:
    code, scope = function.__code__, function.__globals__
    try:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that is not yet bound
        raise _Opaque from None
    read = [*closure, function.__defaults__, function.__kwdefaults__, function.__dict__ or None]
    names: tuple[str, ...] = ()
    if not _is_library(scope.get("__name__", "")):
        names, global_names = _names(code)
        read += [scope[name] for name in global_names if name in scope]
    return code, *(_walk(part, names, seen) for part in read)


def _parts(value: Any) -> list:
    kind = type(value)
    if kind in (list, set, frozenset) or (
        issubclass(kind, tuple) and not hasattr(value, "__dict__")
    ):
        return [*value, kind] if hasattr(kind, "_fields") else list(value)
    if kind is dict:
        return [*value, *value.values()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        if _is_library(value.__module__):
            return [value.__module__, value.__qualname__]
        members = [
            v for k, v in vars(value).items() if k == "__call__" or not k.startswith(("__", "_abc"))
        ]
        operators = [v for v in vars(value).values() if isinstance(v, types.FunctionType)]
        return [*value.__bases__, *members, *operators]
    if callable(value) and _is_library(getattr(value, "__module__", None) or ""):
        bound = getattr(value, "__self__", None)
        if hasattr(value, "__name__") and (bound is None or isinstance(bound, types.ModuleType)):
            return [value.__module__, value.__name__, getattr(value, "__wrapped__", None)]
    if hasattr(value, "__wrapped__") and not isinstance(value, jax.custom_jvp | jax.custom_vjp):
        return [value.__wrapped__, getattr(value, "__dict__", None)]
    plain_class = all(base.__flags__ & (1 << 9) for base in kind.__mro__[:-1])  # written in Python
    if kind is types.SimpleNamespace or (plain_class and hasattr(value, "__dict__")):
        return [kind, vars(value)]
    raise _Opaque


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return (package in _LIBRARIES and "random" not in module) or package == "jaxmph"


@functools.lru_cache(maxsize=4096)
def _scan(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    names = list(code.co_names)
    instructions = list(dis.get_instructions(code))
    global_names = [
        each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    if any(each.opname == "IMPORT_NAME" for each in instructions):
        names.append("__import__")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            more = _scan(inner)
            names, global_names = [*names, *more[0]], [*global_names, *more[1]]
    return tuple(dict.fromkeys(names)), tuple(dict.fromkeys(global_names))


def _names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Every name that the code mentions, and those among them that are globals."""
    names = _scan(code)
    if not _IMPURE.isdisjoint(names[0]):
        raise _Opaque
    return names


class Memo(Generic[T]):
    """Remembers recent results for as long as what they were made from is unchanged."""

    def __init__(self, size: int) -> None:
        self._size, self._results = size, OrderedDict[Hashable, T]()
        self._lock = threading.RLock()

    def get(self, sources: Any, make: Callable[[], T]) -> T:
        key = snapshot(sources)
        if key is None:
            return make()
        with self._lock:  # threads that ask at once wait for one result
            result = self._results.pop(key, None)
            self._results[key] = result = make() if result is None else result
            if len(self._results) > self._size:
                self._results.popitem(last=False)
        return result
