"""Ready-made links. ``log`` and ``identity`` are links; the other functions make one.

A kind of logit splits the levels, at each cut j, into a numerator and a denominator:

- "baseline": level j + 1 against the first;
- "local": level j + 1 against level j;
- "global" (or "cumulative"): the levels up to j against those above;
- "continuation": the levels above j against level j;
- "reverse_continuation": level j + 1 against those up to j;
- nested pairs of positions, such as ``((0, 1), (2, (3, 4)))``, for recursive logits: the second
  of each pair against the first.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from ._errors import InputError
from ._options import check_choice
from ._specification.ordering import Scores, require_aligned
from ._tables.labels import Axes, Axis, Labels, as_axes
from ._tables.placement import Received
from ._vocabulary.needs import (
    axes_of,
    labels_of,
    order_of_levels,
    ready_made,
    rearranged,
    scores_of,
)
from ._vocabulary.parts import factors_of, on_margin, size_of, with_factors, within

__all__ = [
    "cloglog", "each_margin", "identity", "log", "log_odds_ratios", "logits", "mean_score",
    "on_margin", "probits", "stack", "within",
]  # fmt: skip

Kind = str | Sequence  # a name, or nested pairs of positions

# For cut j and level i: is the level in the numerator? Is it in the denominator?
_KINDS = {
    "baseline": lambda j, i: (i == j + 1, i == np.zeros_like(j)),
    "local": lambda j, i: (i == j + 1, i == j),
    "global": lambda j, i: (i <= j, i > j),
    "cumulative": lambda j, i: (i <= j, i > j),
    "continuation": lambda j, i: (i > j, i == j),
    "reverse_continuation": lambda j, i: (i == j + 1, i <= j),
}


@ready_made(result=None)
def log(table: Array) -> Array:
    """The log of each cell."""
    return jnp.log(table)


@ready_made(result=None)
def identity(table: Array) -> Array:
    """Each cell."""
    return table


def mean_score(scores: Scores = None, axis: Axis = -1) -> Callable:
    """The mean score of one axis, at each level of the others."""

    @ready_made()
    def mean_score(table: Array) -> Array:
        (position,) = axes_of(table, [axis])
        last = jnp.moveaxis(table, position, -1)
        return last @ scores_of(table, position, scores) / last.sum(-1)

    return with_factors(mean_score, lambda labels: {})


def logits(kind: Kind = "baseline", axis: Axis = -1) -> Callable:
    """The logits of one axis, at each level of the others. The factor ``cut`` numbers them."""

    @ready_made()
    def logits(table: Array) -> Array:
        above, below = _sides(table, kind, axes_of(table, [axis])[0])
        return jnp.log(above / below)

    return _with_cuts(logits, [axis])


def probits(axis: Axis = -1) -> Callable:
    """The cumulative probits of one axis, at each level of the others."""

    @ready_made()
    def probits(table: Array) -> Array:
        below, above = _sides(table, "global", axes_of(table, [axis])[0])
        # The smaller tail keeps its digits. A comparison would be taken for a kink.
        lower = jnp.signbit(below - above)
        return jnp.where(lower, 1.0, -1.0) * ndtri(jnp.where(lower, below, above) / (below + above))

    return _with_cuts(probits, [axis])


def cloglog(axis: Axis = -1) -> Callable:
    """log(-log(1 - F)) for the cumulative probabilities F of one axis."""

    @ready_made()
    def cloglog(table: Array) -> Array:
        below, above = _sides(table, "global", axes_of(table, [axis])[0])
        return jnp.log(jnp.log1p(below / above))

    return _with_cuts(cloglog, [axis])


def log_odds_ratios(*kinds: Kind, axes: Iterable[Axis] | None = None) -> Callable:
    """The interaction of one kind of logit for each of ``axes``, at each level of the others.

    The default axes are the last ones, and the default kinds are two local logits. The factors
    ``cut1``, ``cut2``, ... number the cuts.
    """
    kinds = kinds or ("local", "local")
    axes = tuple(range(-len(kinds), 0) if axes is None else axes)
    if len(axes) != len(kinds):
        raise InputError(f"there are {len(kinds)} kinds of logit for {len(axes)} axes")

    @ready_made()
    def log_odds_ratios(table: Array) -> Array:
        positions = axes_of(table, axes)
        sums = jnp.moveaxis(table, positions, range(-len(axes), 0))
        for kind, position in zip(kinds, positions, strict=True):
            ranks = np.argsort(order_of_levels(table, position))
            sums = (
                jnp.moveaxis(sums, -len(axes), -1)
                @ np.concatenate(_splits(kind, table.shape[position]))[:, ranks].T
            )
        found = jnp.log(sums)
        for axis in range(-len(axes), 0):
            found = jnp.subtract(*jnp.split(found, 2, axis))
        return found

    return _with_cuts(log_odds_ratios, axes)


def stack(*links: Callable, **named: Callable) -> Callable:
    """Several links end to end. The factor ``part`` tells them apart, by name or number."""
    parts: dict[Any, Callable] = {**dict(enumerate(links, 1)), **named}
    return _stacked(list(parts.values()), "part", lambda labels: list(parts))


def each_margin(link: Callable, *margins: Axes) -> Callable:
    """One link on each of several margins, each an axis or a tuple of axes.

    The factor ``margin`` names each by the axes that it does not share with all the others.
    """
    listed = [as_axes(axes) for axes in margins]

    def names(labels: Labels) -> list[str]:
        positions = [labels.positions(axes) for axes in listed]
        shared = set.intersection(*map(set, positions)) if len(positions) > 1 else set()
        return [
            ":".join(labels.name(axis) for axis in axes if axis not in shared) for axes in positions
        ]

    stacked = _stacked([on_margin(link, *axes) for axes in listed], "margin", names)

    @ready_made(margins=True, result=None)
    def each_margin(table: Received) -> Array:
        for alike in zip(*(axes_of(table, axes) for axes in listed), strict=False):
            require_aligned(labels_of(table), "each_margin", alike)
        return stacked(table)

    return with_factors(each_margin, lambda labels: factors_of(stacked, labels))


def _stacked(links: list[Callable], factor: str, names: Callable[[Labels], list]) -> Callable:
    if not links:
        raise InputError("there is no link to stack")

    @ready_made(margins=True, result=None)
    def stack(table: Received) -> Array:
        return jnp.concatenate([jnp.ravel(link(table)) for link in links])

    def factors(labels: Labels) -> dict[str, list]:
        sizes = [size_of(link, labels) for link in links]
        parts = [
            {factor: [name] * size} | factors_of(link, labels)
            for link, name, size in zip(links, names(labels), sizes, strict=True)
        ]
        return {
            key: [
                value
                for part, size in zip(parts, sizes, strict=True)
                for value in part.get(key, [None] * size)
            ]
            for key in dict.fromkeys(itertools.chain(*parts))
        }

    return with_factors(stack, factors)


def _splits(kind: Kind, count: int) -> np.ndarray:
    """The numerators and the denominators, each a 0/1 matrix of cuts by levels."""
    if isinstance(kind, str):
        check_choice(kind, _KINDS, "kind of logit")
        return np.array(_KINDS[kind](np.arange(count - 1)[:, None], np.arange(count)), float)
    cuts = []

    def members(node: Kind | int) -> np.ndarray:
        if isinstance(node, int):
            return np.arange(count) == node
        if not isinstance(node, tuple | list) or len(node) != 2:
            raise InputError(f"recursive logits are nested pairs of positions, not {node!r}")
        cuts.append(None)
        place, first, second = len(cuts) - 1, members(node[0]), members(node[1])
        cuts[place] = second, first
        return first | second

    if not members(kind).all() or len(cuts) != count - 1:
        raise InputError(f"recursive logits must name each of the positions 0 to {count - 1} once")
    return np.array(cuts, float).swapaxes(0, 1)


def _sides(table: Array, kind: Kind, axis: int) -> tuple[Array, Array]:
    ordered = rearranged(table, *[None] * axis, order_of_levels(table, axis))
    last = jnp.moveaxis(ordered, axis, -1)
    numerators, denominators = _splits(kind, table.shape[axis])
    if kind in ("baseline", "local"):  # single cells need no sums
        return last[..., 1:], last[..., :1] if kind == "baseline" else last[..., :-1]
    return last @ numerators.T, last @ denominators.T


def _with_cuts(link: Callable, axes: Sequence[Axis]) -> Callable:
    def factors(labels: Labels) -> dict[str, list]:
        lengths = [labels.shape[axis] for axis in labels.positions(axes)]
        shape = [labels.cells // int(np.prod(lengths)), *(length - 1 for length in lengths)]
        names = ["cut"] if len(lengths) == 1 else [f"cut{i + 1}" for i in range(len(lengths))]
        return dict(
            zip(names, (np.indices(shape)[1:] + 1).reshape(len(lengths), -1).tolist(), strict=True)
        )

    return with_factors(link, factors)
