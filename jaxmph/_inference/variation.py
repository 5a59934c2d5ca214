"""How the counts vary: all that standard errors know of the way that a table was sampled.

In a frame, independent Poisson counts have the identity for their covariance, and fixing a total
projects one direction out. A design with another covariance would replace this class.
"""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool

from .._runtime.arrays import AnyArray, Variables, maybe_any
from .._runtime.namespace import xp
from .._solver.frame import Frame
from .._solver.sampling import Sampling


class Variation(NamedTuple):
    poisson: Bool[AnyArray, " variables"]  # is its total random, although the solver imposed it?

    def parts(self, frame: Frame, u: Array) -> tuple[Array, Array]:
        """Project on the directions in which the fitted counts vary, and the residuals."""
        kept, residual = frame.keep_totals(u), frame.lift(frame.coordinates(u))
        if maybe_any(self.poisson):
            kept = xp.where(self.poisson[:, None], u, kept)
        return kept - residual, residual

    def fixed_totals(self, frame: Frame) -> Array:
        """The unit directions of the totals that cannot vary, side by side."""
        return xp.where(self.poisson[:, None], 0.0, xp.sqrt(frame.share * frame.along))

    def fixed_share(self, sampling: Sampling, p: Variables) -> Variables:
        """The share of each cell's variance that fixing its stratum's total removes."""
        return xp.where(self.poisson[:, None], 0.0, sampling.where_held(p, 0.0))
