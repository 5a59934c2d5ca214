"""The last check of an answer, made with the functions as the user wrote them.

It owes nothing to probed structure, dropped constraints or pieces.
"""

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Values, Variables, maybe_any
from .._runtime.namespace import either, for_each, replaced, xp
from .._runtime.per_table import per_table
from .barrier import State
from .equations import Equations, Function
from .likelihood import Tables, deviance
from .optima import scatter
from .problem import Problem, Written
from .status import RUNNING, Status


def last_check(problem: Problem, tables: Tables, state: State, note_unfinished: bool) -> State:
    """Fail the converged tables that break a constraint, or whose end is not where it should be.

    With ``note_unfinished``, a table that gave up inside the model gets its G² all the same.
    """
    violation = _violation(problem, tables, state)
    holds = violation <= 1
    if problem.in_blocks:
        holds = holds & _blocks_are_apart(problem, tables, state.m)
    if problem.seeks_end:
        critical = tables.end.critical
        gap = problem.end_test(tables, state.m)[0] - critical
        vanishing = xp.where(state.rate > 0, problem.mass(state.m), 0.0).sum(0)  # not yet gone
        holds = holds & (abs(gap) <= tol.AT_CRITICAL * (1 + critical) + 2 * vanishing)
    wrong = (state.status == Status.CONVERGED) & ~holds
    status = xp.where(wrong, Status.UNVERIFIED, state.status).astype(state.status.dtype)
    g2 = xp.where(wrong, xp.nan, state.g2)
    if note_unfinished and not problem.seeks_end:
        gave_up = (state.status != Status.CONVERGED) & (state.status != RUNNING)
        mass = xp.where(problem.made_up(tables.counts), 0.0, problem.mass(state.m))
        # An attempt that circles a rough function's corner never gets exactly into the model.
        inside = True if problem.smoothness.rough else violation <= tol.TIGHT
        g2 = xp.where(gave_up & inside, deviance(tables.counts, mass), g2)
    return state._replace(status=status, g2=g2)


def _blocks_are_apart(problem: Problem, tables: Tables, m: Variables) -> Array:
    """Does each block's constraint depend on its own cells alone here, as it did at the probes?"""
    blocks, change = problem.blocks, m * scatter(len(m), 0)
    slopes, gradients = problem.slope(m, tables, change), problem.linearise(m, tables)[1]
    return blocks.explains(slopes[: blocks.rows], gradients[: blocks.slots], change).all(0)


def _violation(problem: Problem, tables: Tables, state: State) -> Array:
    """The worst constraint's distance from holding, in nudges; NaN if it is not a number."""
    written = problem.written or Written(problem.constraints)
    held_at_aim = problem.holds_value

    functions = Equations(
        written.constraints,
        problem.statistic if held_at_aim else None,
        problem.cells,
        0,
        False,
        problem.reverse,
    )

    def at(m: Variables) -> Array:
        return per_table(Equations.residuals, functions)(
            (m * problem.scale(tables))[: problem.cells]
        )

    def residuals_of(values: Array) -> Array:
        rows = len(values) - held_at_aim
        residuals = replaced(values, -1, values[-1] - tables.value) if held_at_aim else values
        own = slice(rows - problem.slacks + problem.margins, rows)  # the inequalities
        return (
            replaced(residuals, own, xp.minimum(residuals[own], 0.0))
            if problem.slacks
            else residuals
        )

    def in_nudges() -> Array:
        m = problem.rescale(state.m, tables)  # the vanishing cells are not counted in its totals
        values = at(m)
        residuals, rows = residuals_of(values), len(values) - held_at_aim

        def measured() -> Array:
            noise = xp.broadcast_to(written.noise, rows)[:, None]
            if problem.argument != "probabilities":
                noise = noise * xp.maximum(tables.size, 1.0)
            allowed = _change(problem, at, m, state.unit, values)
            allowed = replaced(allowed, slice(rows), allowed[:rows] + noise)
            return xp.where(residuals == 0, 0.0, abs(residuals) / allowed).max(0, initial=0.0)

        return measured() if maybe_any(residuals != 0) else xp.zeros(m.shape[-1])

    if problem.written is not None or problem.slacks:
        return in_nudges()
    # The solver has the slopes of these very functions, so most tables need no nudge.
    bound = tol.TIGHT * tol.NUDGE * xp.sqrt(tables.size) * state.least_slope
    plain = (abs(residuals_of(at(state.m))) <= bound).all(0)
    doubtful = (state.status == Status.CONVERGED) & ~plain
    measured = either(doubtful.any(), in_nudges, lambda: xp.zeros(len(plain)))
    return xp.where(plain, 0.0, xp.where(doubtful, measured, xp.inf))


def _change(problem: Problem, at: Function, m: Variables, unit: Values, values: Array) -> Array:
    """The most that a nudge moves each function."""
    nudge = min(tol.NUDGE * problem.cells**0.5, tol.LARGEST_NUDGE)

    def nudged(seeds: tuple[int, ...], share: float) -> Array:
        noise = xp.stack([scatter(len(m), seed) for seed in seeds])
        lift = xp.where(m < unit / 10, unit * abs(noise), 0.0)  # tiny cells are no more exact
        return for_each(at, m + share * (m * noise + lift))

    if problem.smoothness.smooth:
        change = nudged((0, 2), nudge) - values
    else:  # look both ways, and beyond any jump, which must not excuse a violation
        change = nudged((0, 1, 2, 3), 2 * nudge) - nudged((0, 1, 2, 3), nudge)
    return xp.where(xp.isnan(change), xp.inf, abs(change)).max(0)
