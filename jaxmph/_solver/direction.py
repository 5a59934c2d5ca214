"""The two search directions: Fisher scoring, and Newton with the Hessian from autodiff.

Both maximise a quadratic model of the likelihood along the linearised constraints. Scoring leaves
out the constraints' curvature, so for linear and loglinear constraints the two are the same.
"""

from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Flags, Residuals, Values, Variables
from .._runtime.namespace import replaced, settled, xp
from .barrier import State
from .equations import Function
from .frame import Frame, frame_at
from .likelihood import Tables
from .linalg import dot
from .problem import Problem
from .systems import solve_projected, written_out


class Direction(NamedTuple):
    frame: Frame
    gradient: Array  # of the log-likelihood, in the frame
    violation: Residuals  # of the constraints, along the normals
    misfit: Values  # the distance to the farthest equation
    strict_misfit: Values  # the same if no inequality is loosened
    step: Variables  # in the frame
    pull: Residuals  # the multipliers that a Newton step predicts, along the normals
    rate: Variables  # d log m / d log μ along the barrier's path
    trusted: Flags  # may the iteration stop here, if the step is negligible?


class LocalModel(NamedTuple):
    frame: Frame
    gradient: Array
    push: Variables  # the gradient's derivative in log μ
    hessian: Function | None  # minus that of the Lagrangian, as a map; None is the identity

    def respond(self, gradients: Array, shifts: Array, careful: bool = True) -> tuple[Array, Array]:
        """The best steps for some gradients and shifts along the normals; is it a maximum?"""
        frame = self.frame
        if self.hessian is None:
            steps = gradients
            for _ in range(1 + careful):  # a second pass removes the rounding of the first
                steps = frame.keep_totals(steps) + frame.lift(shifts - frame.coordinates(steps))
            return steps, xp.ones(steps.shape[-1], bool)
        normal = frame.lift(shifts)
        right = settled(gradients - self.hessian(normal))
        along, definite = solve_projected(self.hessian, frame.tangent, right)
        return normal + along, definite


def local_model(
    problem: Problem,
    tables: Tables,
    m: Variables,
    pseudo: Variables,
    second_order: bool,
    ridge: float = tol.RIDGE,
    leeway: Array | None = None,
) -> LocalModel:
    targets, mass = tables.counts + pseudo, problem.mass(m)
    curved = second_order and problem.geometry == "curved"
    if curved:
        weights = xp.maximum(mass, pseudo if problem.logarithmic and problem.in_blocks else targets)
    elif problem.logarithmic:
        weights = xp.where(problem.is_cell, xp.maximum(m, tol.DAMPING * pseudo), pseudo)
    else:
        weights = targets
    frame = frame_at(problem, tables, m, weights, careful=second_order)
    if not curved:
        return LocalModel(frame, (targets - mass) / frame.root, pseudo / frame.root, None)
    # Empty cells can trade mass along a curved ridge, which Newton would never stop following.
    # So the barrier lets go of a cell that is well inside, and a little curvature steadies it.
    steadying = xp.where(pseudo > 0, ridge * mass**2 / tables.size, 0.0)
    if problem.slacks and leeway is not None:  # it lets go of such an inequality too
        in_counts = tol.LEEWAY * m[problem.cells :] / leeway
        loosely = xp.minimum(ridge * in_counts**2 / tables.size, pseudo[problem.cells :])
        steadying = replaced(steadying, slice(problem.cells, None), loosely)
    gradient = (targets - xp.minimum(steadying, pseudo) - mass) / frame.root
    push = xp.where(steadying < tol.RELEASED * pseudo, pseudo, 0.0) / frame.root
    curvature = problem.curvature(m, tables, frame.multipliers(gradient))
    diagonal = targets / weights + xp.where(
        problem.is_cell & (m < tol.DAMPING * pseudo), tol.DAMPING, 0.0
    )
    diagonal = diagonal + steadying / weights

    def hessian(u: Array) -> Array:
        return diagonal * u - frame.stretch * settled(curvature(settled(frame.stretch * u)))

    return LocalModel(frame, gradient, push, written_out(hessian, *m.shape))


def search_direction(
    problem: Problem, tables: Tables, state: State, second_order: bool
) -> Direction:
    m, pseudo = state.m, tables.pseudo_counts(state.barrier)
    model = frame, gradient, push, hessian = local_model(
        problem, tables, m, pseudo, second_order, leeway=state.leeway
    )
    values = frame.values
    equations = slice(-1 if problem.seeks_end else None)
    misfit = strict_misfit = frame.misfits(values)[equations].max(0, initial=0.0)
    if problem.slacks:
        others = problem.rows - problem.slacks, len(values) - problem.rows
        per_count = xp.pad(state.leeway, (others, (0, 0)))
        values = values + (state.barrier + tol.LEAST_LOOSENING * tables.size) * per_count
        misfit = frame.misfits(values)[equations].max(0, initial=0.0)
        violation, loosening = frame.whiten(values), frame.whiten(state.barrier * per_count)
    else:
        violation = frame.whiten(values)
        loosening = xp.zeros_like(violation)
    if problem.in_blocks:  # a block's rows are independent, so their normals tell the distance
        misfit = xp.maximum(misfit, abs(violation[: problem.block_rows]).max(0))
    if problem.seeks_end:
        violation, loosening = replaced(violation, -1, 0.0), replaced(loosening, -1, 0.0)
    shift = -violation
    if hessian is not None:  # the linearised constraints mislead far from this table
        shift = shift / xp.maximum(
            1.0, (-frame.lift(shift) / frame.root).max(0) / tol.LONGEST_RETURN
        )

    requests = [(gradient, shift)]
    with_path = second_order or problem.scores_with_rates
    if with_path:
        requests.append((push, -loosening))
    if problem.seeks_end:
        requests.append((xp.zeros_like(m), replaced(xp.zeros_like(shift), -1, 1.0)))
    gradients, shifts = (settled(xp.stack(each)) for each in zip(*requests, strict=True))
    steps, trusted = model.respond(gradients, shifts, second_order)
    steps = settled(steps)
    step, path = steps[0], steps[1] if with_path else xp.zeros_like(m)
    if hessian is not None:
        normal = frame.lift(shift)
        step = normal + (step - normal) / xp.maximum(
            abs((step - normal) / frame.root).max(0) / tol.LONGEST_CLIMB, 1
        )
    if problem.seeks_end:
        move, drift, gap = _towards_end(problem, tables, m, pseudo, frame, step, path, steps[-1])
        step, path = step + move * steps[-1], path + drift * steps[-1]
        violation, misfit = replaced(violation, -1, -move), xp.maximum(misfit, gap)

    expected = step if hessian is None else xp.where(trusted, hessian(step[None])[0], 0.0)
    pull = frame.coordinates(expected - gradient) if second_order else violation
    rate = path / frame.root
    if not with_path:
        # Scoring does not follow the path: it settles only cells that plainly vanish or stay.
        plain = (
            m > tol.PLAINLY_POSITIVE * pseudo
            if problem.logarithmic
            else (pseudo == 0) | (m < tol.PLAINLY_ZERO * pseudo)
        )
        rate, trusted = (m < tol.PLAINLY_ZERO * pseudo).astype(float), plain.all(0)
    elif not second_order and problem.geometry == "curved":  # then only rates of zero are right
        trusted = (abs(rate) < 1 / tol.PLAINLY_POSITIVE).all(0)
    strict_misfit = xp.maximum(strict_misfit, misfit)
    return Direction(frame, gradient, violation, misfit, strict_misfit, step, pull, rate, trusted)


def _towards_end(
    problem: Problem,
    tables: Tables,
    m: Variables,
    pseudo: Variables,
    frame: Frame,
    step: Variables,
    path: Variables,
    response: Array,
) -> tuple[Array, Array, Array]:
    """How far the statistic must move for the test to reach its critical value.

    Also gives how that changes along the barrier's path, and the distance still to go.
    """
    side, critical = tables.end.side, tables.end.critical
    test, gradient = problem.end_test(tables, m)
    slope = frame.stretch * gradient
    metric = (tables.counts + pseudo) / frame.root**2
    a = dot(response, metric * response)
    b = side * dot(response, slope + 2 * metric * step)
    c = test - critical + dot(step, slope + metric * step)
    root = xp.sqrt(xp.maximum(b**2 - 4 * a * c, 0.0))
    move = side * xp.where((b > 0) & (root > 0), -2 * c / (b + root), (root - b) / (2 * a))
    rise = dot(slope, response)
    drift = xp.where(side * rise > 0, -dot(slope, path) / rise, 0.0)
    return move, drift, abs(test - critical) / xp.sqrt(critical)
