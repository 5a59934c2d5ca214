import jax
import pytest
import stand_in

from jaxmph._runtime import devices, stages

stand_in.make_devices()
_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **__: _compilations.append(event) if "backend_compile" in event else None
)


@pytest.fixture
def compilations():
    """A list that grows by one at every compilation."""
    _compilations.clear()
    return _compilations


@pytest.fixture
def gpu():
    """The machine's GPUs, or else two stand-ins with so little memory that blocks are short."""
    if devices.accelerators():
        yield devices.accelerators()
    else:
        with stand_in.gpus(2, memory=2**27) as found:
            yield found


ROUTES = ["numpy", "compiled"]


def pytest_addoption(parser):
    parser.addoption("--route", choices=ROUTES, help="run every stage of every test this way")


@pytest.fixture
def take(monkeypatch):
    """Make every stage take one route, whatever it has done before."""
    return lambda route: monkeypatch.setattr(stages, "_pays", lambda *_: route == "compiled")


@pytest.fixture(autouse=True)
def _chosen_route(request, take):
    if chosen := request.config.getoption("--route", None):
        take(chosen)


@pytest.fixture(params=ROUTES)
def route(request, take):
    take(request.param)
