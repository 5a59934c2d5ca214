"""Tables of many parts: the layers of Miettinen and Nurminen, and strata that are too small."""

import numpy as np

from .._errors import InputError, InputWarning, warn
from .setup import Setup

# The maximum is inconsistent if these hold (Neyman and Scott, Econometrica 16, 1948).
MANY_GROUPS = 10
FEW_SUBJECTS = 5  # a group with fewer is small
SMALL_SHARE = 0.25  # of the subjects, in small groups
FREE_FOR_EACH = 0.4  # parameters outside X, per group; two arms may share one
TIED_FOR_EACH = 0.25  # constraints per group


def variance_inflation(setup: Setup, y: np.ndarray) -> np.ndarray:
    """Miettinen and Nurminen's N/(N - 1) for each table and cell, with the N of its layer."""
    layout, y = setup.layout, np.asarray(y)
    if setup.description.layers is None:
        sampled = int((layout.stratum_totals(y) > 0).any(0).sum())
        if sum(length > 1 for length in layout.labels.shape) > 2 or sampled > 2:
            raise InputError(
                "miettinen_nurminen takes N/(N - 1) layer by layer, and cannot tell the layers of "
                "this table; use common_odds_ratio, common_risk_ratio or common_risk_difference, "
                'pass one two-way table with at most two strata, or use method="score"'
            )
    layer = _layer_of(setup)
    n = _totals(y, layer)[:, layer]
    return np.where(n > 1, n / (n - 1), 1.0)  # a layer of one subject has no variance to inflate


def _layer_of(setup: Setup) -> np.ndarray:
    layout, axes = setup.layout, list(setup.description.layers or ())
    if not axes:
        return np.zeros(layout.size, int)
    lengths = [layout.labels.shape[axis] for axis in axes]
    levels = tuple(layout.indices()[:, axes].T)
    return np.asarray(np.ravel_multi_index(levels, lengths, mode="clip"))


def _totals(y: np.ndarray, group: np.ndarray) -> np.ndarray:
    totals = np.zeros((group.max() + 1, len(y)))
    np.add.at(totals, group, y.T)
    return totals.T


def inconsistency(setup: Setup, y: np.ndarray) -> str | None:
    """Why the estimates cannot be trusted on tables like the first of ``y``, if that is so."""
    layout = setup.layout
    by_layers = setup.description.layers and len(layout.fixed) == 1
    if not setup.df or not (by_layers or len(layout.fixed) >= MANY_GROUPS):
        return None
    first = np.asarray(y[:1, : layout.size])
    sizes = _totals(first, _layer_of(setup) if by_layers else layout.stratum)[0]
    groups = np.count_nonzero(sizes)
    free = layout.space.possible_cells - len(layout.fixed) - setup.df
    free -= setup.predictor.link.shape[0] - setup.predictor.design.df  # the rank of X
    if (
        groups < MANY_GROUPS
        or sizes[sizes < FEW_SUBJECTS].sum() < SMALL_SHARE * sizes.sum()
        or free < FREE_FOR_EACH * groups
        or setup.df < TIED_FOR_EACH * groups
    ):
        return None
    return (
        f"{np.count_nonzero(sizes[sizes < FEW_SUBJECTS])} of {groups} "
        f"{'layers' if by_layers else 'strata'} hold fewer than {FEW_SUBJECTS} subjects, and the "
        f"model leaves {free:,} parameters free within them, such as the association between "
        "responses or a baseline risk. The maximum is then biased however many there are, often "
        "grossly; model the association too by adding it to the link, or merge strata"
    )


def warn_if_inconsistent(setup: Setup, y: np.ndarray) -> None:
    if message := inconsistency(setup, y):
        warn(message, InputWarning)
