import jax
import pytest

from jaxmph._runtime import stages

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **__: _compilations.append(event) if "backend_compile" in event else None
)


@pytest.fixture
def compilations():
    """A list that grows by one at every compilation."""
    _compilations.clear()
    return _compilations


@pytest.fixture(params=["numpy", "compiled"])
def route(request, monkeypatch):
    """Every stage takes the one route, whatever it has done before."""
    monkeypatch.setattr(stages, "_pays", lambda *_: request.param == "compiled")
    return request.param
