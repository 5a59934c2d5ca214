"""Read and validate an array of counts."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from .._errors import InputError, InputWarning, warn
from .._runtime.arrays import AnyArray, DuckTyped, RowResults, is_traced
from .._runtime.devices import accelerators
from .._runtime.parts import home_of
from .._runtime.threads import share_out
from .indexed import labelled_array
from .labels import Labels, Order, require_room
from .records import Column, Levels
from .totals import require_no_totals

CHECKED_AT_ONCE = 2**19  # counts


def read_array(
    y: object, *, batch: bool = False, name: str = "counts", levels: Levels = None
) -> tuple[AnyArray, Labels]:
    """An array with a leading axis of tables, and its labels.

    Traced counts are not checked here; a bad one gets its status from the solver. ``levels``
    declares those of a pandas or xarray object.
    """
    labels, traced = None, False
    if not isinstance(y, np.ndarray):
        y, labels = labelled_array(y, batch, levels) or (y, None)
        traced = is_traced(y)
    counts: Any = (
        jnp.asarray(y, float) if traced else _as_numbers(y, None if batch else labels, name, batch)
    )
    if counts.ndim < 1 + batch or 0 in counts.shape[batch:]:
        wanted = (
            "a leading axis of tables, each with cells"
            if batch
            else "at least one cell and one axis"
        )
        raise InputError(f"the {name} have shape {counts.shape}, but need {wanted}")
    counts = counts if batch else counts[None]
    labels = labels or Labels(counts.shape[1:])
    require_room(labels.cells, "the table")
    if not traced and counts.size:
        if not _are_plain(counts):
            _check_values(np.asarray(counts), lambda flags: first_cell(flags, labels, batch), name)
        if name == "counts" and Order.UNDECLARED in (labels.orders or ()):
            _require_no_totals(np.asarray(counts).sum(0), labels)
    return counts, labels


def _require_no_totals(counts: np.ndarray, labels: Labels) -> None:
    columns = [
        Column(codes.ravel(), list(labels.levels_of(axis)), labels.order(axis))
        for axis, codes in enumerate(np.indices(labels.shape, np.int32))
    ]
    require_no_totals(labels.names or (), columns, counts.ravel())


def _as_numbers(y: DuckTyped, labels: Labels | None, name: str, batch: bool) -> AnyArray:
    if (
        batch
        and isinstance(y, jax.Array)
        and y.dtype.kind in "iuf"
        and home_of(y) in accelerators()
    ):
        return y  # it may be fitted where it is
    if hasattr(y, "mask") and isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        raise InputError(f"some {name} are masked; fill them in, or declare structural_zeros")
    if hasattr(y, "categories"):
        raise InputError(f"a Categorical holds records, not {name}; make a table with tabulate")
    try:
        counts = np.asarray(y)
    except ValueError as error:
        raise InputError(f"the {name} are ragged: every row needs the same length") from error
    if counts.dtype.kind in "biuf":
        return counts
    if counts.dtype.kind in "OUS":
        for index, value in np.ndenumerate(np.asarray(y, object)):
            if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
                where = f" in cell {(labels or Labels(counts.shape)).cell(index)}" if index else ""
                raise InputError(
                    f"the {name} must be numeric, but there is {value!r}{where}; for records, use "
                    "tabulate"
                )
        return counts.astype(float)
    raise InputError(f"the {name} must be real numbers, not {counts.dtype}")


def _are_plain(counts: AnyArray) -> bool:
    """Are all the counts whole, finite and at least 0? The cores share a large batch."""
    if not isinstance(counts, np.ndarray):
        with jax.core.eval_context():
            return bool(jax.jit(_is_plain)(counts))
    if counts.size <= CHECKED_AT_ONCE:
        return bool(_is_plain(counts))
    step, found = max(CHECKED_AT_ONCE * len(counts) // counts.size, 1), []
    share_out(
        lambda i: found.append(_is_plain(counts[i * step : (i + 1) * step])),
        math.ceil(len(counts) / step),
    )
    return all(found)


def _is_plain(counts: AnyArray) -> AnyArray:
    if counts.dtype.kind != "f":
        return counts.min() >= 0
    return (counts.min() >= 0) & (counts.max() < np.inf) & (counts == counts.round()).all()


def _check_values(counts: RowResults, locate: Callable[[np.ndarray], str], name: str) -> None:
    if not counts.min() >= 0 or (counts.dtype.kind == "f" and counts.max() == np.inf):
        bad = ~((counts >= 0) & (counts < np.inf))
        value = counts[bad][0]
        cause = (
            "negative"
            if value < 0
            else "NaN (write 0 for an empty cell)"
            if value != value
            else "infinite"
        )
        raise InputError(
            f"the value in {locate(bad)} is {cause}; {name} must be finite and at least 0"
        )
    if name == "counts":
        warn_of_fractions(counts, locate)


def warn_of_fractions(counts: np.ndarray, locate: Callable[[np.ndarray], str]) -> None:
    if counts.dtype.kind == "f" and (fractional := counts != counts.round()).any():
        warn(
            f"some counts are fractional, such as that in {locate(fractional)}; they are fitted as "
            "given, but tests and standard errors hold only for counts, not for weights or "
            "percentages",
            InputWarning,
        )


def first_cell(flags: np.ndarray, labels: Labels, batch: bool) -> str:
    table, *index = np.unravel_index(int(flags.argmax()), flags.shape)
    return f"cell {labels.cell(np.array(index))}" + (f" of table {table}" if batch else "")
