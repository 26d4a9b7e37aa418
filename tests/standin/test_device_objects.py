"""An object's device memory is used and let go in stream order, on any call's stream."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_standin import LEGACY
from producers import (
    SHAPE,
    Cupy,
    Torch,
    driver,
    holds,
    no_events_and_no_blocking,
    on_stream,
    unordered,
)

import dlspan

fenced = pytest.mark.parametrize("fenced", [True, False], ids=["fenced", "fence_dropped"])


@fenced
@pytest.mark.parametrize("make", ["Store", "keeping"])
def test_method_on_another_stream_waits_for_the_constructor(lib, producer, make, fenced):
    x, y, other = producer.array(), unordered(), driver.stream()
    value = 1000 * fenced + len(make)
    producer.fill(x, value)
    store = lib[make](x)
    driver.drop_waits_from(0 if fenced else 1)
    with dlspan.use_stream(other):
        store.read(2, 3, y=y)
    driver.synchronize(other)
    assert holds(y, value) == fenced


@fenced
def test_producer_waits_for_a_method_before_it_reuses_kept_memory(lib, producer, fenced):
    x, y = producer.array(3), unordered()
    store = lib.keeping(x)
    driver.drop_waits_from(0 if fenced else 1)
    with dlspan.use_stream(driver.stream()):
        store.read(2, 3, y=y)
    del store
    producer.fill(x, 100)
    driver.synchronize(producer.stream)
    driver.finish()
    assert holds(y, 3) == fenced


def test_memory_kept_on_another_stream_is_given_back_in_order(lib, producer):
    x, y, own = producer.array(3), unordered(), driver.stream()
    with dlspan.use_stream(own):
        store = lib.keeping(x)
        store.read(2, 3, y=y)
    del store
    producer.fill(x, 100)
    driver.synchronize(producer.stream)
    driver.finish()
    assert holds(y, 3)


@pytest.mark.parametrize("kind", [Cupy, Torch])
@pytest.mark.parametrize("made_aside", [False, True])
def test_pool_does_not_reuse_a_workspace_under_queued_work(lib, kind, made_aside):
    with kind() as producer:
        x, y = producer.array(3), unordered()
        with dlspan.use_stream(driver.stream() if made_aside else producer.stream):
            store = lib.Store(x)
        with dlspan.use_stream(driver.stream()):
            store.read(2, 3, y=y)
        address = store.address()
        del store
        successor = lib.Store(producer.array(100))
        assert successor.address() == address
        driver.synchronize(producer.stream)
        driver.finish()
        assert holds(y, 3)


def test_memory_that_no_stream_frees_is_held_until_the_work_ends(lib):
    class Array:
        __cuda_array_interface__ = unordered(3).__cuda_array_interface__ | {
            "stream": driver.stream()
        }

    x, y = Array(), unordered()
    store, watcher = lib.keeping(x), weakref.ref(x)
    with dlspan.use_stream(driver.stream()):
        store.read(2, 3, y=y)
    del x, store
    assert watcher() is not None
    driver.finish()
    lib.where(y)
    assert watcher() is None
    assert holds(y, 3)


@pytest.mark.parametrize("kind", [Cupy, Torch])
def test_calls_on_the_objects_own_stream_need_no_event(lib, kind):
    with kind() as producer:
        x = producer.array(3)
        with no_events_and_no_blocking():
            y = lib.Store(x).read(*SHAPE)
        driver.synchronize(producer.stream)
        assert type(y) is producer.array_type
        assert holds(y, 3)


def test_method_with_no_tensor_has_the_objects_device_and_a_stream(lib):
    own, chosen = driver.stream(1), driver.stream(1)
    store = lib.Store(on_stream(own, device=1))
    assert store.where() == (own, 1, 1)
    with dlspan.use_stream(chosen):
        assert store.where() == (chosen, 1, 1)
    with Torch() as first:
        store = lib.Store(first.array())
    with Torch() as second:
        assert store.where() == (second.stream, 0, 0)


def test_tensor_on_another_device_is_refused(lib):
    store = lib.Store(unordered())
    with pytest.raises(
        ValueError, match="self has its memory on cuda:0, but the call is on cuda:1"
    ):
        store.read(2, 3, y=unordered(device=1))


@pytest.mark.parametrize("kind", [Cupy, Torch])
def test_constructor_with_only_host_tensors_allocates_on_the_device(lib, kind):
    with kind() as producer:
        store = lib.Store.filled(np.array(7, "f"), like=producer.array_type)
        assert store.where() == (producer.stream, 0, 0)
        y = store.read(*SHAPE)
        driver.synchronize(producer.stream)
        assert type(y) is producer.array_type
        assert holds(y, 7)
    assert lib.Store.filled(np.array(7, "f"), like=unordered(device=1)).where()[1:] == (1, 1)


@fenced
def test_memory_that_a_method_takes_is_ordered_too(lib, fenced):
    x, y, second, third = unordered(), unordered(), driver.stream(), driver.stream()
    store = lib.keeping(on_stream(driver.stream()))
    with dlspan.use_stream(second):
        store.replace(x)
    driver.fill(second, x.ptr, x.size, 5)
    driver.drop_waits_from(0 if fenced else 1)
    with dlspan.use_stream(third):
        store.read(2, 3, y=y)
    driver.synchronize(third)
    assert holds(y, 5) == fenced


def test_object_that_takes_anothers_memory_takes_its_streams(lib):
    own, x, y = driver.stream(), unordered(), unordered()
    driver.fill(own, x.ptr, x.size, 5)
    store = lib.Store.empty()
    store.swap(lib.keeping(dlspan.view(x, stream=own)))
    with dlspan.use_stream(other := driver.stream()):
        store.read(2, 3, y=y)
    driver.synchronize(other)
    assert holds(y, 5)
    with pytest.raises(ValueError, match="other has its memory on cuda:1"):
        store.swap(lib.keeping(unordered(device=1)))


def test_kept_memory_that_a_method_drops_is_given_back_after_its_work(lib, producer):
    x, y = producer.array(3), unordered()
    with dlspan.use_stream(driver.stream()):
        store = lib.keeping(x)
    with dlspan.use_stream(driver.stream()):
        store.drain(2, 3, y=y)
    producer.fill(x, 100)
    driver.synchronize(producer.stream)
    driver.finish()
    assert holds(y, 3)


def test_memory_that_an_object_returns_is_pytorchs_own(lib):
    with Torch() as producer:
        store = lib.Store(producer.array(3))
        address, y = store.address(), store.release()
        assert y.data_ptr() == address
        assert y.untyped_storage().resizable()


def test_state_on_a_device_counts_the_objects_writes(lib):
    with Torch() as producer:
        store = lib.SharedStore(producer.array(3))
        state = store.state
        before = state._version
        store.assign(producer.array(4))
        driver.synchronize(producer.stream)
        assert (state._version, holds(state, 4)) == (before + 1, True)


def test_adopted_device_memory_is_on_the_calls_device(lib):
    x = unordered(4, device=1)
    adopted = lib.adopt_kept(x)
    assert (adopted.ptr, adopted.device, adopted.shape) == (x.ptr, x.device, (6,))


@pytest.mark.parametrize("framework", [Torch, Cupy])
def test_read_only_result_is_a_copy_in_stream_order(lib, framework):
    with framework() as producer:
        x = producer.array(3)
        y = lib.kept_const(x)
        producer.fill(x, 100)
        driver.synchronize(producer.stream)
        assert (type(y), holds(y, 3), holds(x, 100)) == (type(x), True, True)


def test_an_object_has_its_threads_stream_until_another_thread_gives_it_memory(lib):
    with ThreadPoolExecutor(1) as pool:
        store = lib.Store(on_stream(2))
        assert store.where()[0] == 2
        assert pool.submit(store.where).result()[0] == LEGACY
        assert store.where()[0] == 2
        pool.submit(lambda: store.replace(on_stream(2))).result()
        assert store.where()[0] == LEGACY
