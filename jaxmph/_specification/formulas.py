"""Label the components of a link, and build X from a formula over those labels."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from .._errors import InputError
from .._runtime.arrays import DuckTyped
from .._tables.labels import Labels
from .._tables.layout import Layout
from .._tables.records import Column
from .._tracing.once import Once
from .checks import capture_checked
from .design import GivenDesign, Names, SparseColumn, matrix_of
from .functions import OfCells
from .ordering import Need, reading_order, scores_of_axis
from .probes import Probes
from .survey import owners

if TYPE_CHECKING:
    import pandas as pd

# A factor over the components of a link: its levels, and each component's level number or -1.
Factor = tuple[list, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Stacked:
    """The block-diagonal X of stacked links: each link with its own X and covariates."""

    parts: tuple[tuple[Callable, Any, Mapping | None], ...]

    def __call__(self, *_: object) -> NoReturn:
        raise TypeError("design_matrix builds it part by part")


def _block_matrix(
    blocks: Stacked, placed: OfCells, layout: Layout, probes: Probes
) -> tuple[Any, Names]:
    from scipy.sparse import block_diag, csr_array

    found = []
    for link, X, covariates in blocks.parts:
        part = OfCells(placed.place, (capture_checked(link, "link", layout, probes)[0],))
        found.append(design_matrix(X, link, covariates, part, layout, probes))

    def numbered(each: Callable[[Names], list[str]]) -> list[str]:
        return [
            f"{number}: {name}"
            for number, (_, names) in enumerate(found, 1)
            for name in each(names)
        ]

    names = Names(lambda: numbered(lambda n: n.components()), numbered(lambda n: n.coefficients))
    return block_diag([csr_array(X) for X, _ in found], "csr"), names


def design_matrix(
    X: GivenDesign,
    link: DuckTyped,
    covariates: Mapping | None,
    placed: OfCells,
    layout: Layout,
    probes: Probes,
) -> tuple[Any, Names]:
    """``X`` is a matrix, a formula, or a function from the table's labels to named columns."""
    if isinstance(X, Stacked):
        return _block_matrix(X, placed, layout, probes)
    factors = Once(lambda: _factors(link, placed, layout, probes))
    size, coefficients = placed.programs[0].size, None
    if isinstance(X, str):
        by_component = _by_component(covariates, factors()[1], layout)
        columns: Any = _from_formula(X, factors()[0], by_component, size, layout.labels)
    else:
        columns = X(layout.labels) if callable(X) else X
    if isinstance(columns, Mapping):
        coefficients = list(columns)
        columns = matrix_of(columns.values())

    if columns.shape[0] != size:
        raise InputError(f"X has {columns.shape[0]} rows, but the link has {size} components")

    def components() -> list[str]:
        named = layout.labels.names or hasattr(link, "factors")
        known = factors()[0].items() if named else ()
        names = [
            ", ".join(
                f"{name}={levels[codes[i]]}" for name, (levels, codes) in known if codes[i] >= 0
            )
            for i in range(size)
        ]
        return (
            names
            if len(set(names)) == size and all(names)
            else [f"L[{i}] {name}".strip() for i, name in enumerate(names)]
        )

    return columns, Names(
        components, coefficients or [f"beta[{j}]" for j in range(columns.shape[1])]
    )


def _factors(
    link: DuckTyped, placed: OfCells, layout: Layout, probes: Probes
) -> tuple[dict[str, Factor], np.ndarray]:
    """The factors, and the stratum of each component.

    A component that involves only one level of an axis has that level. A ready-made link adds
    factors of its own, such as the cut of a cumulative logit.
    """
    labels, shape = layout.labels, placed.programs[0].shape
    with np.errstate(all="ignore"):
        real = layout.indices()[:, 0] >= 0
        stratum, *levels = owners(
            placed, probes.points[0], [layout.stratum, *layout.indices().T], real
        )
    if shape == labels.shape:  # one component for each cell, structural zeros included
        levels = [
            np.where(codes < 0, own.ravel(), codes)
            for codes, own in zip(levels, np.indices(shape), strict=True)
        ]
    factors = {
        labels.name(axis): (list(labels.levels_of(axis)), codes)
        for axis, codes in enumerate(levels)
        if (codes >= 0).any()
    }
    for name, values in (link.factors(labels) if hasattr(link, "factors") else {}).items():
        found = [value for value in dict.fromkeys(values) if value is not None]
        factors[name] = (
            found,
            np.array([-1 if value is None else found.index(value) for value in values]),
        )
    if not hasattr(link, "factors") and shape:  # a last axis that the table's levels do not explain
        last = np.indices(shape)[-1].ravel()
        if shape[-1] > 1 and not any(np.array_equal(last, codes) for _, codes in factors.values()):
            factors["component"] = list(range(shape[-1])), last
    return factors, stratum


def _by_component(covariates: Mapping | None, stratum: np.ndarray, layout: Layout) -> dict:
    """Each covariate is an array of numbers, or a Column of categories."""
    covariates, names = dict(covariates or {}), layout.space.plan.names
    for name, values in covariates.items():
        if len(_listed(values)) != len(layout.fixed):
            raise InputError(
                f"covariate {name!r} has {len(_listed(values))} values, but the plan has "
                f"{len(layout.fixed)} strata"
            )
        if (stratum < 0).any():
            raise InputError(
                f"covariates belong to strata, but component {stratum.argmin()} of the link "
                "involves several"
            )
    axes = [name for name in layout.labels.names or () if name in covariates]
    keys = [covariates.pop("", np.zeros(0)).tolist()]
    for order in itertools.permutations(axes):  # rows that name their strata go with those
        keys.append(
            [
                key[0] if len(key) == 1 else key
                for key in zip(*(_listed(covariates[a]) for a in order), strict=True)
            ]
        )
    if layout.labels.names and (named := [each for each in keys if set(each) == set(names)]):
        rows = {key: row for row, key in enumerate(named[-1])}
        stratum = np.array([rows[name] for name in names])[stratum]
    return {
        name: values.rows(stratum) if isinstance(values, Column) else values[stratum]
        for name, values in covariates.items()
    }


def _listed(covariate: Column | np.ndarray) -> list:
    if isinstance(covariate, Column):
        return [covariate.levels[code] for code in covariate.codes]
    return covariate.tolist()


def _from_formula(
    formula: str, factors: dict[str, Factor], covariates: dict, size: int, labels: Labels
) -> dict[str, SparseColumn]:
    import formulaic
    import pandas as pd

    factors = factors | {
        name: (values.levels, values.codes)
        for name, values in covariates.items()
        if isinstance(values, Column)
    }
    numeric = {name: each for name, each in covariates.items() if not isinstance(each, Column)}
    data = pd.DataFrame(numeric, index=range(size))
    for name, (levels, codes) in factors.items():
        if name not in data:
            data[name] = pd.Categorical.from_codes(codes, levels).remove_unused_categories()

    def score(factor: "pd.Series") -> np.ndarray:
        """A factor's own numbers, or else 1, 2, ... in the order of its levels."""
        name, (levels, codes) = str(factor.name), factors[str(factor.name)]
        if name in covariates:
            own = Labels.of([name], [levels], [covariates[name].order])
            if reading_order(own, 0, Need.ORDER) is None:
                raise InputError(
                    f"score({name}) depends on the order of {levels}; make that covariate an "
                    "ordered categorical, or give numbers"
                )
        elif name in (labels.names or ()):
            own = labels.of_axes([labels.position(name)])
        else:
            own = Labels.declared({name: levels})
        return np.append(scores_of_axis(own, 0, None, "score"), np.nan)[codes]

    context: dict[str, Callable] = {"score": score}
    try:
        parsed = formulaic.Formula.from_spec(formula)
        if hasattr(parsed, "lhs"):
            raise InputError(f"the formula {formula!r} must have nothing before its ~")
        matrix = parsed.get_model_matrix(data, context=context, na_action="raise", output="sparse")
    except InputError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"cannot use the formula {formula!r}: {reason} It may name: {', '.join(data.columns)}"
        ) from error
    columns = cast(DuckTyped, matrix).tocsc()
    if not np.isfinite(columns.data).all():
        raise InputError(f"the formula {formula!r} gives values that are not finite")
    parts = map(slice, columns.indptr[:-1], columns.indptr[1:])
    return {
        str(name): SparseColumn(size, columns.indices[part], columns.data[part].astype(float))
        for name, part in zip(matrix.model_spec.column_names, parts, strict=True)  # type: ignore
    }
