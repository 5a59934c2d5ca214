"""Maximum likelihood for contingency tables under any constraint written in JAX."""

import importlib
from typing import TYPE_CHECKING

import jax

# Constraints lose half their digits to cancellation, so float32 is never enough.
jax.config.update("jax_enable_x64", True)

from ._api.fit import Estimate, Fit
from ._api.model import Model
from ._api.parametric import Parametric
from ._errors import FitError, FitWarning, InputError, InputWarning
from ._inference.results import ChiBar, Comparison, Interval, Profile, Test
from ._simulation.bootstrap import Bootstrap
from ._simulation.study import Study
from ._simulation.workers import Interrupted
from ._solver.status import Status
from ._tables.plan import Plan
from ._tables.table import Table
from ._tables.tabulate import tabulate

if TYPE_CHECKING:
    from . import datasets, links, models, plots, stats
    from ._files.writing import write_csv

__all__ = [
    "Bootstrap",
    "ChiBar",
    "Comparison",
    "Estimate",
    "Fit",
    "FitError",
    "FitWarning",
    "InputError",
    "InputWarning",
    "Interrupted",
    "Interval",
    "Model",
    "Parametric",
    "Plan",
    "Profile",
    "Status",
    "Study",
    "Table",
    "Test",
    "datasets",
    "links",
    "models",
    "plots",
    "stats",
    "tabulate",
    "write_csv",
]


def __getattr__(name: str) -> object:
    if name in ("datasets", "links", "models", "plots", "stats"):
        return importlib.import_module(f".{name}", __name__)
    if name == "write_csv":
        return importlib.import_module("._files.writing", __name__).write_csv
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
