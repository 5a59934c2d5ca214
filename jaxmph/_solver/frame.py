"""The model near one table, in coordinates where the information is the identity.

A relative change d of the cells has coordinates u = √w d for weights w close to m. There the
constraints and totals span the normal space, and the model's tangent space is its complement.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .linalg import apply, dot, orthonormalise
from .problem import Problem, Tables
from .strata import Strata


class Frame(NamedTuple):
    strata: Strata
    root: Array  # √w
    stretch: Array  # ∂m/∂u
    share: Array  # stretch over its sum of squares within the stratum; 0 if the total is free
    basis: Array  # (r, variables, B) orthonormal normals, orthogonal to the totals
    transform: Array  # (r, q, B) takes the constraints to that basis
    values: Array  # h(m)
    lengths: Array  # of each constraint's gradient

    def keep_totals(self, u: Array) -> Array:
        """Remove the part of ``u`` that changes an imposed total."""
        return u - self.share * self.strata.total(self.stretch * u)

    def coordinates(self, u: Array) -> Array:
        """The components of ``u`` along the normals."""
        return apply(self.basis, u)

    def lift(self, coordinates: Array) -> Array:
        """The change with these components along the normals and no others."""
        return apply(self.basis.swapaxes(0, 1), coordinates)

    def tangent(self, u: Array) -> Array:
        """Project ``u`` on the model's tangent space."""
        return self.keep_totals(u) - self.lift(self.coordinates(u))

    def whiten(self, values: Array) -> Array:
        """Constraint values as distances along the normals."""
        return apply(self.transform, values)

    def multipliers(self, gradient: Array) -> Array:
        """The λ that comes nearest to gradient + J'λ = 0."""
        return -apply(self.transform.swapaxes(0, 1), self.coordinates(gradient))

    def leverage(self, within_strata: bool = False) -> Array:
        """The share of each cell's variance that the constraints take, or of each probability's."""
        basis = self.basis
        if within_strata:
            share = self.stretch / self.strata.total(self.stretch**2)
            basis = basis - share * self.strata.total(self.stretch * basis)
        return (basis**2).sum(0)

    @property
    def misfits(self) -> Array:
        """The distance to each single constraint, redundant ones included."""
        return jnp.where(self.values == 0, 0.0, abs(self.values) / self.lengths)


def frame_at(
    problem: Problem, tables: Tables, m: Array, weights: Array, careful: bool, support: Array | None = None
) -> Frame:
    """The frame at ``m``, in which only the cells of ``support`` move, if that is given.

    A careful frame stays orthogonal when the weights differ by many orders of magnitude.
    """
    root = jnp.sqrt(weights)
    stretch = m / root
    share = problem.where_held(stretch / problem.strata.total(stretch**2), 0.0)
    values, jacobian = problem.linearise(m, tables)
    if support is not None:
        stretch = jnp.where(support, stretch, 0.0)
    rows = jacobian * stretch
    lengths = jnp.sqrt(dot(rows, rows))
    frame = Frame(problem.strata, root, stretch, share, rows[:0], rows[:0], values, lengths)
    own = slice(problem.rows)
    frame = _with_normals(frame, rows[own], lengths[own], problem.rank, careful)
    if problem.statistic is None:
        return frame
    if problem.end is None:
        frame = frame._replace(values=values.at[-1].add(-tables.aim))
    return _with_last_normal(frame, rows[-1], lengths[-1], careful)


def _with_normals(
    frame: Frame, rows: Array, lengths: Array, rank: int | None, careful: bool
) -> Frame:
    rows = frame.keep_totals(rows)
    basis, transform = orthonormalise(rows, lengths, rank)
    if rank:
        # A subset of redundant constraints can hold where the rest fail, so fit all of them.
        scale = jnp.where(lengths > 0, 1 / lengths, 0.0)
        overlaps = apply(rows, basis) * scale
        transform = orthonormalise(overlaps, jnp.zeros_like(basis[:, 0]))[0] * scale
        basis = apply(rows.swapaxes(0, 1), transform)
    if (careful and len(basis) > 1) or rank:
        basis, again = orthonormalise(frame.keep_totals(basis), jnp.ones_like(basis[:, 0]))
        transform = apply(transform.swapaxes(0, 1), again)
    return frame._replace(basis=basis, transform=transform)


def _with_last_normal(frame: Frame, row: Array, length: Array, careful: bool) -> Frame:
    """Add the direction in which a statistic moves within the model."""
    within = frame.tangent(frame.tangent(row)) if careful else frame.tangent(row)
    normal, scale = orthonormalise(within[None], length[None])
    mix = scale * jnp.concatenate([frame.multipliers(row), jnp.ones_like(length)[None]])
    transform = jnp.pad(frame.transform, [(0, 0), (0, 1), (0, 0)])
    return frame._replace(
        basis=jnp.concatenate([frame.basis, normal]), transform=jnp.concatenate([transform, mix])
    )
