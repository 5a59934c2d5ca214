"""One executor serves every job, and no job on it starts another."""

import threading

import numpy as np
import pytest

from jaxmph._runtime.blocks import in_whole_blocks, over_blocks
from jaxmph._runtime.threads import in_threads, with_threads, worker_count


def test_results_come_in_order():
    assert list(in_threads(lambda i: i * i, range(50), 3)) == [i * i for i in range(50)]


def test_jobs_share_one_executor_and_do_their_own_work():
    def outer(_):
        inner = set(in_threads(lambda _: threading.current_thread(), range(4), worker_count()))
        assert inner == {threading.current_thread()}
        return inner.pop()

    assert len({thread for _ in range(5) for thread in in_threads(outer, range(8), 2)}) <= 2


def test_an_error_reaches_the_caller_and_leaves_the_executor_usable():
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda i: 1 / (i - 5), range(100), 2))
    assert sum(in_threads(abs, range(10), 2)) == 45


@pytest.mark.parametrize("count", [0, 3, 4, 11])
def test_every_block_has_one_size(count):
    def double(arrays):
        assert len(arrays[0]) == 4
        return 2 * arrays[0]

    def job(data, _):
        return in_whole_blocks(double, [data], 4)

    data = np.arange(2.0 * count).reshape(count, 2)
    found = with_threads(2, over_blocks, job, data, np.ones(count, bool), 6)
    np.testing.assert_array_equal(found, 2 * data)
