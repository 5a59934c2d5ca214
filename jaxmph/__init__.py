"""Maximum likelihood for contingency tables under any constraint written in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

import jax

# Constraints lose half their digits to cancellation, so float32 is never enough.
jax.config.update("jax_enable_x64", True)

from ._errors import FitError, FitWarning, InputError, InputWarning
from ._objects.bootstrap import Bootstrap
from ._objects.fit import Estimate, Fit
from ._objects.model import Model
from ._objects.parametric import Parametric
from ._objects.plan import Plan
from ._objects.results import ChiBar, Comparison, Interval, Profile, Test
from ._objects.streaming import Interrupted
from ._objects.study import Study
from ._objects.table import Table
from ._objects.tabulate import tabulate
from ._solver.status import Status

if TYPE_CHECKING:
    from . import datasets, links, models, plots, stats
    from ._edges.frames import write_csv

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


def __getattr__(name: str) -> Any:
    if name in ("datasets", "links", "models", "plots", "stats"):
        return importlib.import_module(f".{name}", __name__)
    if name == "write_csv":
        return importlib.import_module("._edges.frames", __name__).write_csv
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
