"""Solve Newton's equations across a chunk of tables, and tell whether they are definite."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import DuckTyped
from .._runtime.namespace import for_loop, on_numpy, settled, while_loop, xp
from .._runtime.per_table import FEW_TABLES
from .linalg import apply, dot, patternless

DENSE, DENSE_ON_NUMPY = 128, 512  # more variables than this never get a square matrix
LAPACK_SIZE = 20  # variables, from which a call for each table beats NumPy's elimination
MOST_CONJUGATE_STEPS = 300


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
