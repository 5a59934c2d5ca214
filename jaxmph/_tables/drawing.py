"""Draw blocks of tables under a plan."""

import numpy as np

from .. import _tolerances as tol
from .._errors import InputError
from .._runtime.arrays import AnyArray, Rows, is_traced
from .._runtime.devices import accelerator_memory, require_memory
from .._runtime.threads import in_threads, worker_count
from .layout import Layout
from .population import Population, draw_on_device, draw_on_host


def population_of(m: AnyArray, layout: Layout) -> Population:
    """From the expected counts of a layout's variables."""
    if not is_traced(m):
        totals = layout.stratum_totals(m[None])[0]
        if (
            odd := layout.fixed
            & (abs(totals - totals.round()) > tol.WHOLE + tol.WHOLE_PER_COUNT * totals)
        ).any():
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
    population: Population, key: AnyArray, stream: tuple[int, ...], count: int, size: int
) -> Rows:
    """``count`` tables from the block that ``stream`` numbers; a full block has ``size``."""
    seed = [*key.tolist(), *stream]
    if accelerator_memory():  # whole blocks, so that one shape is compiled
        return draw_on_device(population, np.array(seed, np.uint32), count=size)[:count]
    return draw_on_host(population, seed, count)


def sample(layout: Layout, means: AnyArray, replicates: int, key: AnyArray) -> AnyArray:
    labels = layout.labels
    require_memory(
        replicates * labels.cells, "draw fewer, or use bootstrap or study, which keep no tables"
    )
    population = population_of(layout.gather(means)[0].astype(float), layout)
    if is_traced((population, key)):
        return layout.scatter(draw_on_device(population, key, count=replicates)).astype(int)
    size = max(1, (2**22 if accelerator_memory() else 2**17) // labels.cells)
    tables = np.empty((replicates, *labels.shape), np.int64)

    def fill(first: int) -> None:
        block = draw(population, key, (first // size,), min(size, replicates - first), size)
        tables[first : first + size] = layout.scatter(block)

    list(in_threads(fill, range(0, replicates, size), worker_count()))
    return tables
