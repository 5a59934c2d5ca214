"""Compile for data, with options that suit us, and keep a bounded amount of compiled code."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import PyTree

from .arrays import DuckTyped
from .devices import accelerators, cpu, residing
from .namespace import using
from .threads import cores

MOST_KEPT = 64  # compiled functions; each holds a few megabytes
# Before this JAX, a batched LAPACK call holds a thread of XLA's while it waits for the others. So
# under half of the cores may run programs that make such calls, or they could all be waiting.
LAPACK_MENDED = (0, 11, 2)
_CPU_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # our arrays are too small for library kernels
    "xla_cpu_prefer_vector_width": 512,
    # Keep the barriers of ``settled``, and leave the cores to our own threads.
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


class Call(NamedTuple):
    """All that decides the code for a call, which is all but the numbers in its arrays."""

    function: Callable
    structure: DuckTyped  # of the arguments
    shapes: Hashable

    def __call__(self, *leaves: PyTree) -> PyTree:
        with using(jnp):
            return self.function(*self.structure.unflatten(leaves))


@functools.lru_cache(maxsize=MOST_KEPT)
def compiled(function: Callable, quick: bool = False, on_cpu: bool = True) -> Callable:
    """``function``, for arrays that are not traced. Quick code compiles sooner and runs slower."""
    _make_room()

    def fresh(*arguments: PyTree) -> PyTree:  # JAX drops its code together with this function
        return function(*arguments)

    options = _cpu_options(quick) if on_cpu and cpu().platform == "cpu" else {}
    tuned, plain = jax.jit(fresh, compiler_options=options), jax.jit(fresh)

    may_deadlock = None if on_cpu and jax.__version_info__ < LAPACK_MENDED else False

    def run(*arguments: PyTree) -> PyTree:
        try:
            return tuned(*arguments)
        except jax.errors.JaxRuntimeError as error:
            if "compile option" not in str(error):
                raise
            return plain(*arguments)  # a later XLA has dropped an option

    def call(*arguments: PyTree) -> PyTree:
        nonlocal may_deadlock
        # Data stays data, even beneath a user's jit.
        with residing(None) if on_cpu and accelerators() else jax.core.eval_context():
            if may_deadlock is None:
                may_deadlock = "lapack_" in tuned.lower(*arguments).as_text()
            if not may_deadlock:
                return run(*arguments)
            with _lapack_turns():
                return jax.block_until_ready(run(*arguments))

    return call


@functools.cache
def _lapack_turns() -> threading.Semaphore:
    return threading.Semaphore(max((cores() - 1) // 2, 1))


def _cpu_options(quick: bool) -> dict[str, Any]:
    if not quick:
        return _CPU_OPTIONS
    older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return _CPU_OPTIONS | {"xla_backend_optimization_level": 0} | older


def _make_room() -> None:
    """A compiled solver holds up to a thousand memory maps, and Linux kills a process at its
    limit. So when they are two thirds gone, drop the compiled code."""
    with contextlib.suppress(OSError):
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > 2 * limit / 3:
            jax.clear_caches()
            gc.collect()
