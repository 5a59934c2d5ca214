"""Ready-made statistics. Each is a plain JAX function, and the same for counts and probabilities.

In a 2 x 2 table the rows are the groups or the truth, the columns the outcome or the prediction,
and the first level is the event or the first group; with undeclared 0/1 labels, 1 is. Scores
default to numeric levels, and otherwise to 1, 2, ...
"""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ._errors import InputError
from ._options import check_choice
from ._runtime.arrays import AnyArray, DuckTyped
from ._specification.ordering import Need, Scores, scores_of_axis
from ._tables.placement import Received
from ._vocabulary.needs import (
    in_order,
    labels_of,
    margin,
    mark_levels,
    order_of_levels,
    places_of_levels,
    ready_made,
    rearranged,
    scores_of,
)
from ._vocabulary.parts import difference, on_margin, within

__all__ = [
    "correlation", "covariance", "cronbach_alpha", "difference", "dispersion_contrast", "diversity",
    "entropy", "f1", "gamma", "gini_mean_difference", "intrinsic_association", "kappa",
    "kendall_tau_b", "location_contrast", "log_odds_ratio", "loglinear_parameters", "mcc", "mean",
    "mokken_h", "mokken_h_items", "mokken_h_pairs", "negative_likelihood_ratio",
    "negative_predictive_value", "odds_ratio", "on_margin", "positive_likelihood_ratio",
    "positive_predictive_value", "risk_difference", "risk_ratio", "sd", "sensitivity", "somers_d",
    "specificity", "variance", "within",
]  # fmt: skip

# Two groups


def _risks(table: Array) -> Array:
    table = in_order(table, Need.GROUP, Need.EVENT)
    return table[:, 0] / table.sum(1)


@ready_made(shape=(2, 2))
def risk_difference(table: Array) -> Array:
    """The risk in the first group less that in the second."""
    risks = _risks(table)
    return risks[0] - risks[1]


@ready_made(shape=(2, 2))
def risk_ratio(table: Array) -> Array:
    """The risk in the first group over that in the second."""
    risks = _risks(table)
    return risks[0] / risks[1]


def _cross_product_ratio(table: Array) -> Array:
    table = in_order(table, Need.GROUP, Need.EVENT)
    return table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0])


@ready_made(shape=(2, 2))
def odds_ratio(table: Array) -> Array:
    """The odds of the event in the first group over those in the second."""
    return _cross_product_ratio(table)


@ready_made(shape=(2, 2))
def log_odds_ratio(table: Array) -> Array:
    """The log of the odds ratio."""
    return jnp.log(_cross_product_ratio(table))


# Diagnostic tests and classifiers


def _outcomes(table: Array) -> tuple[Array, ...]:
    """True positives, false negatives, false positives and true negatives."""
    return tuple(in_order(table, Need.EVENT, Need.EVENT).ravel())


@ready_made(shape=(2, 2))
def sensitivity(table: Array) -> Array:
    """P(test positive | truly positive)."""
    tp, fn, _, _ = _outcomes(table)
    return tp / (tp + fn)


@ready_made(shape=(2, 2))
def specificity(table: Array) -> Array:
    """P(test negative | truly negative)."""
    _, _, fp, tn = _outcomes(table)
    return tn / (tn + fp)


@ready_made(shape=(2, 2))
def positive_predictive_value(table: Array) -> Array:
    """P(truly positive | test positive)."""
    tp, _, fp, _ = _outcomes(table)
    return tp / (tp + fp)


@ready_made(shape=(2, 2))
def negative_predictive_value(table: Array) -> Array:
    """P(truly negative | test negative)."""
    _, fn, _, tn = _outcomes(table)
    return tn / (tn + fn)


@ready_made(shape=(2, 2))
def positive_likelihood_ratio(table: Array) -> Array:
    """Sensitivity over 1 - specificity."""
    tp, fn, fp, tn = _outcomes(table)
    return tp * (fp + tn) / (fp * (tp + fn))


@ready_made(shape=(2, 2))
def negative_likelihood_ratio(table: Array) -> Array:
    """1 - sensitivity over specificity."""
    tp, fn, fp, tn = _outcomes(table)
    return fn * (fp + tn) / (tn * (tp + fn))


@ready_made(square=True)
def f1(table: Array, average: str = "binary") -> Array:
    """F1 of the event, for two classes, or its "micro" or "macro" average over all classes."""
    check_choice(average, ("binary", "micro", "macro"), "average")
    if average == "micro":
        return jnp.trace(table) / table.sum()
    each = 2 * jnp.diag(table) / (table.sum(0) + table.sum(1))
    if average == "macro":
        return each.mean()
    if len(table) != 2:
        raise InputError(f'f1 of {len(table)} classes needs average="micro" or "macro"')
    return each[int(order_of_levels(table, 0, Need.EVENT)[0])]


@ready_made(square=True)
def mcc(table: Array) -> Array:
    """Matthews correlation, for any number of classes."""
    rows, columns, apart = table.sum(1), table.sum(0), 1 - np.eye(len(table))
    excess = jnp.trace(table) * table.sum() - rows @ columns
    if len(table) == 2:  # the same, with nothing to cancel when cells vanish
        excess = 2 * (table[0, 0] * table[1, 1] - table[0, 1] * table[1, 0])
    return excess / jnp.sqrt((rows @ apart @ rows) * (columns @ apart @ columns))


# Agreement and association


@ready_made(square=True)
def kappa(table: Array, weights: DuckTyped = None) -> Array:
    """Cohen's kappa. ``weights`` is "linear", "quadratic" or a matrix.

    A matrix may give agreement (1 on the diagonal) or disagreement (0 there); kappa is the same.
    """
    rows, columns, total = table.sum(1), table.sum(0), table.sum()
    if isinstance(weights, str):
        check_choice(weights, ("linear", "quadratic"), "weights")
    if weights is None or (isinstance(weights, str) and len(table) == 2):
        apart = 1 - np.eye(len(table))
    elif isinstance(weights, str):
        mark_levels("spaced", table, [0])
        steps = scores_of_axis(labels_of(table), 0, None, "kappa")
        apart = abs(steps[:, None] - steps) ** (1.0 if weights == "linear" else 2.0)
    else:
        sides = [list(index) for index in getattr(weights, "axes", ())] or [None, None]
        weights = jnp.asarray(weights.to_numpy() if sides[0] else weights, float)
        if weights.shape != table.shape:
            raise InputError(
                f"weights has shape {weights.shape}, but the table has shape {table.shape}"
            )
        weights = rearranged(weights, *(places_of_levels(table, 0, side) for side in sides))
        apart = weights - jnp.diag(weights).max()
    return 1 - total * (apart * table).sum() / (rows @ apart @ columns)


def _pairs(table: Array) -> tuple[Array, Array]:
    """Half the weight of the concordant pairs, and of the discordant ones."""
    table = in_order(table, Need.ORDER, Need.ORDER)
    later_rows, later_columns = (np.triu(np.ones((k, k)), 1) for k in table.shape)
    below = later_rows @ table
    return (table * (below @ later_columns.T)).sum(), (table * (below @ later_columns)).sum()


def _untied(totals: Array) -> Array:
    return totals @ np.triu(np.ones((len(totals),) * 2), 1) @ totals


@ready_made(shape=(None, None))
def gamma(table: Array) -> Array:
    """Goodman and Kruskal's gamma."""
    concordant, discordant = _pairs(table)
    return (concordant - discordant) / (concordant + discordant)


@ready_made(shape=(None, None))
def kendall_tau_b(table: Array) -> Array:
    """Kendall's tau-b."""
    concordant, discordant = _pairs(table)
    return (concordant - discordant) / jnp.sqrt(_untied(table.sum(0)) * _untied(table.sum(1)))


@ready_made(shape=(None, None))
def somers_d(table: Array) -> Array:
    """Somers' D of the columns given the rows."""
    concordant, discordant = _pairs(table)
    return (concordant - discordant) / _untied(table.sum(1))


def _covariance(table: Array, first: AnyArray, second: AnyArray) -> Array:
    p = table / table.sum()
    return jnp.dot((first - p.sum(1) @ first) @ p, second - p.sum(0) @ second)


def _variance(totals: Array, scores: AnyArray) -> Array:
    return totals @ (scores[:, None] - scores) ** 2 @ totals / (2 * totals.sum() ** 2)


@ready_made(shape=(None, None))
def covariance(table: Array, row_scores: Scores = None, column_scores: Scores = None) -> Array:
    """The covariance of the two scores."""
    return _covariance(table, scores_of(table, 0, row_scores), scores_of(table, 1, column_scores))


@ready_made(shape=(None, None))
def correlation(table: Array, row_scores: Scores = None, column_scores: Scores = None) -> Array:
    """Pearson's correlation of the two scores."""
    first, second = scores_of(table, 0, row_scores), scores_of(table, 1, column_scores)
    spread = _variance(table.sum(1), first) * _variance(table.sum(0), second)
    return _covariance(table, first, second) / jnp.sqrt(spread)


@ready_made()
def loglinear_parameters(table: Array) -> Array:
    """The highest-order effect-coded loglinear parameters; apply it to a margin for others."""
    effects = jnp.log(table)
    for axis in range(table.ndim):
        effects -= effects.mean(axis, keepdims=True)
    return effects


@ready_made(shape=(None, None))
def intrinsic_association(table: Array, dimensions: int = 1) -> Array:
    """φ of the RC model, for row and column scores that are centred and have unit length."""
    return jnp.linalg.svd(loglinear_parameters(table), compute_uv=False)[:dimensions]


# One variable


@ready_made(shape=(None,))
def mean(table: Array, scores: Scores = None) -> Array:
    """The mean score."""
    return table @ scores_of(table, 0, scores) / table.sum()


@ready_made(shape=(None,))
def variance(table: Array, scores: Scores = None) -> Array:
    """The variance of the scores."""
    return _variance(table, scores_of(table, 0, scores))


@ready_made(shape=(None,))
def sd(table: Array, scores: Scores = None) -> Array:
    """The standard deviation of the scores."""
    return jnp.sqrt(_variance(table, scores_of(table, 0, scores)))


@ready_made(shape=(None,))
def gini_mean_difference(table: Array, scores: Scores = None) -> Array:
    """The mean absolute difference between the scores of two independent draws."""
    scores = scores_of(table, 0, scores)
    return table @ abs(scores[:, None] - scores) @ table / table.sum() ** 2


@ready_made()
def entropy(table: Array) -> Array:
    """Shannon's entropy, in nats."""
    p = table / table.sum()
    return -(p * jnp.log(jnp.where(p == 0, 1.0, p))).sum()


@ready_made()
def diversity(table: Array) -> Array:
    """The chance that two independent draws differ."""
    return 1 - (table**2).sum() / table.sum() ** 2


# Two ordinal distributions, one in each row


def _row_distributions(table: Array) -> Array:
    table = in_order(table, Need.GROUP, Need.ORDER)
    return table / table.sum(1, keepdims=True)


@ready_made(shape=(2, None))
def location_contrast(table: Array) -> Array:
    """P(X > Y) - P(X < Y), for independent draws X from the first group and Y from the second."""
    first, second = _row_distributions(table)
    levels = np.arange(table.shape[1])
    return first @ np.sign(levels[:, None] - levels).astype(float) @ second


@ready_made(shape=(2, None))
def dispersion_contrast(table: Array) -> Array:
    """P(X₁ < Y < X₂) - P(Y₁ < X < Y₂), for X from the first group and Y from the second."""
    p = _row_distributions(table)
    earlier = np.triu(np.ones((table.shape[1],) * 2), 1)
    around = (p @ earlier) * (p @ earlier.T)
    return around[0] @ p[1] - around[1] @ p[0]


# Test items, one on each axis


def _item_covariances(table: Received, scores: Scores) -> tuple[list[Array], list[Any], Array]:
    """Each item's distribution and scores, and the covariance of each pair, in row-major order."""
    items = range(len(labels_of(table).shape))
    if len(items) < 2:
        raise InputError("a test needs at least two items, one on each axis")
    values = [scores_of(table, item, scores) for item in items]
    pairs = [
        _covariance(margin(table, (i, j)), values[i], values[j])
        for i, j in itertools.combinations(items, 2)
    ]
    totals = [margin(table, [item]) for item in items]
    return [each / each.sum() for each in totals], values, jnp.stack(pairs)


@ready_made(margins=True)
def cronbach_alpha(table: Received, scores: Scores = None) -> Array:
    """Cronbach's alpha."""
    p, values, pairs = _item_covariances(table, scores)
    own, shared = sum(map(_variance, p, values)), 2 * pairs.sum()
    return len(p) / (len(p) - 1) * shared / (own + shared)


def _scalability(table: Received) -> tuple[Array, Array, int]:
    """The covariance of each pair, the largest that their margins allow, and the item count."""
    p, values, pairs = _item_covariances(table, None)
    p = [rearranged(each, np.argsort(scores)) for each, scores in zip(p, values, strict=True)]
    values = [np.sort(scores) for scores in values]
    passed = [each @ np.tril(np.ones((len(each),) * 2), -1)[:, :-1] for each in p]
    largest = [
        np.diff(values[i])
        @ (jnp.minimum(passed[i][:, None], passed[j]) - jnp.outer(passed[i], passed[j]))
        @ np.diff(values[j])
        for i, j in itertools.combinations(range(len(p)), 2)
    ]
    return pairs, jnp.stack(largest), len(p)


@ready_made(margins=True)
def mokken_h(table: Received) -> Array:
    """Mokken's H for the whole scale."""
    pairs, largest, _ = _scalability(table)
    return pairs.sum() / largest.sum()


@ready_made(margins=True)
def mokken_h_items(table: Received) -> Array:
    """Mokken's H_j for each item."""
    pairs, largest, count = _scalability(table)
    member = np.eye(count)[:, np.triu_indices(count, 1)].sum(1)
    return (member @ pairs) / (member @ largest)


@ready_made(margins=True)
def mokken_h_pairs(table: Received) -> Array:
    """Mokken's H_ij for each pair i < j, in row-major order."""
    pairs, largest, _ = _scalability(table)
    return pairs / largest
