"""Pick the route for users' tables: all cells at once, or a working set for each table."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._errors import InputError
from .._solver.compiled import array_module, is_traced
from . import working_set
from .counts import as_array, read_counts
from .labels import Labels
from .layers import warn_if_inconsistent
from .setup import Setup
from .solving import variables
from .table import Table

T = TypeVar("T")
SetUp = Callable[[Labels, Any], Setup]


def analyse(
    set_ups: Sequence[SetUp], y: Any, batch: bool, job: Callable[..., T], whole: bool = False
) -> list[T]:
    """``job(*setups, rows of variables, batch)``, once for each part of the tables."""
    counts, labels = read_counts(y, batch=batch)
    listed = isinstance(counts, list)
    setups = [set_up(labels, counts) for set_up in set_ups]

    def observed() -> float:
        if whole or is_traced(counts) or not len(counts):
            return np.inf
        return (
            sum(len(table._counts) for table in counts) if listed else np.count_nonzero(counts)
        ) / len(counts)

    def checked(*given: Any) -> T:
        *own, y, _ = given
        if len(y) and not is_traced(y):
            for setup in own:
                warn_if_inconsistent(setup, y)
        return job(*given)

    pays = [working_set.pays(setup, observed) for setup in setups]
    if all(pays) or not all(setup.layout.complete for setup in setups):
        tables = (
            counts if listed else [Table._from_array(np.asarray(each), labels) for each in counts]
        )
        return [working_set.on_working_set(setups, table, checked) for table in tables]
    return [checked(*setups, variables(setups[0].layout, as_array(counts), batch), batch)]


def read_start(setup: Setup, start: Any, y: Any) -> Any:
    """A user's starting table or tables as variables, with the totals that are imposed."""
    if start is None:
        return None
    layout = setup.layout
    if not layout.complete:
        raise InputError(
            "a start cannot be given for a large table that is fitted through its margins"
        )
    values, labels = read_counts(
        start, batch=np.ndim(start) > len(layout.labels.shape), name="starting values"
    )
    if labels.shape != layout.labels.shape or len(values) not in (1, len(y)):
        raise InputError(
            f"start has shape {np.shape(start)}, but the table has shape {layout.labels.shape}"
        )
    xp, values = array_module((values, y)), layout.gather(as_array(values)).astype(float)
    totals = layout.totals(values)
    return xp.where(
        setup.probes.held, values * layout.totals(y) / xp.where(totals > 0, totals, 1.0), values
    )
