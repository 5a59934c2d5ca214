"""Solve a problem whose functions have kinks, by searching over its smooth pieces.

The maximum often lies on a kink, where Newton's method cannot settle. On one piece, though, the
problem is smooth, and its margins are ordinary inequalities. A point on a kink is a local maximum
if it is best on two opposite pieces that meet there (Griewank and Walther, Optimization Methods and
Software 31, 2016). So from the best point so far the search tries those two, then the piece of the
data, then each piece that lies one or two near margins away. It moves to the best of them
all and repeats, and restarts wherever it has met more than one maximum.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .. import _tolerances as tol
from .._runtime.arrays import maybe_any
from .._runtime.blocks import Sizes
from .._runtime.chunks import choose
from .._runtime.namespace import replaced, while_any, xp
from .._runtime.per_table import per_row
from .._runtime.stages import stage
from .equations import Equations, with_jacobian
from .kinks import Trail, on_piece
from .optima import scatter
from .problem import Problem
from .schedule import solve_smooth
from .solution import Block, Solution, better, failing, is_higher
from .status import Status

NEIGHBOURS = 32  # tried from each best point, the nearest first
PAIRED = 6  # of those margins are also crossed two at a time
MOST_NEIGHBOUR_MARGINS = 4096  # neighbours times margins, since each margin is a constraint
MOST_PIECES = 1000  # for one table
# Places in the queue of pieces. The best point's own piece is tried again with restarts.
OPPOSITES, OWN = slice(0, 2), 2


class _Search(NamedTuple):
    """With a row for each table."""

    best: Solution
    confined: Array  # did it come from a piece, rather than from the function as written?
    moved: Array  # has it been found since the queue was made?
    piece: Array  # (N, margins) its choices, if it came from a piece
    queue: Array  # (N, places, margins) the choices of each piece
    wanted: Array  # (N, places)
    owed: Array  # (N, 2) the opposite pieces that have yet to confirm the best point
    tried: Array


def solve(
    problem: Problem, block: Block, selected: Array, budget: int, sizes: Sizes, restart: bool = True
) -> Solution:
    """Fit the selected tables of a block."""
    smoothness = problem.smoothness
    if not smoothness.in_pieces or problem.confined:
        solution = solve_smooth(problem, block, selected, budget, sizes, restart)
        return (
            failing(solution, _stalled(solution), Status.NOT_SMOOTH)
            if smoothness.rough
            else solution
        )
    if problem.seeks_end:
        return _solve_end(problem, block, selected, budget, sizes)
    return _search(problem, block, selected, budget, sizes, restart)


def _stalled(solution: Solution) -> Array:
    """A solver that fails in these ways at a corner has shown nothing about the model."""
    status = solution.status
    return (
        (status == Status.ITERATION_LIMIT)
        | (status == Status.INFEASIBLE)
        | (status == Status.UNVERIFIED)
    )


def _solve_end(
    problem: Problem, block: Block, selected: Array, budget: int, sizes: Sizes
) -> Solution:
    """An end on the piece of its start. The caller checks it against the best fit there."""
    start = block.counts if block.start is None else block.start
    confined = at_points(problem, block, start, sizes=sizes, busy=selected)
    found = solve_smooth(problem.confine(), confined, selected, budget, sizes, restart=False)
    return _without_margins(found, block.counts.shape[1])


def _search(
    problem: Problem, block: Block, selected: Array, budget: int, sizes: Sizes, restart: bool
) -> Solution:
    how, confined = {"sizes": sizes, "busy": selected}, problem.confine()

    def walk(search: _Search, restart: Array | int) -> _Search:
        def one_piece(search: _Search) -> _Search:
            tables, pending = _next_piece(problem, block, search, **how)
            found = solve_smooth(confined, tables, pending, budget, sizes, restart)
            return _note_piece(problem, block, search, found, **how)

        return while_any(lambda search: search.wanted, one_piece, search)

    first = solve_smooth(problem, block, selected, budget, sizes, restart=False)
    search = walk(_begin(problem, block, first, **how), restart=False)
    if restart:
        search, again, doubted = _ask_for_restarts((), search, **how)
        if maybe_any(again):
            found = solve_smooth(problem, block, again, budget, sizes, True, doubted)
            search = _note_free(problem, block, search, found, again, **how)
        search = walk(search, restart=True)
    return _conclude((), search, **how)


@stage()
def _begin(problem: Problem, block: Block, first: Solution) -> _Search:
    stalled = _stalled(first) | (first.status == Status.NOT_FINITE)
    # The last status in the order of failures, so that the pieces alone decide why a table fails.
    best = failing(first, stalled, Status.UNVERIFIED)
    no, unused = xp.zeros_like(stalled), xp.zeros((len(stalled), problem.smoothness.margins))
    queue, wanted = _candidates(problem, block, best, no, unused)
    wanted = wanted & ((first.status == Status.CONVERGED) | stalled)[:, None]
    owed = xp.zeros_like(wanted[:, OPPOSITES])
    return _Search(best, no, no, unused, queue, wanted, owed, xp.zeros_like(first.status))


@stage()
def _next_piece(problem: Problem, block: Block, search: _Search) -> tuple[Block, Array]:
    choices = search.queue[xp.arange(len(search.queue)), search.wanted.argmax(1)]
    return _confined(problem, block._replace(start=None), choices), search.wanted.any(1)


@stage()
def _note_piece(problem: Problem, block: Block, search: _Search, found: Solution) -> _Search:
    pending, place = search.wanted.any(1), search.wanted.argmax(1)
    done = xp.arange(search.wanted.shape[1]) == place[:, None]
    confirms = done[:, OPPOSITES] & (found.status == Status.CONVERGED)[:, None]
    after = search._replace(
        wanted=search.wanted & ~done, owed=search.owed & ~confirms, tried=search.tried + 1
    )
    found = _without_margins(found, block.counts.shape[1])
    after = _note(problem, block, after, found, search.queue[xp.arange(len(place)), place])
    after = after._replace(wanted=after.wanted & (after.tried < MOST_PIECES)[:, None])
    return choose(pending, after, search)


@stage()
def _ask_for_restarts(_: tuple, search: _Search) -> tuple[_Search, Array, Array]:
    """Queue the pieces that are in doubt. Also gives the tables to fit again as they are written,
    and those of them that must be restarted.
    """
    best = search.best
    solved = best.status == Status.CONVERGED
    wanted = replaced(search.wanted, (slice(None), OPPOSITES), search.owed)
    wanted = replaced(wanted, (slice(None), OWN), solved & search.confined & best.suspect)
    unsolved, rugged = ~solved & (search.tried > 0), solved & (best.rival < xp.inf)
    again = unsolved | rugged | (solved & ~search.confined & best.suspect)
    return search._replace(wanted=wanted), again, rugged


@stage()
def _note_free(
    problem: Problem, block: Block, search: _Search, found: Solution, selected: Array
) -> _Search:
    noted = selected & (found.status == Status.CONVERGED)
    return choose(noted, _note(problem, block, search, found, None), search)


def _note(
    problem: Problem, block: Block, search: _Search, found: Solution, piece: Array | None
) -> _Search:
    """Keep the better point, and queue the pieces around it once those in the queue are done."""
    wins, best = is_higher(found, search.best, block), better(search.best, found, False, block)
    # A loser that stopped at the edge of its piece is no maximum of the whole problem.
    loser = choose(wins, search.best, found)
    sides = _sides(problem, block, loser.m)
    at_edge = (sides[:, 0] != sides[:, 1]).any(1) & (abs(loser.g2 - best.g2) > tol.TIE * best.g2)
    best = best._replace(rival=xp.where(at_edge, search.best.rival, best.rival))
    first = wins & (search.best.status != Status.CONVERGED)
    search = search._replace(
        best=best,
        confined=xp.where(wins, piece is not None, search.confined),
        moved=search.moved | wins,
        piece=search.piece if piece is None else choose(wins, piece, search.piece),
    )
    queue, wanted = _candidates(problem, block, best, search.confined, search.piece)
    owed = wanted[:, OPPOSITES] & search.confined[:, None]
    renewed = search._replace(moved=xp.zeros_like(wins), queue=queue, wanted=wanted, owed=owed)
    return choose(first | (search.moved & ~search.wanted.any(1)), renewed, search)


@stage()
def _conclude(_: tuple, search: _Search) -> Solution:
    unconfirmed = search.owed.any(1) | (search.tried >= MOST_PIECES)
    return failing(search.best, unconfirmed, Status.NOT_SMOOTH)


def _candidates(
    problem: Problem, block: Block, found: Solution, confined: Array, piece: Array
) -> tuple[Array, Array]:
    """The queue around a point, which came from ``piece`` if it was confined, and what it wants."""
    solved = found.status == Status.CONVERGED
    sides = _sides(problem, block, xp.where(xp.isfinite(found.m), found.m, block.counts))
    at_data = _sides(problem, block, block.counts)[:, 0]
    own = xp.where(solved[:, None], choose(confined, piece, sides[:, 0]), at_data)
    neighbours, near = _neighbours(problem, block, own, xp.where(solved, found.g2, xp.inf))
    queue = xp.concatenate([sides, own[:, None], at_data[:, None], neighbours], 1)
    same = (queue[:, :, None] == queue[:, None]).all(-1)
    wanted = ~xp.tril(same, -1).any(2) & ~(solved[:, None] & same[:, OWN])
    return queue, wanted & xp.pad(
        near, [(0, 0), (queue.shape[1] - near.shape[1], 0)], constant_values=True
    )


def _scaled(problem: Problem, block: Block, m: Array) -> Array:
    """Rows of variables as the functions see them, with the totals that are imposed."""
    tables = problem.tables(block.counts.T)
    return (problem.rescale(m.T, tables) * problem.scale(tables))[: problem.cells].T


def _unit(problem: Problem, block: Block) -> Array:
    return problem.tables(block.counts.T).smallest_count[:, None]


def _noise(block: Block, seed: int) -> Array:
    return scatter(block.counts.shape[1], seed).T


def _trail(equations: Equations, x: Array, *piece: Array) -> Trail:
    with on_piece(*piece) as trail:
        equations.functions(x)
    return trail


def _choices(equations: Equations, x: Array, *piece: Array) -> Array:
    return _trail(equations, x, *piece).choices


def _margins(equations: Equations, x: Array, choices: Array) -> tuple[Array, Array]:
    trail = _trail(equations, x, choices)
    return trail.margins, tol.SAME_MARGIN * trail.sizes


def _sides(problem: Problem, block: Block, m: Array) -> Array:
    """(N, 2, margins) the choices a step either way from each point. They differ only on a kink."""
    unit = _unit(problem, block)

    def choices(noise: Array) -> Array:
        beside = xp.maximum(m, tol.BESIDE * unit * xp.exp(noise)) * (1 + tol.BESIDE * noise)
        return per_row(_choices, problem.equations)(_scaled(problem, block, beside))

    return xp.stack([choices(_noise(block, 0)), choices(_noise(block, 1))], 1)


def _generic_margins(problem: Problem, block: Block, choices: Array) -> tuple[Array, Array]:
    """The margins at a table with no ties, and the size below which each is rounding."""
    generic = (block.counts + _unit(problem, block)) * xp.exp(_noise(block, 4))
    return per_row(_margins, problem.equations)(_scaled(problem, block, generic), choices)


def _is_idle(margins: Array, rounding: Array) -> Array:
    return (abs(margins) <= rounding) | ~xp.isfinite(margins)


def _neighbours(problem: Problem, block: Block, choices: Array, g2: Array) -> tuple[Array, Array]:
    """The pieces across the margins that are nearest to the data, and whether each is near enough
    to hold a table with a lower G²."""
    smoothed = block.counts + 0.5 * _unit(problem, block)
    x, cells = _scaled(problem, block, smoothed), smoothed[:, : problem.cells]
    # No table with a lower G² has cells much above these, so distances are not overstated.
    variances = (x / cells) ** 2 * (cells + xp.where(g2 < xp.inf, g2, 0.0)[:, None])
    generic = _generic_margins(problem, block, choices)
    across, distance = per_row(_around, problem.equations)(x, variances, choices, *generic)
    return across, distance < xp.sqrt(2 * g2)[:, None]


def _around(
    equations: Equations,
    x: Array,
    variances: Array,
    choices: Array,
    generic: Array,
    rounding: Array,
) -> tuple[Array, Array]:
    """For one table: those pieces, and their distances."""
    affordable = max(MOST_NEIGHBOUR_MARGINS // len(choices), 1)
    count = min(len(choices), NEIGHBOURS, affordable)
    singles, pairs = np.arange(count), np.triu_indices(min(PAIRED, count, affordable // 8), 1)
    linearised = with_jacobian(lambda x: _trail(equations, x, choices).margins, equations.reverse)
    values, jacobian = linearised(x)
    twins = abs(generic[:, None] - generic) <= rounding  # these can only be crossed together
    passed_over = _is_idle(generic, rounding) | xp.tril(twins, -1).any(1)
    distance = xp.where(passed_over, xp.inf, values / xp.sqrt(jacobian**2 @ variances))
    nearest = xp.argsort(distance)[:count]
    nearer, farther = (nearest[np.concatenate([singles, each])] for each in pairs)
    flags = twins[nearer] | twins[farther]
    return jax.vmap(lambda flags: _choices(equations, x, choices, flags))(flags), distance[farther]


def _confined(problem: Problem, block: Block, choices: Array) -> Block:
    def padded(x: Array | None) -> PyTree:
        return None if x is None else xp.pad(x, [(0, 0), (0, problem.smoothness.margins)])

    piece = choices, _is_idle(*_generic_margins(problem, block, choices))
    return Block(padded(block.counts), padded(block.start), block.aim, piece)


@stage()
def at_points(problem: Problem, block: Block, m: Array) -> Block:
    """The tables for the confined problem, each on a piece that holds its row of ``m``."""
    return _confined(problem, block, _sides(problem, block, m)[:, 0])


def _without_margins(solution: Solution, variables: int) -> Solution:
    return solution._replace(m=solution.m[:, :variables], rate=solution.rate[:, :variables])
