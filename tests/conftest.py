import jax
import pytest

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **__: _compilations.append(event) if "backend_compile" in event else None
)


@pytest.fixture
def compilations():
    """A list that grows by one at every compilation."""
    _compilations.clear()
    return _compilations
