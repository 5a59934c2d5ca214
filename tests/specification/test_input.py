"""Bad input names its cause."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from common import close

import jaxmph as mph

Y = [[3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("y", "words"),
    [
        ([[1, -2], [3, 4]], r"cell \(0, 1\) is negative"),
        ([[1, 2], [np.nan, 4]], r"cell \(1, 0\) is NaN"),
        ([1, np.inf], r"cell \(1\) is infinite"),
        ([[1, 2], [3]], "ragged"),
        ([[1, "x"], [3, 4]], r"numeric.*'x' in cell \(0, 1\)"),
        ([1, None], "numeric"),
        ([1j, 2], "real"),
        ([], "at least one cell"),
        (5, "at least one cell"),
        (np.ma.masked_equal([1, 2], 2), "masked"),
    ],
)
def test_bad_counts(y, words):
    with pytest.raises(mph.InputError, match=words):
        mph.Model().fit(y)


def test_bad_count_in_a_batch_names_its_table():
    with pytest.raises(mph.InputError, match=r"cell \(0\) of table 1 is negative"):
        mph.Model().fit_many([[1, 2], [-1, 2]])


def test_empty_batch():
    assert mph.Model(lambda m: m[0] - m[1]).fit_many(np.zeros((0, 2))).p_value.shape == (0,)


def test_fractional_counts_warn():
    with pytest.warns(mph.InputWarning, match="fractional"):
        close(mph.Model().fit([1.5, 0.5]).p, [0.75, 0.25])


@pytest.mark.parametrize("kind", [np.uint8, np.int32, np.int64])
def test_integers_do_not_overflow(kind):
    fit = mph.Model().fit(np.full(4, np.iinfo(kind).max, kind))
    close(fit.p, 0.25)


def test_float32_constant_warns():
    weights = np.float32([0.1, 0.7])
    with pytest.warns(mph.InputWarning, match="float32"):
        mph.Model(scale="p").fit([1, 2]).estimate(lambda p: p @ weights)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"h": lambda p: np.log(p)}, "NumPy"),
        ({"h": lambda p: math.log(p[0, 0])}, "cannot trace"),
        ({"h": lambda p: p[0, 0] if p[0, 0] > 0 else p[1, 1]}, "jnp.where"),
        ({"h": lambda p: p[0, 0] == p[1, 1]}, "a - b"),
        ({"h": lambda p: None}, "return"),
        ({"h": lambda p: p[2, 0] - p[0, 0]}, "out of range"),
        ({"h": lambda p: p @ jnp.ones(3)}, r"failed on a table of shape \(2, 2\)"),
        ({"h": 3}, "must be a function"),
        ({"link": jnp.log}, "go together"),
        ({"link": jnp.log, "X": np.ones((3, 1))}, "3 rows, but the link has 4"),
        ({"link": jnp.log, "X": [[1], [np.nan], [1], [1]]}, "not finite"),
        ({"scale": "q"}, "scale must be"),
        ({"plan": mph.Plan([0, 1, 1])}, "does not fit"),
        ({"plan": mph.Plan.by(2)}, "axis 2 does not exist"),
        ({"plan": mph.Plan.by("sex")}, "no names"),
        ({"plan": mph.Plan.by(0, fixed=[2])}, "stratum 2"),
        ({"plan": mph.Plan.from_matrices(np.ones((3, 1)), 0)}, "3 rows"),
        ({"structural_zeros": [True, False]}, "shape"),
        ({"structural_zeros": np.eye(2)}, r"cell \(0, 0\) is a structural zero"),
        ({"h": lambda m: jnp.log(m[0, 0] / m[0, 1]), "structural_zeros": np.eye(2)}, "infinite"),
    ],
)
def test_bad_models(options, words):
    with pytest.raises(mph.InputError, match=words):
        mph.Model(**options).fit(Y)


@pytest.mark.parametrize(
    ("Z", "ZF", "words"),
    [
        ([[1, 1], [0, 1]], 0, "row 0"),
        ([[1, 0], [1, 0]], 0, "column 1 of Z is empty"),
        ([[2, 0], [0, 1]], 0, "zeros and ones"),
        (np.eye(2), [[1], [1]], "not a column of Z"),
        (np.eye(2), [[1], [0], [0]], "3 rows"),
    ],
)
def test_bad_matrices(Z, ZF, words):
    with pytest.raises(mph.InputError, match=words):
        mph.Plan.from_matrices(Z, ZF)


def test_three_ways_to_write_a_plan():
    Z = np.tile(np.eye(2), (2, 1))
    for plan in (
        mph.Plan.by(1, fixed=[1]),
        mph.Plan([["a", "b"]], fixed=["b"]),
        mph.Plan.from_matrices(Z, Z[:, 1]),
    ):
        close(mph.Model(plan=plan).fit(Y).se_fitted ** 2, [[3, 2.4], [5, 2.4]])
