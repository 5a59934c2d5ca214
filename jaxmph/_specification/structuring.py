"""Pose a model in blocks, as it is written or with its differences restated as a link."""

from dataclasses import replace
from typing import cast

import numpy as np

from .. import _tolerances as tol
from .._solver.problem import Problem, Written
from . import probes as probing
from .blocking import MANY_CONSTRAINTS, BlockFinder, Parts
from .contrasts import find_contrast
from .design import decompose
from .functions import Constraints, Unexplained
from .shortcuts import FEW_CONSTRAINTS
from .sparse import sparse_matrix
from .survey import Form, geometry


def pose_in_blocks(parts: Parts, smooth: bool) -> tuple[Problem, Form] | None:
    """``smooth`` says that the functions have no branches at all."""
    if parts.equalities + parts.design.df <= FEW_CONSTRAINTS:
        return None
    if parts.links or parts.equalities < MANY_CONSTRAINTS:
        return _as_written(parts, smooth)
    return _as_written(parts, smooth) or _restated(parts, smooth)


def _as_written(parts: Parts, smooth: bool) -> tuple[Problem, Form] | None:
    functions, design = parts.functions, parts.design
    ends = parts.equalities, parts.equalities + parts.links

    def residuals(points: np.ndarray) -> list[np.ndarray]:
        h, link, inequality = np.split(probing.values(functions, points), ends, axis=-1)
        return [h, design.residuals(link), inequality]

    shape, logarithmic = geometry(lambda x: np.hstack(residuals(x)), parts.probes, smooth)
    of_link = shape
    if parts.links and parts.equalities + parts.slacks:
        of_link = geometry(lambda x: residuals(x)[1], parts.probes, smooth)[0]
    if (found := BlockFinder(parts, of_link == "loglinear").found()) is None:
        return None
    written = Written(Unexplained(functions, design.span, design.reduction, ends), found.noise)
    logarithmic |= found.problem.pooled and shape == "curved"  # Fisher scoring suits any regression
    form = Form(found.df, shape, logarithmic, needed=found.needed)
    return replace(found.problem, written=written), form


def _restated(parts: Parts, smooth: bool) -> tuple[Problem, Form] | None:
    functions = parts.functions
    found = find_contrast(functions.programs[0], functions.place, parts.probes.points)
    if found is None:
        return None
    inner, contrast = found
    classes = contrast.classes
    X = sparse_matrix(1.0, np.arange(len(classes)), classes, (len(classes), classes.max() + 1))
    compared = replace(functions, programs=(inner, *functions.programs[1:]))
    restated = parts._replace(
        functions=compared, equalities=0, design=decompose(X, parts.design.names)
    )
    if (posed := _as_written(restated, smooth)) is None:
        return None
    problem, form = posed
    constraints = replace(cast(Constraints, problem.constraints), contrast=contrast)
    written = Written(functions, tol.LEAST_NOISE)
    return replace(problem, constraints=constraints, written=written), form
