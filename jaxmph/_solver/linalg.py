"""Products and orthonormal bases for a chunk of tables, with no small LAPACK call for each."""

import math

import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from .. import _tolerances as tol
from .._runtime.namespace import on_numpy, scan, settled, xp
from .._runtime.per_table import FEW_TABLES

# One table has no others to vectorise across, so past these sizes a library or a loop is faster.
LIBRARY_SIZE, UNROLLED_SIZE = 2048, 16384
UNROLLED_ROWS, UNROLLED_ALONE = 32, 6
FEW_ROWS = 2  # are orthonormalised sooner without LAPACK
Pair = tuple[Array, Array]


def dot(a: Array, b: Array) -> Array:
    """Inner products over the cells."""
    if on_numpy() and max(a.size, b.size) > LIBRARY_SIZE:  # with no array of the products
        return np.einsum("...cb,...cb->...b", a, b)
    return (a * b).sum(-2)


def patternless(size: int) -> Array:
    """A fixed column between -1 and 1, which no symmetry of a table can share."""
    return xp.sin(xp.arange(1.0, size + 1) ** 2)[:, None]


def apply(matrix: Array, vectors: Array) -> Array:
    """(r, c, B) times (..., c, B), table by table."""
    if matrix.shape[-1] == vectors.shape[-1] == 1 and (on_numpy() or matrix.size > LIBRARY_SIZE):
        return (vectors[..., 0] @ matrix[..., 0].T)[..., None]
    if on_numpy() and vectors.shape[-1] < FEW_TABLES and len(matrix) * vectors.size > LIBRARY_SIZE:
        stacked = vectors.reshape(math.prod(vectors.shape[:-2]), *vectors.shape[-2:])
        left, right = (np.ascontiguousarray(x.transpose(2, 0, 1)) for x in (stacked, matrix))
        product = np.ascontiguousarray((left @ right.swapaxes(1, 2)).transpose(1, 2, 0))
        return xp.asarray(product.reshape(*vectors.shape[:-2], *product.shape[1:]))
    return dot(matrix, vectors[..., None, :, :])


def orthonormalise(rows: Array, lengths: Array, rank: int | None = None) -> tuple[Array, Array]:
    """Gram-Schmidt: an orthonormal basis, and the transform that takes ``rows`` to it.

    A row that is negligible beside its entry in ``lengths`` gives a zero row. With ``rank``,
    only that many rows are used, the most independent first.
    """
    count, alone = len(rows), rows.shape[-1] == 1
    transform = xp.broadcast_to(np.eye(count)[:, :, None], (count, count, rows.shape[-1]))
    if count == 0 or rank == 0:
        return rows[:0], transform[:0]
    if rank is None and on_numpy():
        by_lapack = count > FEW_ROWS and rows.shape[-1] < FEW_TABLES and _by_cholesky(rows, lengths)
        return by_lapack or _by_halves(rows, transform, lengths)
    if rank is None and count <= (
        UNROLLED_ALONE if alone and rows.size < UNROLLED_SIZE else UNROLLED_ROWS
    ):
        return _by_halves(rows, transform, lengths)
    if rank is None and alone and rows.size > LIBRARY_SIZE:
        return _orthonormalise_one(rows[..., 0], lengths[:, 0])

    def next_row(rest: Pair, index: Array) -> tuple[Pair, Pair]:
        if rank is None:
            row = tuple(x[index][None] for x in (*rest, lengths))
        else:
            kept = dot(rest[0], rest[0]) / xp.where(lengths > 0, lengths**2, 1.0)
            chosen = np.arange(count)[:, None] == kept.argmax(0)
            row = (
                *(xp.where(chosen[:, None], x, 0.0).sum(0)[None] for x in rest),
                (chosen * lengths).sum(0)[None],
            )
        unit = _by_halves(*row)
        return _without(unit, rest), (unit[0][0], unit[1][0])

    return scan(next_row, (rows, transform), rank or count)


def _by_halves(rows: Array, transform: Array, lengths: Array) -> Pair:
    """Unrolled, which runs faster than a loop but takes longer to compile."""
    if len(rows) == 1:
        square = dot(rows, rows)
        independent = square > (tol.DEPENDENT * lengths) ** 2
        scale = xp.where(independent, 1 / xp.sqrt(xp.where(independent, square, 1.0)), 0.0)[:, None]
        return settled(rows * scale), settled(transform * scale)
    half = len(rows) // 2
    first = _by_halves(rows[:half], transform[:half], lengths[:half])
    second = _by_halves(*_without(first, (rows[half:], transform[half:])), lengths[half:])
    basis, transform = (settled(xp.concatenate(each)) for each in zip(first, second, strict=True))
    return basis, transform


def _by_cholesky(rows: Array, lengths: Array) -> Pair | None:
    """The same result in a few calls of NumPy, or None if the rows are too nearly dependent."""
    matrices = np.ascontiguousarray(rows.transpose(2, 0, 1))
    gram = matrices @ matrices.swapaxes(1, 2)
    try:
        factor = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return None
    own, kept = np.sqrt(gram.diagonal(0, 1, 2)), factor.diagonal(0, 1, 2)
    if not (kept > tol.DEPENDENT * lengths.T).all():
        return None
    inverse = np.tril(np.linalg.inv(factor / own[..., None]))
    if not abs(inverse).max() < 1 / tol.WELL_APART:
        return None
    transform = inverse / own[:, None]
    basis, transform = (
        np.ascontiguousarray(x.transpose(1, 2, 0)) for x in (transform @ matrices, transform)
    )
    return xp.asarray(basis), xp.asarray(transform)


def _without(basis: Pair, rest: Pair) -> Pair:
    """Remove from some rows their parts along a basis; each comes with its transform."""
    overlaps = settled(apply(basis[0], rest[0]))
    rows, transform = (
        settled(x - apply(unit.swapaxes(0, 1), overlaps))
        for unit, x in zip(basis, rest, strict=True)
    )
    return rows, transform


def _orthonormalise_one(rows: Array, lengths: Array) -> tuple[Array, Array]:
    """The same by LAPACK, for one large matrix. A little padding absorbs dependent rows."""
    padding = (
        tol.PADDING * tol.DEPENDENT * xp.maximum(lengths, xp.sqrt((rows**2).sum(1)))
        + tol.TINY_LENGTH
    )
    triangle = xp.linalg.qr(xp.concatenate([rows.T, xp.diag(padding)]), mode="r")
    transform = solve_triangular(triangle, xp.eye(len(rows))).T
    transform = transform * (abs(transform * padding).max(1) < tol.PADDING)[:, None]
    return (transform @ rows)[..., None], transform[..., None]
