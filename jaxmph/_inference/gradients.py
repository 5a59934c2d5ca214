"""What the delta method needs of a statistic's gradients, found without holding them all."""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
from jax import Array
from jaxtyping import PyTree

from .. import _tolerances as tol
from .._fitting.point import Neighbourhood
from .._runtime.arrays import maybe_any, record
from .._runtime.namespace import either, scan, xp
from .._runtime.per_table import per_direction, per_table
from .._solver.equations import (
    Function,
    gradient_of,
    jacobian_of,
    slope_of,
    values_at,
)
from .._solver.linalg import apply, dot
from .._solver.normals import DenseNormals, Terms
from .._solver.optima import scatter
from .._specification.patches import Patches
from .variation import Variation

AT_ONCE = 2**20  # entries of a Jacobian


class Sums(NamedTuple):
    """What is needed of one component's gradient."""

    variance: Array  # from the cells with mass
    total_variance: Array
    residual_variance: Array
    square: Array  # the variance with no constraint and no fixed total
    leverage: Array  # Σ |∂f/∂ log m|
    rising: Array  # does it rise with some vanishing cell?
    falling: Array
    on_empty: Array  # does it involve an empty stratum?


def over_gradients(
    reduce: Callable, near: Neighbourhood, function: Function, reverse: bool
) -> PyTree:
    """``reduce`` of the gradients (components, variables, B), a few components at a time."""
    cells, scale = near.problem.cells, near.problem.scale(near.tables)
    x = (near.point.m * scale)[:cells]

    def reduced(gradients: Array) -> PyTree:
        return reduce(_with_slacks(near, gradients) * scale)

    size, step = len(values_at(function, x)), max(1, AT_ONCE // len(x))
    if not reverse or size <= step:
        return reduced(per_table(jacobian_of(reverse), function)(x)[1])

    def some(_: None, number: Array) -> tuple[None, PyTree]:
        seeds = (number * step + xp.arange(step)[:, None] == xp.arange(size)).astype(float)
        seeds = xp.broadcast_to(seeds[..., None], (step, size, x.shape[1]))
        return None, reduced(per_direction(gradient_of, function)(seeds, x))

    found = scan(some, None, math.ceil(size / step))
    return jax.tree.map(lambda parts: parts.reshape(-1, *parts.shape[2:])[:size], found)


def sums_of(near: Neighbourhood, variation: Variation, gradients: Array) -> Sums:
    u, support = gradients * near.frame.stretch, near.fitted > 0
    free, residual = variation.parts(near.frame, u)
    leverage = dot(abs(gradients), near.point.m)
    variances = _square(free, support), dot(free, free), _square(residual, support)
    flags = _flags(near, lambda: near.frame.keep_totals(u), leverage, lambda x: x)
    return Sums(*variances, dot(u, u), leverage, *flags)


def _square(u: Array, support: Array) -> Array:
    return dot(u, u * support if maybe_any(~support) else u)


def _flags(
    near: Neighbourhood, kept: Callable[[], Array], leverage: Array, split: Callable
) -> list[Array]:
    """The last three sums, from the gradients in the frame with their totals ``kept``."""
    problem, point = near.problem, near.point
    vanishing, empty = (point.rate > 0) & problem.is_cell, problem.made_up(point.counts)

    def find() -> list[Array]:
        slopes = split(kept() * near.frame.root)
        notable = abs(slopes) > tol.NEGLIGIBLE_SLOPE * leverage[:, None]
        gone, unseen = (split(xp.broadcast_to(x, point.m.shape)) > 0 for x in (vanishing, empty))
        kinds = gone & (slopes > 0), gone & (slopes < 0), unseen
        return [(notable & each).any(-2) for each in kinds]

    matter = xp.any(empty) | (problem.rows == 0)
    return either(matter, find, lambda: [xp.zeros(leverage.shape, bool)] * 3)


@record
class _Overlaid:
    """The local part of a statistic, summed slot by slot."""

    patches: Patches

    def __call__(self, x: Array) -> Array:
        return self.patches.blocks.overlaid(self.patches.local(x))


def sums_by_patch(
    near: Neighbourhood, variation: Variation, patches: Patches, reverse: bool
) -> Sums:
    """The same in linear time. A projected gradient is a part within its patch, plus a mix of a
    few dense rows, so its square can be expanded."""
    problem, frame, blocks = near.problem, near.frame, patches.blocks
    scale, support = problem.scale(near.tables), near.fitted > 0
    x = (near.point.m * scale)[: problem.cells]
    overlaid = per_table(jacobian_of(reverse), _Overlaid(patches))(x)[1]
    gradients = _with_slacks(near, overlaid) * scale
    shared = over_gradients(lambda rows: rows, near, patches.shared, reverse)
    u, of_shared = gradients * frame.stretch, sums_of(near, variation, shared)
    loadings = xp.broadcast_to(
        patches.loadings.T[..., None], (len(shared), len(patches.places), x.shape[1])
    )

    def by_component(sums: Array) -> Array:
        return xp.take(blocks.by_row(sums), patches.places, -2)

    def products(own: Array, rows: Array) -> Array:
        """(rows, components, B) of overlaid vectors with dense ones."""
        return by_component(apply(blocks.split(own), blocks.split(rows)))

    def square(own: Array, terms: Terms, projected: Array, where: Array | bool) -> Array:
        own, rows = own * where, xp.concatenate([*(rows for _, rows in terms), projected]) * where
        mix = xp.concatenate([*(sign * products(u, rows) for sign, rows in terms), loadings])
        alone = by_component(blocks.sums(own**2))
        dense = (mix * apply(mix.swapaxes(0, 1), apply(rows, rows))).sum(0)
        found = alone + 2 * (mix * products(own, rows)).sum(0) + dense
        return xp.where(found < tol.CANCELLED * (alone + dense), 0.0, found)

    terms = [term for layer in frame.layers for term in cast(DenseNormals, layer).dense_terms()]
    residual = xp.zeros_like(u) if frame.of_blocks is None else frame.of_blocks.within_blocks(u)
    kept = frame.keep_totals(u) if blocks.holds_strata else u
    free = xp.where(variation.poisson[:, None], u, kept) - residual
    totals = _with_slacks(near, patches.spanning[..., None]) * variation.fixed_totals(frame)
    free_terms = [(-sign, rows) for sign, rows in [*terms, (1.0, totals)]]
    shared_free, shared_residual = variation.parts(frame, shared * frame.stretch)
    leverage = blocks.sums(abs(gradients) * near.point.m)
    flags = _flags(near, lambda: kept, leverage, blocks.split)

    change = near.point.m * scatter(len(near.point.m), 0)
    slopes = per_table(slope_of, patches.local)((change * scale)[: problem.cells], x)
    checked = xp.take(blocks.explains(slopes, gradients, change), patches.places, -2)
    return Sums(
        xp.where(checked, square(free, free_terms, shared_free, support), xp.nan),
        square(free, free_terms, shared_free, True),
        square(residual, terms, shared_residual, support),
        by_component(blocks.sums(u**2)) + patches.loadings**2 @ of_shared.square,
        by_component(leverage) + abs(patches.loadings) @ of_shared.leverage,
        *(
            by_component(own) | (abs(patches.loadings) @ other > 0)
            for own, other in zip(flags, of_shared[-3:], strict=True)
        ),
    )


def _with_slacks(near: Neighbourhood, rows: Array) -> Array:
    slacks = near.problem.slacks
    return xp.pad(rows, [(0, 0), (0, slacks), (0, 0)]) if slacks else rows
