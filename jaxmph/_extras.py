"""Import an optional library, or say which extra brings it."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}; install jaxmph with its {extra!r} extra, as "
            "in "
            f'pip install ".[{extra}]" in a clone'
        ) from error
