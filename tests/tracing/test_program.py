"""A captured function computes what it did, and the cache knows when that has changed."""

import jax
import numpy as np
import pytest
from common import FUNCTIONS, close

from jaxmph._tracing.capture import capture
from jaxmph._tracing.snapshot import Memo

TABLE = jax.ShapeDtypeStruct((3, 3), np.float64)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_program_has_the_values_of_its_function(function):
    program, table = (
        capture(function, TABLE, "h")[0],
        np.random.default_rng(0).uniform(0.5, 1.5, (3, 3)),
    )
    want = function(jax.numpy.asarray(table))
    assert program.shape == want.shape
    close(jax.jit(lambda x: program(x))(table), want.ravel(), 1e-12)


def test_numbers_are_data_and_are_copied():
    weights = np.array([3.0, 5.0, 7.0])
    first = capture(lambda p: p @ weights, TABLE, "h")[0]
    weights[0] = 9
    second, other = (
        capture(f, TABLE, "h")[0] for f in (lambda p: p @ weights, lambda p: weights @ p)
    )
    assert first.steps == second.steps != other.steps
    close([first(np.eye(3)), second(np.eye(3))], [[3, 5, 7], [9, 5, 7]])


def test_memo_makes_a_result_again_only_when_its_sources_change():
    memo, made, scores = Memo(size=2), [], [1, 2]

    def get(sources):
        return memo.get(sources, lambda: made.append(1) or len(made))

    def function(p):
        return p * scores[0]

    assert [get(function), get(function)] == [1, 1]
    scores[0] = 3
    assert [get(function), get(function)] == [2, 2]
    assert [get(0), get(False), get(function)] == [3, 4, 5]  # the oldest made room
    assert [get(lambda: open), get(lambda: open)] == [6, 7]  # it cannot see into a file
