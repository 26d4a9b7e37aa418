"""A lack of host memory in a call on a device lets nothing go while queued work needs it."""

import itertools
from functools import partial

import pytest
from producers import Streamless, driver, holds, peek, unordered

import dlspan
from allocation_hooks import allocations


@pytest.mark.parametrize("through_view", [False, True], ids=["call", "view"])
def test_streamless_producer_outlives_the_work(lib, through_view):
    def double(x, y):
        lib.twice(dlspan.view(x) if through_view else x, y=y)

    for index in itertools.count(-1):
        x, y = Streamless().array(3), unordered()
        with dlspan.use_stream(driver.stream()):
            count, error, _ = allocations.run(partial(double, x, y), index, False)
        del x  # This overwrites its memory, unless dlspan holds it.
        driver.finish()
        assert holds(y, 6) or (error is MemoryError and holds(y, 0)), (index, peek(y))
        if count <= index:
            break
    assert index > 2
