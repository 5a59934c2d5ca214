"""Check what a simulation is asked for, and draw its blocks of tables."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import InputError
from .._inference.sampling import Population, draw_on_device, draw_on_host
from .._solver.blocks import accelerator_memory, in_threads, worker_count
from .._solver.compiled import is_traced
from .counts import as_array, read_counts
from .layout import Layout, Space
from .plan import Plan


def read_key(key: Any) -> Any:
    """Two 32-bit words; an integer gives those of ``jax.random.key`` of it."""
    if isinstance(key, numbers.Integral):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    if (
        isinstance(key, jax.Array)
        and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        and not key.ndim
    ):
        key = jax.random.key_data(key)[-2:]
    if getattr(key, "shape", None) != (2,) or key.dtype != np.uint32:
        raise InputError(f"key must be an integer or one JAX key, not {key!r}")
    return key if is_traced(key) else np.asarray(key)


def read_count(value: Any, name: str) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not (float(value) >= 1 and float(value).is_integer())
    ):
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return int(value)  # type: ignore


def read_budget(max_iterations: Any) -> int:
    return read_count(max_iterations, "max_iterations")


def require_memory(numbers: int, remedy: str) -> None:
    import proclimits

    budget = proclimits.get_memory_budget()  # that of the container, if there is one
    memory = budget.limit if budget else proclimits.get_machine_memory_bytes() or math.inf
    if 8 * numbers > memory / 2:
        raise InputError(
            f"the result would take {8 * numbers / 2**30:,.0f} GiB, more than half of the "
            f"memory that this process may use; {remedy}"
        )


def population_of(m: Any, layout: Layout) -> Population:
    """From the expected counts of a layout's variables."""
    if not is_traced(m):
        totals = layout.stratum_totals(m[None])[0]
        if (odd := layout.fixed & (abs(totals - totals.round()) > 1e-7 + 1e-12 * totals)).any():
            raise InputError(
                f"stratum {layout.space.plan.names[odd.argmax()]!r} has the fixed total "
                f"{totals[odd][0]:.10g}, but a sample size must be a whole number"
            )
        if totals.max() > 2**52:
            raise InputError(
                f"a total of {totals.max():.3g} is too large to count exactly; the limit is 2^52"
            )
    return Population.of(m, layout.stratum, layout.fixed)


def draw(
    population: Population, key: np.ndarray, stream: tuple[int, ...], count: int, size: int
) -> Any:
    """``count`` tables from the block that ``stream`` numbers; a full block has ``size``."""
    seed = [*key.tolist(), *stream]
    if accelerator_memory():  # whole blocks, so that one shape is compiled
        return draw_on_device(population, np.array(seed, np.uint32), count=size)[:count]
    return draw_on_host(population, seed, count)


def sample(plan: Plan, m: Any, replicates: int, key: Any) -> Any:
    means, labels = read_counts(m, name="expected counts")
    replicates, key = read_count(replicates, "replicates"), read_key(key)
    require_memory(
        replicates * labels.cells, "draw fewer, or use bootstrap or study, which keep no tables"
    )
    layout = Layout.of(Space.of(labels, plan._stratify(labels), None, None))
    population = population_of(layout.gather(as_array(means))[0].astype(float), layout)
    if is_traced((population, key)):
        return layout.scatter(draw_on_device(population, key, count=replicates)).astype(int)
    size = max(1, (2**22 if accelerator_memory() else 2**17) // labels.cells)
    tables = np.empty((replicates, *labels.shape), np.int64)

    def fill(first: int) -> None:
        block = draw(population, key, (first // size,), min(size, replicates - first), size)
        tables[first : first + size] = layout.scatter(block)

    list(in_threads(fill, range(0, replicates, size), worker_count()))
    return tables
