"""Capture and replay."""

import numpy as np
import pytest
from producers import (
    SHAPE,
    driver,
    holds,
    on_stream,
    peek,
    unordered,
)

import dlspan
from consumers import by_call, by_launch, by_view_on_the_stream


@pytest.mark.parametrize("consume", [by_call, by_launch])
def test_work_on_a_capturing_stream_is_not_fenced_with_other_streams(lib, producer, consume):
    work, x, y = driver.stream(), producer.array(3), unordered()
    waits = driver.calls("cuStreamWaitEvent")
    graph = driver.capture(work, lambda: consume(lib, work, x, y))
    driver.finish()
    assert holds(y, 0)
    assert driver.calls("cuStreamWaitEvent") == waits
    for value in (3, 5):
        peek(x)[:] = value
        driver.replay(graph, work)
        driver.synchronize(work)
        assert holds(y, 2 * value)


@pytest.mark.parametrize("consume", [by_call, by_launch, by_view_on_the_stream])
def test_another_stream_joins_the_capture_of_a_tensors_stream(lib, producer, consume):
    work, x, y = driver.stream(), producer.array(), unordered()

    def record():
        producer.fill(x, 3)
        consume(lib, work, x, y)
        producer.fill(x, 100)

    graph = driver.capture(producer.stream, record)
    driver.finish()
    assert holds(y, 0)
    driver.replay(graph, producer.stream)
    driver.synchronize(producer.stream)
    assert holds(y, 6)


def test_a_graph_keeps_the_scratch_of_its_calls(lib):
    work, x, results = driver.stream(), unordered(1), []
    with dlspan.use_stream(work):
        graph = driver.capture(work, lambda: results.append(lib.quadruple(x)))
    for value in (1, 2):
        peek(x)[:] = value
        driver.replay(graph, work)
        driver.synchronize(work)
        assert holds(results[0], 4 * value)
    lib.where(x)
    live = driver.live_allocations()
    driver.destroy_graph(graph)
    lib.where(x)
    assert driver.live_allocations() == live - 1


def test_a_copy_to_the_host_is_refused_during_capture():
    x = on_stream(driver.stream())
    with pytest.raises(RuntimeError, match="captur"):
        driver.capture(x.stream, lambda: x.copy_to(np.zeros(SHAPE, "float32")))
