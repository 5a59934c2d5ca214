"""Ready-made models. Each passes ``plan``, ``structural_zeros`` and the like on to ``Model``."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from . import _tolerances as tol
from . import links, stats
from ._api.model import Model
from ._api.parametric import SPREAD, STARTS, Parametric
from ._errors import InputError
from ._runtime.arrays import DuckTyped
from ._specification.design import SparseColumn, require_design_room
from ._specification.ordering import Need, Scores, scores_of_axis
from ._specification.setup import Scale
from ._tables.counts import read_counts
from ._tables.labels import Axes, Axis, GivenMargins, Labels
from ._tables.placement import Received
from ._tables.plan import Plan
from ._vocabulary import designs
from ._vocabulary.designs import Columns
from ._vocabulary.genotypes import genotype_positions
from ._vocabulary.needs import (
    axes_of,
    current_space,
    in_order,
    labels_of,
    margin,
    order_of_levels,
    places_of_levels,
    ready_made,
    rearranged,
    shared_levels,
    whole,
)

__all__ = [
    "bradley_terry", "common_odds_ratio", "common_risk_difference", "common_risk_ratio",
    "conditional_independence", "given_probabilities", "hardy_weinberg", "independence",
    "linear_by_linear", "loglinear", "marginal_homogeneity", "mean_response", "proportional_odds",
    "quasi_independence", "quasi_symmetry", "rc_association", "row_effects", "stochastic_order",
    "symmetry",
]  # fmt: skip


class ModelOptions(TypedDict, total=False):
    """The options of ``Model`` that a ready-made model passes on."""

    inequality: Callable | None
    plan: Plan | None
    scale: Scale
    structural_zeros: ArrayLike | None
    margins: GivenMargins
    covariates: DuckTyped


def _on_p(options: ModelOptions, **functions: DuckTyped) -> Model:
    on_p: ModelOptions = {"scale": "p", **options}
    return Model(**functions, **on_p)


def given_probabilities(p: ArrayLike, **options: Unpack[ModelOptions]) -> Model:
    """The probabilities within each stratum are ``p``: by label, or else from first to last."""
    given = read_counts(p, name="probabilities")
    wanted, labels = given.full()[0].astype(float), given.labels
    if wanted.max() > 1 or abs(wanted.sum() - max(round(wanted.sum()), 1)) > tol.ROUNDING:
        raise InputError(
            f"the probabilities must sum to 1 in each stratum; these sum to {wanted.sum():.10g}"
        )

    @ready_made(shape=wanted.shape, result=None)
    def given_probabilities(table: Array) -> Array:
        own = labels_of(table)
        if (
            labels.names
            and own.names
            and set(labels.names) == set(own.names)
            and labels.names != own.names
        ):
            raise InputError(
                f"the probabilities have the axes {labels.names}, but the table has {own.names}"
            )
        places = [
            places_of_levels(table, axis, labels.levels and labels.levels[axis])
            for axis in range(wanted.ndim)
        ]
        return table - wanted[np.ix_(*places)]

    return _on_p(options, h=given_probabilities)


# Loglinear models


def loglinear(*terms: Axes, **options: Unpack[ModelOptions]) -> Model:
    """The hierarchical model with these highest terms, each an axis or a tuple of axes."""
    return Model(
        link=links.log,
        X=lambda labels: designs.hierarchical(labels, map(labels.positions, terms)),
        **options,
    )


def independence(**options: Unpack[ModelOptions]) -> Model:
    """All the variables are mutually independent."""
    return Model(link=links.log, X=designs.main_effects, **options)


def conditional_independence(
    first: Axes = 0, second: Axes = 1, **options: Unpack[ModelOptions]
) -> Model:
    """Two axes, or two tuples of axes, are independent given all the others."""

    def X(labels: Labels) -> Columns:
        everything = set(range(len(labels.shape)))
        return designs.hierarchical(
            labels, [list(everything - set(labels.positions(axes))) for axes in (second, first)]
        )

    return Model(link=links.log, X=X, **options)


def quasi_independence(**options: Unpack[ModelOptions]) -> Model:
    """Independence off the diagonal. For other impossible cells, give ``independence`` them."""

    def X(labels: Labels) -> Columns:
        i, j = designs.two_way("quasi_independence", labels, square=True)
        levels = labels.levels_of(0)
        names = [f"diagonal[{level}]" for level in levels]
        return designs.main_effects(labels) | designs.indicators(np.where(i == j, i, -1), names)

    return Model(link=links.log, X=X, **options)


def quasi_symmetry(**options: Unpack[ModelOptions]) -> Model:
    """The association is symmetric, though the margins may differ."""

    def X(labels: Labels) -> Columns:
        i, j = designs.two_way("quasi_symmetry", labels, square=True)
        levels, low, high = labels.levels_of(0), np.minimum(i, j), np.maximum(i, j)
        require_design_room(labels.cells, math.comb(len(levels), 2), entries=labels.cells)
        first, second = np.triu_indices(len(levels) - 1)
        pair = np.full(labels.shape, -1)
        pair[first + 1, second + 1] = np.arange(len(first))
        names = [
            f"pair[{a}, {b}]" for a, b in itertools.combinations_with_replacement(levels[1:], 2)
        ]
        return designs.main_effects(labels) | designs.indicators(pair[low, high], names)

    return Model(link=links.log, X=X, **options)


def linear_by_linear(
    row_scores: Scores = None, column_scores: Scores = None, **options: Unpack[ModelOptions]
) -> Model:
    """The association is the last coefficient times the product of the scores."""

    def X(labels: Labels) -> Columns:
        designs.two_way("linear_by_linear", labels)
        u, v = (
            scores_of_axis(labels, axis, given, "linear_by_linear")
            for axis, given in enumerate((row_scores, column_scores))
        )
        return designs.main_effects(labels) | designs.indicators(
            np.zeros(labels.shape, int), ["association"], np.outer(u, v)
        )

    return Model(link=links.log, X=X, **options)


def row_effects(column_scores: Scores = None, **options: Unpack[ModelOptions]) -> Model:
    """Each row has its own slope on the column scores."""

    def X(labels: Labels) -> Columns:
        i, j = designs.two_way("row_effects", labels)
        v = scores_of_axis(labels, 1, column_scores, "row_effects")
        names = [f"{designs.level_name(labels, 0, k)}:score" for k in range(1, labels.shape[0])]
        return designs.main_effects(labels) | designs.indicators(i - 1, names, v[j])

    return Model(link=links.log, X=X, **options)


def rc_association(
    dimensions: int = 1,
    *,
    plan: Plan | None = None,
    structural_zeros: ArrayLike | None = None,
    starts: int = STARTS,
    spread: float = SPREAD,
) -> Parametric:
    """Goodman's RC(M) model. Its scores are not identified; see ``stats.intrinsic_association``."""

    def start(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        designs.two_way("rc_association", Labels(shape))
        scores = [
            np.cos(np.outer(np.arange(k) + 0.5, np.arange(1, dimensions + 1)) * np.pi / k) / 2
            for k in shape
        ]
        return dict(
            rows=np.zeros(shape[0]),
            columns=np.zeros(shape[1]),
            row_scores=scores[0],
            column_scores=scores[1],
        )

    def f(theta: dict[str, Array]) -> Array:
        logs = (
            theta["rows"][:, None]
            + theta["columns"]
            + theta["row_scores"] @ theta["column_scores"].T
        )
        return _within_strata(logs)

    return Parametric(
        f, start, plan=plan, structural_zeros=structural_zeros, starts=starts, spread=spread
    )


def _within_strata(logs: Array) -> Array:
    """The probabilities with these logs, up to a constant for each row, column or table."""
    space = current_space()
    codes = np.broadcast_to(space.plan.codes, logs.shape)
    possible = True if space.impossible is None else ~space.impossible
    for axis in (None, 0, 1):
        groups = logs.size // (logs.size if axis is None else logs.shape[axis])
        if len(space.plan.fixed) == groups and not np.ptp(codes, axis).any():
            return jax.nn.softmax(logs, axis, where=possible)
    raise InputError(
        "rc_association needs a plan with one stratum, or with the rows or the columns as strata"
    )


# Square tables and panels


def symmetry(**options: Unpack[ModelOptions]) -> Model:
    """p[i, j] = p[j, i]."""

    @ready_made(square=True, result="homogeneous")
    def symmetry(table: Array) -> Array:
        return (table - table.T)[np.tril_indices(len(table), -1)]

    return _on_p(options, h=symmetry)


def _occasions(table: Received, axes: tuple[Axis, ...], name: str) -> Array:
    """The distribution on each occasion, on a last but one axis, at each level of other axes."""
    everything = range(len(labels_of(table).shape))
    positions = axes_of(table, axes or everything)
    if len(positions) < 2:
        raise InputError(f"{name} needs at least two axes")
    others = [axis for axis in everything if axis not in positions]
    margins = [
        rearranged(margin(table, [*others, axis]), *[None] * len(others), levels)
        for axis, levels in zip(positions, shared_levels(table, positions, name), strict=True)
    ]
    return jnp.stack(margins, -2)


def marginal_homogeneity(*axes: Axis, **options: Unpack[ModelOptions]) -> Model:
    """These axes, by default all, have one distribution, at each level of any other axes."""

    @ready_made(margins=True, result="homogeneous")
    def marginal_homogeneity(table: Received) -> Array:
        occasions = _occasions(table, axes, "marginal_homogeneity")[..., :-1]
        return occasions[..., 1:, :] - occasions[..., :1, :]

    return _on_p(options, h=marginal_homogeneity)


def stochastic_order(
    *axes: Axis, decreasing: bool = False, **options: Unpack[ModelOptions]
) -> Model:
    """The last axis rises stochastically along the one before; or, if given, along these axes."""

    @ready_made(margins=True, result="homogeneous")
    def stochastic_order(table: Received) -> Array:
        if axes:
            rows = _occasions(table, axes, "stochastic_order")
            order = order_of_levels(table, axes_of(table, axes)[0])
            rows = rearranged(rows, *[None] * (rows.ndim - 1), order)
        else:
            rows = whole(table)
            axes_of(table, (-2, -1))  # refuses a one-way table
            rows = in_order(rows, *[None] * (rows.ndim - 2), Need.ORDER, Need.ORDER)
            rows = rows / rows.sum(-1, keepdims=True)
        tails = rows @ np.tril(np.ones((rows.shape[-1],) * 2), -1)[:, :-1]
        return jnp.diff(-tails if decreasing else tails, axis=-2)

    return _on_p(options, inequality=stochastic_order)


def bradley_terry(**options: Unpack[ModelOptions]) -> Model:
    """For a table of wins, row over column. The coefficients are abilities less the first's."""

    @ready_made(square=True)
    def bradley_terry(table: Array) -> Array:
        first, second = np.triu_indices(len(table), 1)
        return jnp.log(table[first, second] / table[second, first])

    def X(labels: Labels) -> dict[str, np.ndarray]:
        require_design_room(math.comb(labels.shape[0], 2), labels.shape[0] - 1)
        first, second = np.triu_indices(labels.shape[0], 1)
        return {
            f"ability[{name}]": np.select([first == k, second == k], [1.0, -1.0])
            for k, name in enumerate(labels.levels_of(0))
            if k
        }

    return _on_p(options, link=bradley_terry, X=X)


def hardy_weinberg(**options: Unpack[ModelOptions]) -> Model:
    """For genotypes labelled as Aa or A/G are, or else in the order AA, AB, BB, AC, BC, CC, ..."""

    @ready_made(shape=(None,))
    def hardy_weinberg(table: Array) -> Array:
        positions = genotype_positions(labels_of(table))
        table = rearranged(table, order_of_levels(table, 0) if positions is None else positions)
        first, second = np.tril_indices(int(np.sqrt(2 * len(table))))
        if len(first) != len(table) or len(table) < 3:
            raise InputError(
                f"k alleles have k(k + 1)/2 genotypes, such as 3 or 6, not {len(table)}"
            )
        logs, mixed = jnp.log(table), first != second
        pure = logs[~mixed]
        return 2 * logs[mixed] - np.log(4) - pure[first[mixed]] - pure[second[mixed]]

    return _on_p(options, h=hardy_weinberg)


# Several 2 x 2 tables, on the last two axes unless ``layers`` says otherwise


def _common(
    name: str, statistic: Callable, layers: tuple[Axis, ...], options: ModelOptions
) -> Model:
    def link(table: Array) -> Array:
        return stats.within(statistic, *(layers or range(table.ndim - 2)))(table)

    link.layers = layers  # type: ignore
    return _on_p(options, link=link, X=lambda labels: {name: np.ones(labels.cells // 4)})


def common_odds_ratio(*layers: Axis, **options: Unpack[ModelOptions]) -> Model:
    """The coefficient is the log of the odds ratio that the layers share."""
    return _common("log odds ratio", stats.log_odds_ratio, layers, options)


def common_risk_ratio(*layers: Axis, **options: Unpack[ModelOptions]) -> Model:
    """The coefficient is the log of the risk ratio that the layers share."""
    return _common(
        "log risk ratio", lambda table: jnp.log(stats.risk_ratio(table)), layers, options
    )


def common_risk_difference(*layers: Axis, **options: Unpack[ModelOptions]) -> Model:
    """The coefficient is the risk difference that the layers share."""
    return _common("risk difference", stats.risk_difference, layers, options)


# An ordinal response, by default with the main effects of the other axes


def _regressors(response: Axis, labels: Labels) -> Columns:
    others = [axis for axis in range(len(labels.shape)) if axis != labels.position(response)]
    return designs.main_effects(labels.of_axes(others))


def mean_response(
    formula: str | None = None,
    *,
    response: Axis = -1,
    scores: Scores = None,
    **options: Unpack[ModelOptions],
) -> Model:
    """The mean score of the response is linear in the other variables."""
    return _on_p(
        options,
        link=links.mean_score(scores, response),
        X=formula or functools.partial(_regressors, response),
    )


def proportional_odds(
    formula: str | None = None, *, response: Axis = -1, **options: Unpack[ModelOptions]
) -> Model:
    """logit P(response ≤ j) is an intercept for the cut j, plus effects common to all cuts."""

    def X(labels: Labels) -> Columns:
        cuts = labels.shape[labels.position(response)] - 1
        _, *effects = _regressors(response, labels).items()  # the cuts replace the intercept
        cut = np.arange(labels.cells // (cuts + 1) * cuts) % cuts
        return designs.indicators(cut, [f"cut[{j + 1}]" for j in range(cuts)]) | {
            name: SparseColumn(len(cut), np.ravel(column.rows[:, None] * cuts + np.arange(cuts)))
            for name, column in effects
        }

    design = X if formula is None else f"cut + {formula.removeprefix('~')} - 1"
    return _on_p(options, link=links.logits("global", response), X=design)
