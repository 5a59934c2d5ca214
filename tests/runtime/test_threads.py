"""One executor serves every job, and no job on it waits for one that has not started."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from jaxmph._runtime.blocks import Sizes, even_share, over_blocks
from jaxmph._runtime.threads import cores, in_threads, share_out, stop_if_abandoned


def test_results_come_in_order():
    assert list(in_threads(lambda i: i * i, range(50), 50, 3)) == [i * i for i in range(50)]


def test_nested_jobs_keep_to_one_executor():
    seen = []

    def inner(_):
        share_out(lambda _: seen.append(threading.current_thread()), 3)

    list(in_threads(lambda _: list(in_threads(inner, range(4), 4)), range(8), 8, 2))
    assert len(seen) == 8 * 4 * 3 and len(set(seen)) <= 2


def test_idle_threads_help_with_a_part():
    meeting, seen = threading.Barrier(3, timeout=60), set()

    def block(_):
        meeting.wait()
        seen.add(threading.current_thread())

    list(in_threads(lambda blocks: share_out(block, blocks), [3, 0], 2, 3))
    assert len(seen) == 3


def test_other_parts_stop_when_the_caller_does():
    started, left, finished = threading.Event(), threading.Event(), threading.Event()
    went_on = []

    def part(number):
        if number == 0:
            return started.wait(60)
        started.set()
        left.wait(60)
        try:
            stop_if_abandoned()
            went_on.append(number)
        finally:
            finished.set()

    results = in_threads(part, range(2), 2, 2)
    next(results)
    results.close()
    left.set()
    assert finished.wait(60) and not went_on


def test_programs_that_call_lapack_do_not_block_each_other():
    """In a process of its own, since a deadlock cannot be interrupted."""
    code = """
import jax, numpy as np
from jaxmph._runtime import compiled, threads
step = lambda _, x: x + jax.numpy.linalg.eigh(x)[1]
solve = compiled.compiled(lambda x: jax.lax.fori_loop(0, 20, step, x))
matrices, count = np.random.default_rng(0).normal(size=(1024, 8, 8)), 4 * threads.cores()
print(len(list(threads.in_threads(lambda _: np.asarray(solve(matrices)), range(count), count))))
"""
    found = subprocess.run(
        [sys.executable, "-c", code], timeout=300, capture_output=True, text=True
    )
    assert int(found.stdout) == 4 * cores()


def test_an_error_reaches_the_caller_and_leaves_the_executor_usable():
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda i: 1 / (i - 5), range(100), 100, 2))
    assert sum(in_threads(abs, range(10), 10, 2)) == 45


@pytest.mark.parametrize("count", [0, 3, 4, 11])
def test_blocks_give_each_row_once(count):
    def double(arrays):
        return 2 * np.pad(arrays[0], [(0, 4 - len(arrays[0])), (0, 0)])

    data = np.arange(2.0 * count).reshape(count, 2)
    np.testing.assert_array_equal(over_blocks(double, [data], 4), 2 * data)


@pytest.mark.parametrize("count, calls", [(100, 1), (1024, 4), (4096, 16), (100_000, 32)])
def test_a_short_batch_is_shared_by_every_core(count, calls):
    (rows,) = in_threads(lambda _: even_share(count, Sizes(4096, 64, 100)), [0], 1, 16)
    assert -(-count // rows) == calls
