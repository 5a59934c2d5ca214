"""The sizes past which a model is refused, before anything is allocated."""

import math

from .._errors import InputError
from .._solver.kinks import Smoothness

MOST_CONSTRAINTS = 5000
MOST_DERIVATIVES = 2**27
MOST_MARGINS = 4096
MOST_COVARYING_CELLS = 2**14


def require_piece_room(smoothness: Smoothness, constraints: int, cells: int) -> None:
    if smoothness.margins > MOST_MARGINS:
        raise InputError(
            f"the functions have {smoothness.margins:,} terms in max, min, abs, sort or "
            f"comparisons, and at most {MOST_MARGINS:,} can be followed; write a bound on a "
            "maximum as an inequality for each term, or use a Wald or bootstrap interval"
        )
    if smoothness.margins:
        require_jacobian_room(constraints + smoothness.margins, cells + smoothness.margins)


def require_jacobian_room(constraints: int, cells: int) -> None:
    if constraints > MOST_CONSTRAINTS or constraints * cells > MOST_DERIVATIVES:
        raise InputError(
            f"{constraints} constraints on {cells} cells are too many: the limits are "
            f"{MOST_CONSTRAINTS} constraints and 2^{math.log2(MOST_DERIVATIVES):.0f} for their "
            "product with the cells; pass margins= if the functions need only margins, or write a "
            "model with few parameters as link and X"
        )
