"""Models defined by their parameters: p = f(θ)."""

from collections.abc import Callable, Mapping

import equinox as eqx
from numpy.typing import ArrayLike

from .._errors import InputError
from .._options import read_count
from .._specification.parametric import ParametricSpecification, Start, set_up_parametric
from .._specification.setup import Setup
from .._tables.counts import Counts
from .._tables.plan import Plan
from .base import BaseModel, read_mask, read_plan

STARTS, SPREAD = 32, 2.0


class Parametric(BaseModel):
    """The model p = f(θ), for a plain JAX function that gives probabilities within strata.

    The fit has ``theta`` and ``se_theta``, in the order of ``beta_names``. Let θ range freely, by
    ``jax.nn.softmax`` or ``sigmoid``, so that a maximum on the boundary can be approached.

    Parameters
    ----------
    start
        A value of θ, as an array or a dict of arrays; or a function from the table's shape to one.
    starts, spread
        How many starts to search from, and the largest standard deviation of their distance from
        ``start``.
    structural_zeros
        True for each cell that cannot occur, which ``f`` must give probability 0. The cells that
        it always does are found without this.

    Examples
    --------
    >>> import jax.numpy as jnp, jaxmph as mph
    >>> def genotypes(a): return jnp.array([a**2, 2 * a * (1 - a), (1 - a) ** 2])
    >>> print(mph.Parametric(genotypes, 0.5).fit([10, 40, 50]).theta.round(6))
    [0.3]
    """

    f: Callable
    start: Start | Callable
    starts: int = eqx.field(static=True)
    spread: float = eqx.field(static=True)

    def __init__(
        self,
        f: Callable,
        start: ArrayLike | Mapping[str, ArrayLike] | Callable,
        *,
        plan: Plan | None = None,
        structural_zeros: ArrayLike | None = None,
        starts: int = STARTS,
        spread: float = SPREAD,
    ) -> None:
        if not callable(f):
            raise InputError("f must be a function from the parameters to a table of probabilities")
        self.f, self.plan = f, read_plan(plan)
        self._impossible = None if structural_zeros is None else read_mask(structural_zeros)
        self.start = start if callable(start) else Start.of(start)
        self.starts, self.spread = read_count(starts, "starts"), float(spread)

    def __hash__(self) -> int:
        return hash((self.plan, self.starts))

    def _set_up(self, counts: Counts) -> Setup:
        given = ParametricSpecification(
            self.f, self.start, self.plan, self.structural_zeros, self.starts, self.spread
        )
        return set_up_parametric(given, counts.labels)
