"""Seeded properties that hold on every table."""

import jax.numpy as jnp
import numpy as np
import pytest
from common import close, homogeneity, kappa, local_log_odds_ratios, random_tables

import jaxmph as mph

TABLES = np.concatenate([random_tables(n, (3, 3), n, 60) for n in (6, 25, 400)])
CONSTRAINTS = {
    "linear": homogeneity,
    "loglinear": lambda p: local_log_odds_ratios(p).ravel(),
    "curved": lambda p: jnp.stack([kappa(p) - 0.3, p[0].sum() - p[:, 0].sum()]),
}


@pytest.fixture(params=CONSTRAINTS, scope="module")
def h(request):
    return CONSTRAINTS[request.param]


def same(fits, others, fitted=None):
    close(others.g2, fits.g2)
    close(others.p_value, fits.p_value, 1e-6)
    close(
        (others.fitted if fitted is None else fitted)[fits.unique], fits.fitted[fits.unique], 1e-6
    )


def test_permuting_cells(h):
    order = np.random.default_rng(0).permutation(9)
    back = np.argsort(order)
    model = mph.Model(lambda p: h(p[back].reshape(3, 3)), scale="p")
    permuted = model.fit_many(TABLES.reshape(-1, 9)[:, order])
    same(
        mph.Model(h, scale="p").fit_many(TABLES),
        permuted,
        permuted.fitted[:, back].reshape(-1, 3, 3),
    )


def test_rescaling_repeating_and_mixing_constraints(h):
    fits = mph.Model(h, scale="p").fit_many(TABLES)
    count, rng = fits.df[0], np.random.default_rng(1)
    rescaled = np.diag(np.geomspace(1e-8, 1e8, count))
    repeated = np.eye(count)[[*range(count), 0, 1]]
    for mix in (
        rescaled,
        rng.normal(size=(count, count)),
        repeated,
        rng.normal(size=(count + 2, count)),
    ):
        mixed = mph.Model(lambda p, mix=mix: mix @ h(p), scale="p").fit_many(TABLES)
        assert (mixed.df == count).all()
        same(fits, mixed)


def test_fixed_totals_and_the_size_of_the_counts(h):
    def on_counts(m):
        return h(m / m.sum())

    fits = mph.Model(on_counts).fit_many(TABLES)
    same(fits, mph.Model(on_counts, plan=mph.Plan(fixed=False), scale="m").fit_many(TABLES))
    larger = mph.Model(on_counts).fit_many(1000 * TABLES)
    close(larger.g2 / 1000, fits.g2)
    close(larger.fitted[fits.unique] / 1000, fits.fitted[fits.unique], 1e-6)


def test_a_table_does_not_depend_on_its_neighbours(h):
    model = mph.Model(h, scale="p")
    fits, order = model.fit_many(TABLES), np.random.default_rng(2).permutation(len(TABLES))[:70]
    with pytest.warns(mph.FitWarning, match="1 of 71"):
        shuffled = model.fit_many(np.concatenate([TABLES[order], np.zeros((1, 3, 3))]))
    close(shuffled.fitted[:-1], fits.fitted[order], 1e-12)
    for i in range(0, len(TABLES), 20):
        fit = model.fit(TABLES[i])
        close([fit.g2, fit.p_value, fit.wald], [fits[i].g2, fits.p_value[i], fits.wald[i]])
