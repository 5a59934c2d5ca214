"""What jaxmph raises and warns of."""

import inspect
import os
import warnings


class InputError(ValueError):
    """The counts, the plan or the model cannot be used. The message names the cause."""


class FitError(RuntimeError):
    """A single table could not be solved. The message names the cause."""


class FitWarning(UserWarning):
    """Some tables of a batch could not be solved, and have NaN results."""


class InputWarning(UserWarning):
    """The input is usable, but may not mean what was intended."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the user's own line."""
    frame, level = inspect.currentframe(), 1
    ours = os.path.dirname(__file__) + os.sep
    while (
        frame
        and frame.f_back
        and (frame.f_code.co_filename.startswith(ours) or "equinox" in frame.f_code.co_filename)
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
