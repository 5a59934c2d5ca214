"""Models and results survive cloudpickle and deepcopy, in this process and in another."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pytest
from common import VISION, close

import jaxmph as mph
from jaxmph import links, models, stats
from jaxmph._specification import posing
from jaxmph._tables.counts import read_counts
from jaxmph._tracing import frozen


def copies(value):
    return pickle.loads(cloudpickle.dumps(value)), copy.deepcopy(value)


@pytest.mark.parametrize("name", models.__all__)
def test_every_ready_made_model(name):
    shape = (3,) if name == "hardy_weinberg" else (3, 2, 2) if "common" in name else (3, 3)
    arguments = {"given_probabilities": [np.full(shape, 1 / 9)], "loglinear": [0, 1]}
    model = getattr(models, name)(*arguments.get(name, []))
    setup = model._set_up(read_counts(np.ones(shape)))
    x = np.linspace(0.1, 0.2, setup.problem.cells)
    for other in [
        *(each._set_up(read_counts(np.ones(shape))) for each in copies(model)),
        *copies(setup),
    ]:
        assert other.df == setup.df
        close(other.constraints(x), setup.constraints(x))


def test_every_ready_made_link():
    made = [links.mean_score(), links.logits(), links.probits(), links.cloglog()]
    made += [links.log_odds_ratios(), links.each_margin(links.logits(), 0, 1), links.log]
    made += [links.stack(links.identity, links.within(stats.mean, 0))]
    for link in made:
        for other in copies(link):
            close(other(VISION), link(VISION))


def test_fit_keeps_the_functions_as_they_were():
    fits = []
    for cell, value in enumerate([0.5, 0.3, 0.2]):
        fits.append(mph.Model(lambda p: p[cell] - value, scale="p").fit([3, 4, 5]))  # noqa: B023
    for fit in fits:
        for other in copies(fit):
            close([other.wald, *other.se_p], [fit.wald, *fit.se_p])


def test_changed_function_that_was_too_large_to_keep_is_refused(monkeypatch):
    monkeypatch.setattr(frozen, "MOST_BYTES", 0)
    cell = 0
    fit = mph.Model(lambda p: p[cell] - 0.41, scale="p").fit([3, 4, 5])
    close(copies(fit)[0].wald, fit.wald)
    cell = 1
    with pytest.raises(mph.InputError, match="no longer"):
        copies(fit)


def test_results_of_every_kind(monkeypatch):
    y, free = [[9, 3], [4, 11]], mph.Model()
    order = models.stochastic_order(plan=mph.Plan.by(0))
    results = [
        free.interval(stats.odds_ratio, y),
        free.test(stats.odds_ratio, y, 1),
        free.profile(stats.odds_ratio, y, [1, 2]),
        models.independence().compare(free, y),
        order.chi_bar(y, key=0, draws=100),
        models.independence().study(np.full((2, 2), 0.25), 50, replicates=100, key=0),
        models.independence().fit_many([y, y]),
        mph.Parametric(lambda a: jnp.append(a, 1 - a), 0.5).fit([3, 4]),
        mph.datasets.vision(),
        drawn := free.bootstrap(y, stats.risk_difference, replicates=200, key=0),
    ]
    monkeypatch.setattr(posing, "LISTED_CELLS", 2)
    results.append(mph.Model(lambda ms: ms[0] - ms[1], margins=[0, 1], scale="p").fit(y))
    for result in results:
        for other in copies(result):
            assert other.to_frame().equals(result.to_frame())
    for other in copies(drawn):
        assert other.interval("bca").upper == drawn.interval("bca").upper
        assert not other.values.flags.writeable


def test_fit_opens_in_another_process():
    shift = mph.Model(link=links.each_margin(links.probits(), 0, 1), X="cut + margin")
    fit = shift.fit(mph.datasets.vision())
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).summary().encode().hex())"
    done = subprocess.run(
        [sys.executable, "-c", code], input=cloudpickle.dumps(fit), capture_output=True, check=True
    )
    assert bytes.fromhex(done.stdout.decode()).decode() == fit.summary()
