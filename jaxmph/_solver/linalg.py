"""Linear algebra across a chunk of tables, where LAPACK would make one small call for each."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from .. import _tolerances as tol
from .._runtime.arrays import DuckTyped
from .._runtime.namespace import for_loop, on_numpy, scan, settled, while_loop, xp

DENSE, DENSE_ON_NUMPY = 128, 512  # more variables than this never get a square matrix
MOST_CONJUGATE_STEPS = 300
# One table has no others to vectorise across, so past these sizes a library or a loop is faster.
LIBRARY_SIZE, UNROLLED_SIZE = 2048, 16384
UNROLLED_ROWS, UNROLLED_ALONE = 32, 6
FEW_TABLES = 16  # NumPy's loops across fewer are too short, so BLAS takes each in turn
FEW_ROWS, LAPACK_SIZE = 2, 20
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


class Matrix(NamedTuple):
    """A symmetric map that has been written out."""

    entries: Array

    def __call__(self, vectors: Array) -> Array:
        return apply(self.entries, vectors)


def _identity(size: int, width: int) -> Array:
    return settled(xp.broadcast_to(np.eye(size)[:, :, None], (size, size, width)))


def written_out(operator: Callable[[Array], Array], size: int, width: int) -> Callable:
    """On NumPy, a symmetric map is formed once if a solution is going to need all of it."""
    if on_numpy() and size <= DENSE_ON_NUMPY:
        return Matrix(operator(_identity(size, width)))
    return operator


def solve_projected(
    operator: Callable[[Array], Array], project: Callable[[Array], Array], right: Array
) -> tuple[Array, Array]:
    """Solve a symmetric system, scaled to be near the identity, in the range of a projection.

    ``right`` is (k, c, B). Also tells whether the system is positive definite; where it is not,
    the solution is that of a nearby system which is, and so is still a direction of ascent.
    """
    size = right.shape[1]
    if size > (DENSE_ON_NUMPY if on_numpy() else DENSE):
        # A generic right side makes the iteration meet negative curvature that symmetry hides.
        probe = xp.broadcast_to(patternless(size), right.shape[1:])
        right = xp.concatenate([right, probe[None]])
        solution, definite = _conjugate_gradients(operator, project, project(right))
        return project(solution[:-1]), definite.all(0)
    eye = _identity(size, right.shape[-1])
    entries = operator.entries if isinstance(operator, Matrix) else operator(eye)
    matrix = settled(
        project(settled(settled(project(settled(entries - eye))).swapaxes(0, 1))) + eye
    )
    by_lapack = on_numpy() and (size >= LAPACK_SIZE or right.shape[-1] < FEW_TABLES)
    solution, definite = (_solve_each if by_lapack else _eliminate)(matrix, project(right))
    return project(solution), definite


def _solve_each(matrix: DuckTyped, right: DuckTyped) -> tuple[DuckTyped, DuckTyped]:
    """The same table by table. A large system that is not definite gets a larger diagonal."""
    size, _, width = matrix.shape
    solution, definite = np.full(right.shape, np.nan), np.zeros(width, bool)
    matrices, left = np.ascontiguousarray(matrix.transpose(2, 0, 1)), []
    for table, own in enumerate(matrices):
        shifts = (*tol.SHIFTS, abs(own).sum(0).max()) if size > DENSE else (0.0,)
        shift = next((each for each in shifts if _is_definite(own + each * np.eye(size))), None)
        if shift is not None:
            definite[table] = shift <= -tol.NEGATIVE
            with contextlib.suppress(np.linalg.LinAlgError):
                solution[..., table] = np.linalg.solve(
                    own + 2 * shift * np.eye(size), right[..., table].T
                ).T
        elif size <= DENSE:
            left.append(table)
    if left:
        solution[..., left], definite[left] = _eliminate(matrix[..., left], right[..., left])
    return solution, definite


def _is_definite(matrix: np.ndarray) -> bool:
    try:
        return bool(np.linalg.cholesky(matrix).diagonal().min() ** 2 > tol.LEAST_PIVOT)
    except np.linalg.LinAlgError:
        return False


def _eliminate(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Gauss-Jordan elimination that raises bad pivots, after Gill and Murray."""
    size = len(matrix)
    index = np.arange(size)[:, None]
    bound = matrix.reshape(size * size, -1)[:: size + 1].max(0, initial=1.0) * (
        1 + tol.BOUND_MARGIN
    )

    def eliminate(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        columns, definite = state
        column = columns[j]
        least = xp.where(index > j, column**2, 0.0).max(0) / bound
        definite = definite & (column[j] - least > tol.NEGATIVE)
        raised = xp.maximum(xp.maximum(abs(column[j]), 2 * least), tol.RAISED_PIVOT)
        pivot = xp.where(definite, xp.maximum(column[j], tol.LEAST_PIVOT), raised)
        row = columns[:, j][:, None] / pivot
        row, column = settled(row), settled(column)
        return settled(xp.where(index == j, row, columns - row * column)), definite

    start = xp.concatenate([matrix, right]), xp.ones_like(bound, bool)
    columns, definite = for_loop(size, eliminate, start, unroll=2)
    return columns[size:], definite


class _Conjugate(NamedTuple):
    solution: Array
    residual: Array
    heading: Array
    running: Array
    definite: Array
    steps: Array | int


def _conjugate_gradients(
    operator: Callable[[Array], Array], project: Callable[[Array], Array], right: Array
) -> tuple[Array, Array]:
    """Each system stops when solved, or with one last step when its curvature is negative."""
    target = tol.SOLVED_RESIDUAL * dot(right, right)

    def step(old: _Conjugate) -> _Conjugate:
        heading, running = old.heading, old.running
        image, square = operator(heading), dot(old.residual, old.residual)
        curvature, length = dot(heading, image), dot(heading, heading)
        definite = old.definite & (~running | (curvature > tol.NEGATIVE * length))
        curvature = xp.where(definite, curvature, xp.maximum(-curvature, tol.RAISED_PIVOT * length))
        distance = xp.where(running, square / xp.maximum(curvature, tol.LEAST_PIVOT * length), 0.0)[
            :, None
        ]
        residual = project(old.residual - distance * image)
        left = dot(residual, residual)
        return _Conjugate(
            solution=old.solution + distance * heading,
            residual=residual,
            heading=residual + xp.where(running, left / square, 0.0)[:, None] * heading,
            running=running & definite & (left > target),
            definite=definite,
            steps=old.steps + 1,
        )

    def unfinished(state: _Conjugate) -> Array:
        return state.running.any() & (state.steps < MOST_CONJUGATE_STEPS)

    start = _Conjugate(
        xp.zeros_like(right), right, right, target > 0, xp.ones_like(target, bool), 0
    )
    end = while_loop(unfinished, step, start)
    return end.solution, end.definite
