"""Read and validate counts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import InputError, InputWarning, warn
from .._solver.compiled import is_traced
from .labels import Labels

MOST_CELLS = 2**24


def read_counts(y: Any, *, batch: bool = False, name: str = "counts") -> tuple[Any, Labels]:
    """The counts with a leading axis of tables, and their labels. Traced counts are unchecked."""
    if not jax.config.read("jax_enable_x64") or not jax.config.jax_enable_x64:  # type: ignore
        raise InputError("jaxmph needs 64-bit floats, but jax_enable_x64 has been switched off")
    traced = not isinstance(y, np.ndarray) and is_traced(y)
    counts = jnp.asarray(y, float) if traced else _as_numbers(y, name)
    if counts.ndim < 1 + batch or 0 in counts.shape[batch:]:
        wanted = "a leading axis of tables, each with cells" if batch else "at least one cell and one axis"
        raise InputError(f"the {name} have shape {counts.shape}, but need {wanted}")
    counts = counts if batch else counts[None]
    labels = Labels(counts.shape[1:])
    if not traced:
        _check_values(np.asarray(counts), labels, batch, name)
    return counts, labels


def _as_numbers(y: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(y):
        raise InputError(f"some {name} are masked; fill them in, or declare structural_zeros")
    try:
        counts = np.asarray(y)
    except ValueError as error:
        raise InputError(f"the {name} are ragged: every row needs the same length") from error
    if counts.dtype.kind in "biuf":
        return counts
    if counts.dtype.kind in "OUS":
        for index, value in np.ndenumerate(np.asarray(y, object)):
            if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
                where = f" in cell {Labels(counts.shape).cell(index)}" if index else ""
                raise InputError(f"the {name} must be numeric, but there is {value!r}{where}")
        return counts.astype(float)
    raise InputError(f"the {name} must be real numbers, not {counts.dtype}")


def _check_values(counts: np.ndarray, labels: Labels, batch: bool, name: str) -> None:
    if counts.size == 0:
        return
    floating = counts.dtype.kind == "f"
    if not counts.min() >= 0 or (floating and counts.max() == np.inf):
        bad = ~((counts >= 0) & (counts < np.inf))
        value = counts[bad][0]
        cause = "negative" if value < 0 else "NaN (write 0 for an empty cell)" if value != value else "infinite"
        raise InputError(f"the value in {first_cell(bad, labels, batch)} is {cause}; {name} must be finite and at least 0")
    if floating and name == "counts" and (counts != np.rint(counts)).any():
        warn(
            f"some counts are fractional, such as that in {first_cell(counts != np.rint(counts), labels, batch)}; "
            "they are fitted as given, but tests and standard errors hold only for counts, not "
            "for weights or percentages",
            InputWarning,
        )


def first_cell(flags: np.ndarray, labels: Labels, batch: bool) -> str:
    table, *index = np.unravel_index(flags.argmax(), flags.shape)
    return f"cell {labels.cell(np.array(index))}" + (f" of table {table}" if batch else "")
