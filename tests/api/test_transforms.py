"""jit, vmap and grad; what compiles; and functions that change."""

import functools
import pickle
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import VISION, close, homogeneity, independence_design, kappa, random_tables

import jaxmph as mph

KAPPA = mph.Model(lambda p: kappa(p) - 0.4, scale="p")


def test_jit_and_vmap_give_the_same_values_or_a_status():
    tables = np.concatenate([random_tables(0, (3, 3), 10, 30), -np.ones((1, 3, 3))])
    fits, mapped = KAPPA.fit_many(tables[:-1]), jax.jit(jax.vmap(KAPPA.fit))(tables)
    for field in ("g2", "p_value", "aic"):
        close(getattr(mapped, field)[:-1], getattr(fits, field))
    assert mapped.status[-1] == mph.Status.INVALID_COUNTS and np.isnan(mapped.fitted[-1]).all()


def test_model_and_fit_pass_through_jit():
    model = mph.Model(link=jnp.log, X=independence_design(4, 4))
    fit = model.fit(VISION)
    close(jax.jit(model.fit)(VISION).se_beta, fit.se_beta)
    inside = eqx.filter_jit(lambda model, y: (lambda f: (f.beta, f.df))(model.fit(y)))(
        model, VISION
    )
    close(inside[0], fit.beta)
    assert inside[1] == 9
    close(jax.jit(lambda x: x * model.fit(VISION).x2)(1.0), fit.x2)


def differences(function, x, directions):
    return [(function(x + 1e-4 * v) - function(x - 1e-4 * v)) / 2e-4 for v in directions]


@pytest.mark.filterwarnings("ignore::jaxmph.InputWarning")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KAPPA, [[3, 1, 2], [0, 5, 0], [0, 0, 4]]),
        (
            mph.Model(
                link=lambda p: p @ jnp.arange(3.0), X=np.ones(2), plan=mph.Plan.by(0), scale="p"
            ),
            [[34, 32, 21], [10, 24, 20]],
        ),
        (mph.Model(lambda m: m[0] * m[1] - 30, plan=mph.Plan(fixed=False), scale="m"), [3, 7, 4]),
    ],
)
def test_gradient_agrees_with_finite_differences(model, y):
    def loss(y):
        fit = model.fit(y)
        return fit.g2 + fit.x2 + fit.fitted.ravel()[1] + fit.beta.sum() + fit.se_beta.sum()

    y = np.array(y, float)
    directions = np.eye(y.size)[y.ravel() > 0].reshape(-1, *y.shape)
    close(jax.jit(jax.grad(loss))(y)[y > 0], differences(loss, y, directions), 1e-5)


def test_derivatives_in_a_constant_of_the_model():
    def g2(value):
        return mph.Model(lambda p: p[0] - value, scale="p").fit([3, 7]).g2

    close(jax.jit(jax.grad(g2))(0.5), -2 * (3 / 0.5 - 7 / 0.5))
    close(jax.jit(jax.grad(jax.grad(g2)))(0.5), 2 * (3 + 7) / 0.25)


def test_function_with_a_while_loop():
    def h(p):
        return (
            jax.lax.while_loop(lambda s: s[1] < 2, lambda s: (s[0] ** 2, s[1] + 1), (p[0], 0))[0]
            - 1 / 16
        )

    close(mph.Model(h, scale="p").fit([0, 8]).fitted, [4, 4])


def test_new_counts_lengths_and_numbers_do_not_recompile(compilations, take):
    take("compiled")

    def fit_all(value, size, count):
        X = np.column_stack([np.ones(4), np.arange(4) ** value])
        tables = random_tables(count, (4, 4), 10**5, count) + 10**5
        for model in (
            mph.Model(lambda p: homogeneity(p) - size, scale="p"),
            mph.Model(link=lambda p: p.sum(0), X=X, scale="p"),
        ):
            assert model.fit(tables[0]).se_fitted.all() and model.fit_many(tables).se_fitted.all()

    fit_all(1.5, 0.001, 10)
    assert compilations
    compilations.clear()
    fit_all(0.7, 0.002, 9000)
    fit_all(0.9, 0.003, 1)
    assert not compilations


def test_newton_compiles_only_when_needed(compilations, take):
    take("compiled")
    model = mph.Model(lambda p: p[0] + 2 * p[4] - 0.5, scale="p")
    model.fit([5, 6, 7, 8, 5])
    compilations.clear()
    model.fit([0, 6, 7, 8, 0])
    assert len(compilations) == 1


TARGET = 0.5


@jax.jit
def jitted_helper(p):
    return p[0] - TARGET


def test_changed_closures_are_never_stale():
    global TARGET
    array, box, holder, cell = (
        np.array([0.5]),
        {"value": [0.5]},
        types.SimpleNamespace(value=0.5),
        0.5,
    )
    module = types.ModuleType("settings")

    class Settings:
        value = 0.5

        def __call__(self, p):
            return p[0] - self.value

    def branch(p):
        return p[0] - cell

    functions = [
        lambda p: p[0] - TARGET,
        lambda p: p[0] - cell,
        lambda p: p[0] - array,
        lambda p: p[0] - box["value"][0],
        lambda p: p[0] - holder.value,
        lambda p: p[0] - module.value,
        lambda p: p[0] - getattr(holder, "value"),  # noqa: B009
        lambda p: jax.lax.cond(p[0] > 0, branch, branch, p),
        functools.partial(lambda a, p: p[0] - a[0], array),
        jitted_helper,
        Settings(),
    ]
    models = [mph.Model(function, scale="p") for function in functions]
    earlier = []
    for value in (0.5, 0.3, 0.8):
        TARGET = cell = array[0] = box["value"][0] = holder.value = value
        module.value = Settings.value = value
        earlier.append([model.fit([4, 6]) for model in models])
        close([fit.p[0] for fit in earlier[-1]], value)
    close([fit.wald for fit in earlier[0]], 0.1**2 / 0.024)  # read late, as they were at the fit


def test_editing_the_input_does_not_change_a_fit():
    y = VISION.astype(float)
    fit = mph.Model(homogeneity, scale="p").fit(y)
    y[:] = 1
    close(fit.observed, VISION)
    with pytest.raises(ValueError, match="read-only"):
        fit.fitted[0, 0] = 0


def test_model_pickles():
    model = pickle.loads(pickle.dumps(mph.Model(homogeneity, plan=mph.Plan(fixed=False))))
    assert model.fit(VISION).df == 3


def test_scale_and_plan_are_checked_when_numbers_are_traced():
    for model in [
        lambda value: mph.Model(lambda p: p[0, 0] - value),
        lambda value: mph.Model(
            lambda p: mph.stats.kappa(p) - value, plan=mph.Plan.by(0), scale="p"
        ),
    ]:
        with pytest.raises(mph.InputError, match="not homogeneous|not estimable"):
            jax.grad(lambda value, model=model: model(value).fit(VISION).g2)(0.2)
