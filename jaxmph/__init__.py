"""Maximum likelihood for contingency tables under any constraint written in JAX."""

import jax

# Constraints lose half their digits to cancellation, so float32 is never enough.
jax.config.update("jax_enable_x64", True)

from ._errors import FitError, FitWarning, InputError, InputWarning  # noqa: E402
from ._objects.fit import Estimate, Fit  # noqa: E402
from ._objects.model import Model  # noqa: E402
from ._objects.plan import Plan  # noqa: E402
from ._solver.status import Status  # noqa: E402

__all__ = [
    "Estimate",
    "Fit",
    "FitError",
    "FitWarning",
    "InputError",
    "InputWarning",
    "Model",
    "Plan",
    "Status",
]
