"""Draw blocks of tables under a plan."""

import math

import numpy as np

from .. import _tolerances as tol
from .._errors import InputError
from .._runtime.arrays import AnyArray, Rows, is_traced
from .._runtime.devices import require_memory, resident
from .._runtime.threads import share_out
from .layout import Layout
from .population import Population, draw_lots_on_device, draw_on_device, draw_on_host

SAMPLED_AT_ONCE = 2**17  # counts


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


def draw(population: Population, seed: list[int], first: int, count: int, lot: int) -> Rows:
    """``count`` tables from number ``first`` on, which begins a ``lot``. Each has its stream."""
    if residence := resident():
        words = np.array(seed, np.uint32)
        return draw_lots_on_device(population, words, first, count, lot=lot, rows=residence.block)
    tables = np.empty((count, len(population.places)))

    def fill(number: int) -> None:
        own = tables[number * lot : (number + 1) * lot]
        own[:] = draw_on_host(population, [*seed, first // lot + number], len(own))

    share_out(fill, math.ceil(count / lot))
    return tables


def sample(layout: Layout, means: AnyArray, replicates: int, key: AnyArray) -> AnyArray:
    labels = layout.labels
    require_memory(
        replicates * labels.cells, "draw fewer, or use bootstrap or study, which keep no tables"
    )
    population = population_of(layout.gather(means)[0].astype(float), layout)
    if is_traced((population, key)):
        return layout.scatter(draw_on_device(population, key, count=replicates)).astype(int)
    lot = max(1, SAMPLED_AT_ONCE // labels.cells)
    tables = np.empty((replicates, *labels.shape), np.int64)

    def fill(number: int) -> None:
        own = tables[number * lot : (number + 1) * lot]
        own[:] = layout.scatter(draw_on_host(population, [*key.tolist(), number], len(own)))

    share_out(fill, math.ceil(replicates / lot))
    return tables
