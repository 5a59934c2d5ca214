"""Users' functions: indices out of range, what may be remembered, and the last check."""

import dataclasses
import functools
import os
import pathlib
import types
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import VISION, close, kappa, local_log_odds_ratios
from numpy import loadtxt as read

import jaxmph as mph
from jaxmph._solver import rounds
from jaxmph._specification import posing
from jaxmph._tracing.snapshot import snapshot

FREE = mph.Model(scale="p")
SQUARE = np.array([[20, 7, 3], [9, 25, 6], [2, 11, 17]])
FROM_ONE = np.arange(1, 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: p[3, 0],
        lambda p: p[-4, 0],
        lambda p: p[FROM_ONE, FROM_ONE].sum(),
        lambda p: p[0, np.array([1, 3])].sum(),
        lambda p: p[jnp.arange(3) + 1].sum(),
        lambda p: p[0] @ jnp.array([0.0, 1, 5])[FROM_ONE],
        lambda p: jnp.take(p, 9),
        lambda p: jnp.take_along_axis(p, FROM_ONE[:, None], 1).sum(),
        lambda p: p.at[3, 3].set(0).sum(),
        lambda p: jnp.zeros(3).at[FROM_ONE].add(p[0])[1],
        lambda p: jax.ops.segment_sum(p[0], FROM_ONE, 3)[1],
        lambda p: jnp.bincount(FROM_ONE, p[0], length=3)[1],
        lambda p: (jax.nn.one_hot(FROM_ONE, 3) * p).sum(),
        lambda p: jax.lax.dynamic_slice(p, (2, 2), (2, 2)).sum(),
        lambda p: jax.vmap(lambda i: p[i, i])(FROM_ONE).sum(),
        lambda p: jax.lax.fori_loop(1, 4, lambda i, total: total + p[i, i], 0.0),
    ],
)
def test_index_out_of_range_is_refused(function):
    with pytest.raises(mph.InputError, match="out of range"):
        mph.Model(lambda p: function(p) - 0.5, scale="p").fit(SQUARE)
    with pytest.raises(mph.InputError, match="out of range"):
        FREE.fit(SQUARE).estimate(function)


def test_indices_in_range_are_accepted():
    def functions(p):
        picks = [p[FROM_ONE - 1, -FROM_ONE].sum(), p.ravel()[p.argmax()], jnp.median(p)]
        picks[0] += 0 * (jax.nn.one_hot(FROM_ONE - 1, 3) @ jnp.insert(p[0, :2], 1, 0.0)).sum()
        built = [p[jnp.triu_indices(3, 1)].sum(), jnp.repeat(p[0], 3 - FROM_ONE).sum()]
        return jnp.stack(picks + built)

    close(FREE.fit(SQUARE).estimate(functions).estimate, [0.3, 0.25, 0.09, 0.16, 0.47])


settings = types.ModuleType("settings")


def gap(p, source):
    return p[0] - source.target


@functools.cache
def remembered_target():
    return settings.target


def test_what_cannot_be_seen_into_has_changed(tmp_path, monkeypatch):
    path = str(tmp_path / "target.txt")
    monkeypatch.setenv("TARGET", "")
    functions = [
        lambda p: gap(p, settings),
        lambda p: p[0] - read(path),
        lambda p: p[0] - np.fromregex(path, r"(\S+)", [("x", float)])["x"][0],
        lambda p: p[0] - float(pathlib.Path(path).read_text()),
        lambda p: p[0] - float(os.environ["TARGET"]),
        lambda p: p[0] - gap.__globals__["settings"].target,
        lambda p: p[0] - remembered_target(),
    ]
    for target in (0.2, 0.4):
        settings.target = target
        remembered_target.cache_clear()
        pathlib.Path(path).write_text(str(target))
        monkeypatch.setenv("TARGET", str(target))
        close([mph.Model(h, scale="p").fit([30, 50, 20]).p[0] for h in functions], target)


class Weights(NamedTuple):
    values: np.ndarray


@dataclasses.dataclass(frozen=True)
class Mean:
    scores: tuple

    def __call__(self, p):
        return p @ jnp.array(self.scores)


class Scaled(eqx.Module):
    factor: float

    def __call__(self, p):
        return self.factor * p


def test_ordinary_functions_need_no_new_trace():
    weights = Weights(np.ones(3))
    ordinary = [
        kappa,
        jax.jit(kappa),
        jax.vmap(kappa),
        Mean((1, 2)),
        Scaled(2.0),
        functools.partial(mph.stats.kappa, weights="linear"),
        lambda p: jnp.linalg.det(p) * np.pi + len(np.eye(3)) + weights.values,
        lambda p: mph.stats.kappa(p) - settings.__name__,
        mph.links.each_margin(mph.links.logits("global"), 0, 1),
    ]
    ordinary += [getattr(mph.models, name)() for name in ("symmetry", "rc_association")]
    for function in ordinary:
        assert snapshot(function) is not None and snapshot(function) == snapshot(function)
    before = snapshot(ordinary[6])
    weights.values[0] = 2
    assert snapshot(ordinary[6]) != before


def test_changed_derivative_rule_is_seen():
    def with_rule(scores):
        mean = jax.custom_jvp(lambda p: p @ scores)
        mean.defjvp(lambda point, change: (mean(point[0]), change[0] @ scores))
        return mean

    fit = FREE.fit([30, 50, 20])
    for scores in np.array([[1.0, 2, 3], [0, 1, 10]]):
        close(fit.estimate(with_rule(scores)), fit.estimate(lambda p, s=scores: p @ s))


def test_bootstrap_keeps_the_functions_that_it_began_with():
    def statistic(p):
        return gap(p, settings) * p[1]

    def drawn():
        settings.target = 0.2
        return FREE.bootstrap([30, 50, 20], statistic, replicates=500, key=0)

    for method in ("bca", "studentised"):
        want, later = drawn().interval(method), drawn()
        settings.target = 0.9
        found = later.interval(method)
        close([found.lower, found.upper], [want.lower, want.upper])


def test_equal_labels_of_other_types_stay_apart():
    model = mph.models.independence()
    for levels in ([0, 1], [False, True], [0.0, 1.0]):
        table = mph.Table([[20, 3], [9, 18]], {"a": levels, "b": levels})
        assert model.fit(table).beta_names[1] == f"a[{levels[1]}]"
        with pytest.raises(mph.InputError, match=f"stratum {levels[1]} is empty"):
            mph.Model(jnp.diff, plan=mph.Plan(np.c_[levels])).fit([[3, 1], [0, 0]])


def test_last_check_catches_a_constraint_that_was_dropped_wrongly():
    """It underflows at the tables that are probed, so it looks identically zero."""
    with pytest.raises(mph.FitError, match="last check"):
        mph.Model(lambda p: jnp.exp(-1e6 * (p[0] - 1) ** 2), scale="p").fit([10**6, 1, 1])


def test_last_check_catches_a_wrong_shortcut(monkeypatch):
    shortcut = posing.as_loglinear_link

    def with_one_more_direction(*arguments):
        problem = shortcut(*arguments)
        span = np.linalg.qr(np.column_stack([problem.blocks.span.T, np.eye(16)[0]]))[0].T
        return dataclasses.replace(
            problem, structure=dataclasses.replace(problem.blocks, span=span)
        )

    monkeypatch.setattr(posing, "as_loglinear_link", with_one_more_direction)
    with pytest.raises(mph.FitError, match="last check"):
        mph.Model(lambda m: 3 * local_log_odds_ratios(m)).fit(VISION)


def test_fit_that_a_failed_attempt_beats_is_not_returned():
    fields = dict.fromkeys(rounds.Solution._fields)
    found = {"g2": np.full(3, 5.0), "unfinished": np.array([np.nan, 5.0, 4.9])}
    beaten = rounds._is_beaten(rounds.Solution(**fields | found), rounds.Block(np.ones((3, 9))))
    assert beaten.tolist() == [False, False, True]
