"""The design matrix X of a link."""

from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._solver.compiled import array_module, is_traced


class Design(NamedTuple):
    inverse: Any  # takes the link to β
    identified: Any  # for each coefficient
    span: Any  # an orthonormal basis of the columns of X, padded with zeros if X is traced


def read_design(X: Any) -> Any:
    if is_traced(X):
        return X.astype(float).reshape(len(X), -1)
    try:
        matrix = np.array(X, float)
    except (ValueError, TypeError) as error:
        raise InputError("X must be a rectangular matrix of numbers") from error
    if matrix.ndim not in (1, 2):
        raise InputError(f"X must be a matrix, but has shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(f"X is not finite at {tuple(np.argwhere(~np.isfinite(matrix))[0].tolist())}")
    return matrix if matrix.ndim == 2 else matrix[:, None]


def decompose(X: Any) -> Design:
    xp = array_module(X)
    lengths = xp.sqrt((X**2).sum(0))
    lengths = xp.where(lengths > 0, lengths, 1.0)  # so that the rank ignores the columns' units
    left, singular, right = xp.linalg.svd(X / lengths, full_matrices=False)
    kept = singular > 1e-11
    inverse = (right.T * xp.where(kept, 1 / xp.where(kept, singular, 1.0), 0.0)) @ left.T
    identified = (kept @ right**2) > 1 - 1e-9
    return Design(inverse / lengths[:, None], identified, left * kept if is_traced(X) else left[:, kept])


def complement(design: Design) -> Any:
    """U', whose rows span what is orthogonal to X."""
    span = design.span
    if is_traced(span):  # the rank is unknown, so mask the rows that are not wanted
        xp = array_module(span)
        rest = xp.eye(len(span)) - span @ span.T
        return xp.where((xp.diag(rest) > 1e-12)[:, None], rest, 0.0)
    return np.linalg.qr(span, mode="complete")[0][:, span.shape[1] :].T.copy()
