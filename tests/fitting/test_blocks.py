"""Models in blocks against the same models with a dense Jacobian, and against other libraries."""

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from common import close, independent

import jaxmph as mph
from jaxmph._inference.fields import setup_of
from jaxmph._specification import design, posing, setup, sparse
from jaxmph._specification.dependence import dependence
from jaxmph._tracing.snapshot import Memo

pytestmark = pytest.mark.filterwarnings("ignore::jaxmph.InputWarning")
ROWS, ARMS = mph.Plan.by(0), mph.Plan.by(0, 1)
DOSE = np.linspace(-1, 1, 60)
LINE = np.column_stack([np.ones(60), DOSE])
HOLES = np.arange(144).reshape(12, 12) % 29 == 3


def log_odds(p):
    return jnp.log(p[:, 0, 0] * p[:, 1, 1] / (p[:, 0, 1] * p[:, 1, 0]))


def logit(p):
    return jnp.log(p[:, 0] / p[:, 1])


def shifts(p):
    return (p.sum(1) - p.sum(2))[:, :-1]


def dose_model(**more):
    return mph.Model(link=logit, X=LINE, plan=ROWS, scale="p", **more)


MODELS = {
    "symmetry": (mph.models.symmetry, (12, 12)),
    "symmetry with repeats": (lambda: mph.Model(lambda m: m - m.T), (12, 12)),
    "symmetry of means": (lambda: mph.Model(lambda m: m - m.T, scale="m"), (12, 12)),
    "symmetry and one more": (
        lambda: mph.models.symmetry() & mph.Model(lambda p: jnp.trace(p) - 0.2, scale="p"),
        (12, 12),
    ),
    "symmetry in two strata": (
        lambda: mph.Model(
            lambda m: m - m.swapaxes(1, 2), plan=mph.Plan.by(0, fixed=[0]), scale="m"
        ),
        (2, 12, 12),
    ),
    "quasi-symmetry": (mph.models.quasi_symmetry, (14, 14)),
    "quasi-symmetry by rows": (lambda: mph.models.quasi_symmetry(plan=ROWS), (14, 14)),
    "quasi-symmetry, Poisson rows": (
        lambda: mph.models.quasi_symmetry(plan=mph.Plan.by(0, fixed=False), scale="m"),
        (14, 14),
    ),
    "structural zeros": (lambda: mph.models.quasi_symmetry(structural_zeros=HOLES), (12, 12)),
    "given probabilities": (lambda: mph.models.given_probabilities(np.full(80, 1 / 80)), (80,)),
    "two equal rows": (lambda: mph.Model(lambda p: p[0] - p[1], plan=ROWS, scale="p"), (2, 40)),
    "Bradley-Terry": (mph.models.bradley_terry, (14, 14)),
    "no three-way term": (lambda: mph.models.loglinear((0, 1), (0, 2), (1, 2)), (40, 2, 3)),
    "conditional independence": (lambda: mph.models.conditional_independence(1, 2), (40, 2, 2)),
    "odds ratio": (lambda: mph.models.common_odds_ratio(plan=ARMS), (40, 2, 2)),
    "odds ratio, one sample": (mph.models.common_odds_ratio, (40, 2, 2)),
    "risk ratio": (lambda: mph.models.common_risk_ratio(plan=ARMS), (40, 2, 2)),
    "risk difference": (lambda: mph.models.common_risk_difference(plan=ARMS), (40, 2, 2)),
    "neighbours": (lambda: mph.Model(lambda m: jnp.diff(log_odds(m)), plan=ARMS), (40, 2, 2)),
    "first": (lambda: mph.Model(lambda m: log_odds(m)[0] - log_odds(m)[1:]), (40, 2, 2)),
    "last": (
        lambda: mph.Model(lambda p: shifts(p)[:-1] - shifts(p)[-1], plan=ROWS, scale="p"),
        (30, 3, 3),
    ),
    "homogeneity within strata": (
        lambda: mph.Model(lambda m: m.sum(1) - m.sum(2), plan=ROWS),
        (30, 3, 3),
    ),
    "kappa within strata": (
        lambda: mph.Model(lambda m: mph.stats.within(mph.stats.kappa, 0)(m) - 0.1, plan=ROWS),
        (40, 2, 2),
    ),
    "link and h": (lambda: dose_model(h=lambda p: p[:, 0].mean() - 0.45), (60, 2)),
    "link and inequality": (lambda: dose_model(inequality=lambda p: p[:9, 0].sum() - 5), (60, 2)),
    "an intercept for each": (
        lambda: mph.models.proportional_odds(plan=ARMS),
        (40, 2, 3),
    ),
    "aliased columns": (
        lambda: mph.Model(
            link=lambda p: jnp.log(p[..., 0] / p[..., 1]),
            X=np.column_stack(
                [np.kron(np.eye(40), np.ones((2, 1))), np.arange(80) < 20, np.arange(80) % 2]
            ),
            plan=ARMS,
        ),
        (40, 2, 2),
    ),
}
FIELDS = (
    *("g2", "df", "effective_df", "wald", "fitted", "se_fitted", "se_p", "adjusted_residuals"),
    *("beta", "se_beta", "fitted_link", "se_fitted_link", "observed_link", "link_residuals"),
    *("se_observed_link", "active", "aic"),
)


def table(model, shape, mean):
    y = np.random.default_rng(0).poisson(mean, shape)
    y[..., 0] += y.sum(-1) == 0
    return y if model.structural_zeros is None else y * ~model.structural_zeros


def first_cells(m):
    first = m.reshape(-1, m.shape[-1])[0]
    return first[0] / first.sum()


def densely(monkeypatch):
    monkeypatch.setattr(posing, "_setups", Memo(4))
    monkeypatch.setattr(posing, "pose_in_blocks", lambda *_: None)
    monkeypatch.setattr(design, "eliminate", lambda *_: None)
    monkeypatch.setattr(setup, "LONG_STATISTIC", np.inf)


def agree(found, want):
    for name in FIELDS:
        own, other = (np.asarray(getattr(fit, name), float) for fit in (found, want))
        near_zero = 1e-4 if name == "link_residuals" else 2e-6  # it can be 0/0
        np.testing.assert_allclose(own, other, 2e-6, near_zero, err_msg=name)


@pytest.mark.parametrize("mean", [9, 1.5])
@pytest.mark.parametrize("name", MODELS)
def test_blocks_give_what_a_dense_jacobian_does(name, mean, monkeypatch):
    make, shape = MODELS[name]
    y = table(make(), shape, mean)
    monkeypatch.setattr(setup, "LONG_STATISTIC", 0)
    found = make().fit(y)
    assert setup_of(found).problem.in_blocks
    found.summary(), found.se_observed_link
    varies = mean > 2 and found.se_p.any() and not found.active.size
    ends = make().interval(first_cells, y) if varies else None
    densely(monkeypatch)
    want = make().fit(y)
    agree(found, want)
    if ends is not None:
        other = make().interval(first_cells, y)
        close([ends.lower, ends.upper], [other.lower, other.upper], 1e-6)
    if mean > 2 and found.df == setup_of(want).problem.rows - found.active.size:
        close(found.multipliers, want.multipliers, 1e-5)


@pytest.mark.parametrize(
    "name", ["symmetry and one more", "quasi-symmetry", "neighbours", "link and h"]
)
def test_batches_and_copies(name, route, monkeypatch):
    make, shape = MODELS[name]
    tables = [table(make(), shape, mean) for mean in (9, 1.5)]
    monkeypatch.setattr(setup, "LONG_STATISTIC", 0)
    fits = cloudpickle.loads(cloudpickle.dumps(make().fit_many(tables)))
    errors = fits.se_beta
    monkeypatch.undo()
    densely(monkeypatch)
    for y, fitted, se in zip(tables, fits.fitted, errors, strict=True):
        want = make().fit(y)
        close(fitted, want.fitted, 1e-6)
        close(se, want.se_beta, 1e-6)


def test_derivative_of_a_fit_in_blocks():
    model = mph.models.symmetry()
    y = table(model, (9, 9), 9) + 1.0
    close(jax.grad(lambda y: model.fit(y).g2)(y), 2 * np.log(2 * y / (y + y.T)), 1e-6)


def test_many_layers_against_statsmodels():
    events = np.random.default_rng(1).binomial(8, [0.2, 0.1], (150, 2))
    fit = mph.models.common_odds_ratio(plan=ARMS).fit(np.stack([events, 8 - events], -1))
    events = events[events.sum(1) > 0]  # the other layers have infinite intercepts
    X = np.column_stack([np.tile([1, 0], len(events)), np.eye(len(events)).repeat(2, 0)])
    glm = sm.GLM(np.column_stack([events.ravel(), 8 - events.ravel()]), X, sm.families.Binomial())
    want = glm.fit(tol=1e-12)
    close([fit.g2, fit.beta[0], fit.se_beta[0]], [want.deviance, want.params[0], want.bse[0]], 1e-6)
    assert fit.iterations < 10 and fit.effective_df == len(events) - 1


def test_one_subject_in_each_stratum_takes_few_steps():
    rng = np.random.default_rng(2)
    x = rng.normal(size=2000)
    level = np.digitize(2 * x + rng.logistic(size=2000), [-1, 0, 1])
    fit = mph.models.proportional_odds("x", covariates={"x": x}, plan=ROWS).fit(np.eye(4)[level])
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    want = OrderedModel(level, x[:, None], distr="logit").fit(method="newton", disp=False)
    close([fit.beta[-1], fit.g2], [-want.params[0], -2 * want.llf], 1e-6)
    assert fit.iterations < 20


def test_a_link_and_a_constraint_on_6000_strata():
    x = np.random.default_rng(3).normal(size=6000)
    events = np.random.default_rng(4).binomial(3, 1 / (1 + np.exp(-x)))
    y, X = np.column_stack([events, 3 - events]), np.column_stack([np.ones(6000), x])
    fit = mph.Model(lambda p: logit(p)[0] - 0.3, link=logit, X=X, plan=ROWS).fit(y)
    want = sm.GLM(y, x - x[0], sm.families.Binomial(), offset=np.full(6000, 0.3)).fit(tol=1e-12)
    close([fit.g2, fit.beta[1], fit.se_beta[1]], [want.deviance, *want.params, *want.bse], 1e-6)
    close(fit.se_fitted_link, abs(x - x[0]) * want.bse, 1e-6)


def test_a_tie_that_the_probes_missed_is_caught():
    def link(p):  # the second term is lost to rounding on the probes, but not near these counts
        return logit(p) + jnp.roll(p[:, 0], 1) ** 40000

    y = np.tile([10**6, 10], (60, 1)) + np.arange(120).reshape(60, 2) % 7
    with pytest.raises(mph.FitError):
        mph.Model(link=link, X=LINE, plan=ROWS, scale="p").fit(y)


@pytest.mark.parametrize(
    "h",
    [
        lambda m: (m[:, 0, 1] - m[:, 1, 0]) ** 2,  # has no slope on the model
        lambda m: jnp.stack([m[:, 0, 1] - m[:, 1, 0], m[:, 0, 1] - m[:, 1, 0] - 0.1]),
    ],
)
def test_singular_and_contradictory_blocks_are_reported(h):
    with pytest.raises(mph.FitError, match="no slope|infeasible"):
        mph.Model(h, plan=ROWS, scale="p").fit(np.random.default_rng(0).poisson(9, (40, 2, 2)))


@pytest.mark.parametrize("seed", range(4))
def test_dependence_of_a_random_sparse_function(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(200, 300)) * (rng.random((200, 300)) < 0.015)
    matrix[7] = 1
    function = jax.tree_util.Partial(lambda matrix, x: matrix @ jnp.log(x), matrix)
    with np.errstate(all="ignore"):
        found = dependence(
            function, rng.uniform(1, 2, 300), np.arange(300), np.arange(200) == 7, 10**4
        )
    assert np.flatnonzero(found.unknown).tolist() == [7]
    assert np.array_equal(np.delete(found.pattern.toarray(), 7, 0), np.delete(matrix != 0, 7, 0))


def test_connected_groups_are_scipys():
    from scipy.sparse.csgraph import connected_components

    first, second = np.random.default_rng(0).integers(0, 500, (2, 300))
    graph = sparse.sparse_matrix(1.0, first, second, (500, 500))
    assert np.array_equal(
        sparse.connected(first, second, 500), connected_components(graph, False)[1]
    )


@pytest.mark.parametrize("h", [lambda p: p[1:] - p[0], lambda p: jnp.diff(jnp.log(p), axis=0)])
@pytest.mark.parametrize(("shape", "mean"), [((40, 3), 1), ((20, 3), 6), ((2, 40), 9)])
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_the_totals_make_redundant(h, shape, mean, seed):
    y = np.random.default_rng(seed).poisson(mean, shape)
    y[:, 0] += y.sum(1) == 0
    fit = mph.Model(h, plan=ROWS, scale="p").fit(y)
    close(fit.fitted, independent(y), 1e-6)
    assert fit.df == (shape[0] - 1) * (shape[1] - 1)


def test_a_link_that_folds_is_restarted():
    rng = np.random.default_rng(1)
    events = rng.binomial(30, np.where(rng.random(60) < 0.5, 0.25, 0.75))
    y = np.column_stack([events, 30 - events])
    fit = mph.Model(link=lambda p: p.prod(1), X=np.ones(60), plan=ROWS, scale="p").fit(y)
    close(fit.p.min(1), y.min(1).mean() / 30, 1e-6)


def test_links_that_are_redundant_only_on_the_model():
    y = np.random.default_rng(0).poisson(9, (20, 2, 2)) + 1
    both = mph.models.common_risk_ratio() & mph.models.common_risk_difference()
    close(both.fit(y).g2, mph.models.conditional_independence(1, 2).fit(y).g2, 1e-6)


@pytest.mark.parametrize("still", [1, 2])
def test_wald_where_layers_have_no_variance(still, monkeypatch):
    y = np.random.default_rng(5).poisson(6, (40, 2, 2)) + 1
    y[:still, :, 0] = 0
    found = mph.models.common_risk_difference().fit(y).wald
    densely(monkeypatch)
    close(found, mph.models.common_risk_difference().fit(y).wald, 1e-6)
    assert np.isnan(found) == (still > 1)


def test_a_link_that_zeros_leave_free_has_no_residual():
    y = np.random.default_rng(4).poisson(0.8, (12, 12))
    y[3] = 0  # so the cells of that column are fitted exactly
    residuals = mph.models.quasi_symmetry().fit(y).link_residuals.reshape(y.shape)
    assert residuals[y[:, 3] > 0, 3].tolist() == [0] * np.count_nonzero(y[:, 3])
