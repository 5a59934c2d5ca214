"""What a key decides, and what it must not depend on."""

import numpy as np
import pytest
from common import VISION, close, homogeneity

import jaxmph as mph
from jaxmph._simulation import experiment
from jaxmph._tables.population import Population

ARMS = mph.Model(plan=mph.Plan.by(0), scale="p")
TRUTH = [[0.3, 0.7], [0.1, 0.9]]


def arms_study(n, **options):
    options = {"methods": "score", "replicates": 3000, "key": 4} | options
    return ARMS.study(TRUTH, n, mph.stats.risk_difference, **options).to_frame()


def test_a_study_can_be_extended(take):
    take("numpy")
    short, longer = arms_study([40, [10, 30]]), arms_study([15, [10, 30], 90, [40, 40]], threads=1)
    each = len(short) // 2
    assert np.array_equal(short.estimate[:each], longer.estimate[3 * each :])
    assert np.array_equal(short.estimate[each:], longer.estimate[each : 2 * each])


def test_sample_sizes_have_streams_of_their_own():
    def first_count(fits):
        seen.append(fits.observed[:, 0, 0])
        return fits.g2

    seen = []
    ARMS.study(TRUTH, [1000, 1001], summary=first_count, replicates=3000, key=0, threads=1)
    assert abs(np.corrcoef(seen)[0, 1]) < 0.07


def test_models_are_compared_on_the_same_tables():
    def counts(fits):
        return {"counts": fits.observed**2}

    ordered = mph.Model(inequality=lambda p: p.sum(0)[:2] - p.sum(1)[:2], scale="p")
    truth = np.asarray(VISION) / np.sum(VISION)
    first, second = (
        model.study(truth, 3000, summary=counts, replicates=2500, key=0).estimate[-16:]
        for model in (ordered, mph.Model(homogeneity, scale="p"))
    )
    close(first, second, 1e-12)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_table_that_repeats_is_fitted_once(device, request, monkeypatch):
    if device == "gpu":
        request.getfixturevalue("gpu")
    fit, fitted, found = experiment.Experiment.fit, [], []

    def noting(self, y):
        fitted.append(np.asarray(y)[~np.isnan(y[:, 0])])
        return fit(self, y)

    monkeypatch.setattr(experiment.Experiment, "fit", noting)
    options = {"replicates": 8000, "device": device}
    for rare in (experiment.RARE_REPEATS, 0):
        monkeypatch.setattr(experiment, "RARE_REPEATS", rare)
        fitted.clear()
        study = arms_study(12, methods="wald", summary=lambda fits: fits.p[:, 0], **options)
        drawn = ARMS.bootstrap([[3, 5], [2, 9]], mph.stats.risk_difference, key=0, **options)
        found.append([study.estimate, study.mc_error, study.failed, drawn.values, drawn.se])
        if rare:
            assert all(len(np.unique(y, axis=0)) == len(y) < 13**2 for y in fitted)
        else:
            assert sum(map(len, fitted)) == 16_000
    for once, every in zip(*found, strict=True):
        close(once, every, 1e-10)


def test_a_summary_sees_every_replicate():
    rng = np.random.default_rng(0)
    study = ARMS.study(TRUTH, 3, summary=lambda fits: rng.random(len(fits)), replicates=9000, key=0)
    close(study.mc_error, (12 * 9000) ** -0.5, 1e-4)


@pytest.mark.parametrize("n, fixed", [(80, True), (4, True), (9, False), (60, False)])
def test_the_number_of_outcomes_is_about_right(n, fixed):
    means = n * np.array([0.3, 0.7, 0.1, 0.9])
    tables = mph.Plan([0, 0, 1, 1], fixed=fixed).sample(means, 200_000, key=0)
    times = np.unique(tables, axis=0, return_counts=True)[1]
    outcomes = 200_000**2 / (times * (times - 1.0)).sum()
    guess = Population.of(means, np.array([0, 0, 1, 1]), np.full(2, fixed)).outcomes()
    assert 1 / 2 < guess / outcomes < 2
