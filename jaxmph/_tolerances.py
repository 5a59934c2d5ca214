"""Every tolerance and tuning constant of the numerics, with its reason.

μ is the barrier: the pseudo-count of an empty cell. The unit is the smallest count in a table.
Limits on size stand beside the checks that enforce them.
"""

# Guards against dividing by zero

TINY = 1e-300  # added to a divisor
TINY_LENGTH = 1e-150  # the same for one that will be squared

# Cells that stand for zero

IMPOSSIBLE = 1e-100  # what functions see in a zero: nothing beside any count, yet its log is finite
MORE_IMPOSSIBLE = 1e-120  # a function that changes between these two is infinite at zero
UNSEEN = 1e-30  # what functions of counts see of the made-up total of an empty stratum
LEAST_UNIT = 1e-16  # of the total: a smaller count is lost in the sum

# The barrier

FINAL_BARRIER = 1e-10  # in units: its effect on the other cells is under STEP
LAST_BARRIER = 1.01  # a barrier within this factor of the final one is that one, but for rounding
VANISHING = 0.25  # a cell of higher rate is zero in the limit; rates come in halves
SLOW_RATE = 0.75  # one of lower rate falls only as √μ
LEEWAY = 0.1  # of the change that μ counts make in an inequality, so it is only a little looser
LEAST_LOOSENING = 1e-14  # of the total: an inequality is always looser than its rounding
CRUSHED = 1e-7  # of its loosening: such a slack is being asked to turn negative
FORCED = 1e-3  # of the final barrier: such an empty cell is held at zero by the constraints
CENTRED = 0.5  # the barrier falls after a trusted move this small
LOOSELY_CENTRED = 0.9  # under linear constraints, any move under 1 keeps the multipliers positive
PATH_ERROR = 0.5  # in the log of a cell, that a fall may cause if the rates are off by their doubt
DOUBT_PER_MOVE = 0.1  # of the last move, which adds to that doubt
LEAST_DROP = 1.5  # in its log, when the rates are in doubt
MOST_DROP = 9.0  # and when they are plain
STEEPEST_RATE = 8.0  # a higher one is not extrapolated
DAMPING = 0.02  # curvature for cells that vanish faster than μ, lest rounding steer them
RIDGE = 1e-3  # curvature for empty cells that can trade mass along a ridge
FAINT_RIDGE = 1e-9  # the same where the answer must not feel it
RELEASED = 0.3  # of μ: a cell that is steadied by more has left the barrier's path
PLAINLY_ZERO = 100  # times μ: scoring takes a smaller cell to vanish
PLAINLY_POSITIVE = 1e7  # times μ: and a larger one to stay
SETTLING = 0.2  # when no observed cell moves by a larger share,
FALLING = 0.75  # an empty one whose log falls by more is taken to vanish
ACTIVE_WEIGHT = 1e12  # times μ, for an active slack, which then cannot move

# Convergence

STEP = 1e-8  # on the last relative change of each cell; that change is still applied
NEARLY_DONE = 100  # times STEP: scoring may stop here, if it foresees a next step under
FORESEEN = 0.1  # this share of STEP
LEAST_WEIGHT = 1e-6  # of its mass, for an empty cell's part in that change
FEASIBLE = 1e-7  # on the distance to each constraint, over the root of the total
CAME_CLOSE = 1e-5  # the same, for a stalled run not to call the model infeasible
HOPELESS = 0.01  # the same, for a run to give up after
PATIENCE = 100  # this many iterations,
SHORT_PATIENCE = 12  # or this many if the way back to the model has grown
RUNAWAY = 1e3  # this many times longer than it ever was, and than the root of the total
SLOW = 0.7  # scoring hands over to Newton if a step is this share of the last, after
SCORING_GRACE = 3  # this many iterations
SMALL_MOVE = 1e-3  # a relative move under this is taken whole, since the merit cannot resolve it
STARVED = 1e-30  # of its count: the constraints are driving such an observed cell to zero
NOISY_STEP = 1e-14  # squared, over the total: a smaller step may be rounding,
NOT_SHRINKING = 0.9  # if it is also this share of the last
COARSEST_UNIT = 1e4  # times the total: the most that noisy functions may coarsen the unit
COARSENING = 4  # of the unit, at each noisy step
BACK_UP = 10  # times the barrier at which a step was not finite becomes the final one

# The line search

SUFFICIENT_DECREASE = 1e-2  # of the fall that the slope predicts
BACKTRACK = 0.4  # the share of a refused step that is tried next
MERIT_ROUNDING = 1e-15  # of the merit's size
SHORTEST = 1e-9  # a step that changes no cell by more than this share means a stall
LONGEST_RETURN = 2  # the relative fall of a cell on the way back to a curved model
LONGEST_CLIMB = 3  # and its relative change along that model
LARGEST_LOG_MOVE = 5.0  # of one cell in one step

# Linear algebra

DEPENDENT = 1e-11  # a row that keeps less of its length than this depends on earlier rows
PADDING = 1e-3  # of DEPENDENT, to absorb such rows in a QR
NEGATIVE = -1e-7  # curvature below this is not rounding
LEAST_PIVOT = 1e-15  # in a system that is scaled to be near the identity
RAISED_PIVOT = 0.1  # in place of a negative one
BOUND_MARGIN = 1e-9  # keeps the largest diagonal entry strictly under its bound
SOLVED_RESIDUAL = 1e-18  # squared and relative, for conjugate gradients
WELL_APART = (
    3e-3  # rows that each keep this share of their length lose no digits that matter to Cholesky
)
PLAINLY_APART = 0.03  # and those that keep this share come out orthogonal at the first pass
SHIFTS = (0.0, 1e-12, -NEGATIVE, 1e-4, 1e-3, 1e-2, 0.1, 1.0)  # of a diagonal, until it is definite
NO_EFFECT = 1e-13  # a parameter's column this much shorter than the longest is rounding
LOOSE_RANK = 1e4  # rows at a fit are this much less exact than rounding

# Starts and restarts

FILLER = 0.3  # in units, for an empty cell at the start
LOGLINEAR_FILLER = 0.9  # for scoring in blocks, where empty cells are often fitted near 1
JITTER = 1e-3  # relative, since a symmetric start could lead straight to a saddle
SCATTER = 1.5  # the spread of the logs of a scattered start
COARSEST_AT_END = 1e3  # the largest unit, over the critical value
GONE_CELL = 1e-3  # in units: a smaller empty cell may be given mass in a restart
REFILL = 0.02  # in units, for the other empty cells in such a restart
NEAR_DATA = 0.5  # a fit is near the data if y/m is this close to 1,
NEARLY_FLAT = 0.15  # and the first step left under this share of the distance to the model
SAME_INFORMATION = 0.3  # scoring's steps shrink by the share that the two informations differ by
STIFFEST = 1e3  # the most curvature, per unit, that an empty cell is credited with

# Comparing values of G² and of tests

TIE = 1e-9  # relative: two attempts that differ by less are as good as each other
TIE_PER_COUNT = 1e-12  # and the rounding beside that
SAME_G2 = 1e-7  # relative: two maxima or replicates that differ by less are as likely
ZERO_G2 = 1e-9  # a smaller one is zero
CLEARLY_LOWER = 1e-5  # a fall that no violation within the last check could explain
APART = 1e-3  # two fits are different tables if a cell differs by this share of itself
APART_OVERALL = 1e-6  # and this share of the total
TEST_ROUNDING = 1e-14  # in a test statistic, for each count
NO_EVIDENCE = 1e-7  # a test statistic under this is zero, where the estimate is 0/0
SAME_TEST = 1e-6  # between two routes to one G² or test statistic

# The last check

NUDGE = 3e-5  # a function is zero if a change of this share in the cells moves it farther
LARGEST_NUDGE = 1e-3  # changes in many cells cancel, so the share grows as their root, up to this
TIGHT = 1e-3  # this much nearer, and even a table that is no maximum is surely in the model
LINK_ROUNDING = 1e-11  # of the largest component of a link
SAME_SLOPE = 1e-4  # of its terms, between a block's slope and the one that probing promised
AT_CRITICAL = 1e-4  # between the test at an end and its critical value

# Kinks and vanishing slopes

BESIDE = 1e-6  # a relative step that leaves a kink: above the solver's error, below any real margin
VISIBLE = 1e-9  # a bend below this share of a function's size is rounding
SMOOTH_GROWTH = 30  # over ten times the step a corner bends 10 times as much, a curve 100 times
SAME_MARGIN = 1e-12  # of their operands: margins that differ by less are the same function
TIED = 1e-7  # a margin under this share of its spread over the cells is zero
BENT = 0.1  # of its rise over a small step: a constraint that bends more has no slope
SLOPE_STEP = 30  # times BESIDE, so that a bend shows above rounding
GUARD = 1e-9  # a positive value is compared with a constant this small only to guard against zero

# Parametric models, whose loss is G² over twice the largest total

POLISHED = 1e-12  # the scaled gradient at which Newton stops
SETTLED = 1e-10  # one that still counts as a maximum
LEVEL = 1e-3  # a search on ground this level never ends
GONE = 1e-30  # if an empty cell is also under this share of the total
FITTED_ZERO = 1e-9  # of the total: a smaller empty cell is zero
PREFER_SETTLED = 1e-11  # a settled point wins a tie in the loss
OTHER_MAXIMUM = 1e-9  # a loss that is higher by this much
SADDLE = 1e-6  # a gradient under this, with a curvature below minus this
LEAST_CURVATURE = 1e-3  # for scaling a parameter
LEAST_DAMPING = 0.03  # times the gradient, so that unidentified directions stay put
ADAM_RATE = 0.3  # at first, in units of θ
LAST_ADAM_SHARE = 0.03  # of that
THETA_RANK = 1e-7  # a smaller singular value of the scaled information leaves θ unidentified
THETA_IDENTIFIED = 1e-6  # of a parameter's length may lie outside the identified directions
NEAREST_PROBE = 1e-3  # the least distance from the start at which f is tried
NEAREST_START = 0.01  # the least variance of a start, over the largest

# What probes show of a function

HOMOGENEOUS = 1e-9  # relative, on its response to rescaled strata
LEAST_NUDGE = 1e-12  # a component that is only rounding changes at a nudge this small
ERRATIC = 0.01  # by more than this share of its size
PROBE_STEP = 1e-6  # relative, for comparing a change with the one that a gradient predicts
NOISE_MARGIN = 1e3  # a function within this factor of its noise is only noise
LEAST_NOISE = 1e-12  # the rounding that is allowed to a constraint that is zero on every table
NOISE_RANGE = 1e4  # and over what the probes showed of it
STRAIGHT = 1e-10  # of its spread: a function that bends less is linear
LEAST_SPREAD = 1e-4  # of its size, so that a constant's rounding is not a bend
NEARER_LOGS = 0.3  # of its squared bend in m, if it is to be treated as near linear in log m
PROBE_RANK = 1e-9  # on the singular values of gradients of unit length
INVOLVED = 1e-20  # of a gradient's squared length: a smaller part in a cell is rounding
ONE_GROUP = 1e-5  # between a weighted group number and a whole one
DECODED = 1e-8  # relative, between two slopes that come from one group of cells alone
ON_BLOCKS = 1e-10  # the distance at which a probe has reached a model in blocks
OWN_SLOPE = 1e-6  # of its length: a row that keeps less there is redundant on the model alone
ON_MODEL = 1e-13  # the distance at which a probe has reached the model
PROJECTION_DAMPING = 0.1  # times the squared distance, on the way there
COLLAPSED = 1e-9  # of its start: a probe with such a cell has left the interior
EXACT_REWRITING = 1e-11  # on constraints that are restated as a loglinear link
FINITE_AT_ZERO = 1e-6  # the relative change between the two impossible cells
BLURRED_DATA = 1e-3  # of the mean count, added to each cell for probes or searches near the data
CLOSEST_PROBE = 0.003  # the spread of the logs of the nearest of those probes
NEGLIGIBLE_SLOPE = 1e-9  # of the largest
SAME_VALUE = 1e-8  # relative, between a function on two orders of the levels

# The design matrix, with columns of unit length

DESIGN_RANK = 1e-11  # on its singular values
INVERSE_ROUNDING = 1e-13  # of a row's largest entry, so that an infinite link spoils no other β
IDENTIFIED = 1e-9  # of a coefficient's length may lie outside the row space
IN_SPAN = 1e-12  # a component with less of its length outside X is not constrained

# Working sets; a gain is minus a multiplier, which is 1 for a cell that the constraints ignore

GAIN = 1e-7  # a cell with more needs mass
NEAR_MISS = -0.3  # a cell with more is added too, since it is often needed next
WORTH_KEEPING = -0.02  # a cell with more stays in the set
COOLEST = 1e-3  # of the terms' spread: the least noise in the search for near misses

# Variances and limits

NO_VARIANCE = 1e-13  # a share of a cell's variance below this is none
VARIANCE_ROUNDING = 1e-22  # the same for a function, which is the square of its gradient's rounding
CANCELLED = 1e-12  # of its terms: an expanded square that is smaller is zero
FROM_MASS = 1e-7  # if less of its variance comes from the cells with mass, it has none
MOVING = 1e-3  # of its leverage: a function that changes more with μ has not reached its limit
DIVERGING = 0.6  # and it has none if each change is over this share of the one before
LOOSE_RATIO = 1e-5  # a ratio of vanishing cells with more relative variance, times μ, has no limit
FLAT_RESPONSE = 1e5  # times the total: a fit that yields so much to a push is on a ridge
LEAST_INFORMATION = 1e-11  # in units, for an empty cell in the score test
LEADING_SLOPE = 1e-6  # of the largest, among the vanishing cells
EDGE_FILLER = 0.1  # in units, for the other vanishing cells
EDGE_MARGIN = 1e3  # times that largest: filling the others must move the statistic by more
NESTED = 1e-6  # how far a generic fit may lie outside a larger model
NESTED_AT_FIT = 1e-4  # and the fit of the data, which may have zeros
VARYING = 1e-9  # of the largest: an inequality with a smaller standard error is constant
CORRELATION_RANK = 1e-10  # on the eigenvalues of the others' correlations

# The search for an end, in the inverse sinh of standard errors

JUST_BEYOND = 1e-4  # times the root of n: how far past its range a value is found infeasible
FARTHEST_BEYOND = 0.1  # but no farther than this
AT_CENTRE = 1e-6  # a nearer position is the same one
CROSSING = 1e-7  # an excess this small is a root
ROOT = 1e-10  # for the root finder
NARROW_BRACKET = 1e-8  # and for dividing a bracket, where every digit costs as much

# Simulation, and what users give

SAME_REPLICATE = 1e-8  # relative: two values of a statistic that differ by the solver's error
ROUNDING = 1e-9  # relative, where a sum or product should be exact
SUMS_TO_ONE = 1e-6  # for true probabilities, which are often typed in
WHOLE = 1e-7  # between a fitted total and a sample size
WHOLE_PER_COUNT = 1e-12  # and the rounding beside that
DRAWN_SHARE = 2.0**-32  # relative: probabilities are rounded to this, which no sample can show
STIRLING = 1e3  # from this count on, the series is exact to the last digit
HUGE_MEAN = 1e9  # NumPy's Poisson sampler loses digits above this
