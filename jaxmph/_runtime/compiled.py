"""Compilation: tuned when we are called with data, plain inside a user's transformation."""

import contextlib
import functools
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.core
from jax import Array, lax

from .arrays import is_traced

T = TypeVar("T")

_CPU_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # our arrays are too small for library kernels
    "xla_cpu_prefer_vector_width": 512,
    # Keep the barriers of ``settled``, and leave the cores to our own threads.
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
FEW_CELLS = 40  # for one table this small, compiling takes far longer than any number of runs
_new_code: list[Callable] = []


@functools.cache
def _options(quick: bool) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    if not quick:
        return _CPU_OPTIONS
    older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return _CPU_OPTIONS | {"xla_backend_optimization_level": 0} | older


def compiled(*static: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Like ``jax.jit``. A call with ``quick=True`` compiles sooner and runs slower."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        plain = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def noting_each_trace(*arguments: object, **options: object) -> T:
            _new_code.append(function)
            return function(*arguments, **options)

        @functools.cache
        def tuned(quick: bool) -> Callable:
            return jax.jit(
                noting_each_trace, static_argnames=static, compiler_options=_options(quick)
            )

        @functools.wraps(function)
        def call(*arguments: object, quick: bool = False, **options: object) -> T:
            if is_traced((arguments, options)):
                return plain(*arguments, **options)
            if _new_code:
                _make_room()
            with jax.core.eval_context():  # data stays data, even beneath a user's jit
                try:
                    return tuned(quick)(*arguments, **options)
                except jax.errors.JaxRuntimeError as error:
                    if "compile option" not in str(error):
                        raise
                    return plain(*arguments, **options)  # a later XLA has dropped an option

        return call

    return decorate


def _make_room() -> None:
    """Each compiled model holds about a thousand memory maps, and Linux kills a process at its
    limit. So when they are two thirds gone, drop the compiled code."""
    _new_code.clear()
    with contextlib.suppress(OSError):
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > 2 * limit / 3:
            jax.clear_caches()
            gc.collect()


def settled(x: Array) -> Array:
    """Compute ``x`` once. XLA would otherwise recompute it inside each of its uses."""
    return lax.optimization_barrier(x)
