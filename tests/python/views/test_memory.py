"""Buffers and memory resources."""

import contextvars
import gc
import mmap
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import shared_memory

import cuda.core
import numpy as np
import pytest
import torch

import dlspan
from dlspan import Buffer, StridedMemoryView
from resources import Tracking
from support import FREE_THREADED, kernels

from_buffer = StridedMemoryView.from_buffer
ONES = np.ones((2, 2), np.float32)


@pytest.mark.parametrize("shape", [(), 0, 5, (2, 0, 3), [2, 3], (1 << 21,)])
def test_empty_is_aligned_and_row_major(shape):
    x = np.empty(shape, np.int16)
    for view in (dlspan.empty(shape, "int16"), dlspan.empty(shape, "int16", device="cpu")):
        assert (view.shape, view.nbytes, view.ptr % 64) == (x.shape, x.nbytes, 0)
        assert (view.c_contiguous, view.readonly) == (True, False)
        view.to("numpy")[...] = 7


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize(
    ("shape", "error"),
    [
        (-1, ValueError),
        ((2**40, 2**40), ValueError),
        ((1,) * 65, ValueError),
        (2**55, MemoryError),
        (1.5, TypeError),
    ],
)
def test_impossible_shape_is_refused(device, shape, error):
    with pytest.raises(error):
        dlspan.empty(shape, "float32", device)


def test_host_buffer_has_cuda_cores_attributes():
    resource = dlspan.HostMemoryResource()
    with resource.allocate(10, stream=None) as buffer:
        assert (buffer.size, buffer.handle % 64, buffer.memory_resource) == (10, 0, resource)
        for each in (buffer, resource):
            assert (each.is_host_accessible, each.is_device_accessible) == (True, False)
            assert each.device_id == -1
        assert np.from_dlpack(buffer).ctypes.data == buffer.handle
        with pytest.raises(TypeError, match="address in this process"):
            pickle.dumps(buffer)
    assert buffer.is_closed
    with pytest.raises(ValueError, match="closed"):
        from_buffer(buffer, 1)


def test_view_over_a_buffer_takes_strides_and_an_offset():
    x = np.arange(12, dtype=np.int16)
    view = from_buffer(x, (2, 2), strides=(-4, 1), dtype="int16", offset=10, is_readonly=True)
    assert (view.to("numpy").tolist(), view.readonly) == ([[5, 6], [1, 2]], True)
    assert from_buffer(b"abcd", 1).readonly


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        (5, None, 0),
        (4, None, 1),
        (0, None, 17),
        (1, None, -4),
        (2, (4,), 0),
        (2, (-1,), 3),
        (3, (2**62,), 0),
        ((2**40, 2**40), (0, 0), 0),
        (-1, None, 0),
        ((2, 2), (1,), 0),
    ],
)
def test_layout_outside_the_buffer_is_refused(shape, strides, offset):
    for buffer in (bytearray(16), dlspan.HostMemoryResource().allocate(16), dlspan.empty(4, "f4")):
        with pytest.raises(ValueError, match="shape"):
            from_buffer(buffer, shape, strides, offset=offset)


@pytest.mark.parametrize(
    ("buffer", "error"),
    [
        (np.ones(4)[::2], ValueError),
        (dlspan.empty(4, "float64")[::2], ValueError),
        (np.empty(2, object), BufferError),
        (np.empty(2, [("a", "f8"), ("b", object)]), BufferError),
        ("text", TypeError),
    ],
)
def test_unsuitable_buffer_is_refused(buffer, error):
    with pytest.raises(error):
        from_buffer(buffer, 1)


def test_structured_array_serves_as_bytes():
    x = np.array([(1.5, 2.5)], [("One", "f4"), ("Other", "f4")])
    assert from_buffer(x, 2).to("numpy").tolist() == [1.5, 2.5]


def test_mapped_and_shared_memory_stay_open_under_a_view():
    shared = shared_memory.SharedMemory(create=True, size=16)
    shared.unlink()
    mapped = mmap.mmap(-1, 16)
    for owner, buffer in ((shared, shared.buf), (mapped, mapped)):
        tensor = from_buffer(buffer, 2, dtype="uint8", offset=4).to("torch").fill_(7)
        assert bytes(buffer[3:7]) == b"\0\7\7\0"
        with pytest.raises(BufferError):
            owner.close()
        assert tensor.tolist() == [7, 7]
        del tensor
        owner.close()


def test_owner_of_a_raw_address_lives_as_long_as_its_views():
    owner = np.float32([1, 2])
    reference = weakref.ref(owner)
    with Buffer.from_handle(owner.ctypes.data, 8, owner=owner) as buffer:
        tensor = from_buffer(buffer, 2).to("torch")
    del owner
    assert (tensor.tolist(), reference() is None) == ([1, 2], False)
    del tensor
    assert reference() is None


@pytest.mark.parametrize(
    "arguments", [{"ptr": 0}, {"size": -1}, {"ptr": -8}, {"ptr": 2**64 - 4}, {"device": "gpu"}]
)
def test_bad_handle_is_refused_and_stays_the_callers(arguments):
    resource = Tracking()
    with pytest.raises(ValueError, match=r"no (buffer|device)"):
        Buffer.from_handle(**{"ptr": 1 << 20, "size": 8, "mr": resource} | arguments)
    assert resource.freed_on == []


def test_offset_into_an_opaque_handle_is_kept_apart():
    buffer = Buffer.from_handle(0x1234, 64, device="vulkan:1")
    view = from_buffer(buffer, 2, offset=8)
    assert (view.ptr, view.byte_offset, view.device) == (0x1234, 8, "vulkan:1")
    assert (buffer.is_host_accessible, buffer.device_id) == (False, 1)


def test_memory_goes_back_once_after_the_last_tensor(framework):
    resource = Tracking()
    buffer = resource.allocate(64)
    view = from_buffer(buffer, (4, 4))
    view.copy_from(np.float32(3))
    tensor = view[0].to(framework.name)
    buffer.close(stream=1)
    buffer.close()
    del view
    assert (resource.freed_on, tensor.tolist()) == ([], [3] * 4)
    del tensor, buffer
    gc.collect(1)
    assert (resource.live, len(resource.freed_on)) == ({}, 1)


def test_memory_goes_back_on_whichever_thread_lets_go():
    resource = Tracking()
    holders = [[dlspan.empty(4, "float32", resource=resource).to("torch")] for _ in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(list.clear, holders))
    assert (resource.live, len(resource.freed_on)) == ({}, 200)
    # With no GIL, CPython hands an object back to the thread that made it, to be freed there.
    assert threading.get_ident() not in resource.freed_on or FREE_THREADED


def test_finaliser_in_a_cycle_still_has_its_memory():
    resource, seen = Tracking(), []

    class Holder:
        def __del__(self):
            seen.append(resource.holds(self.view))

    view = dlspan.empty(1, "float32", resource=resource)
    holder = Holder()
    holder.view, holder.itself = view, holder
    del view, holder
    gc.collect()
    assert (seen, resource.live) == ([True], {})


@pytest.mark.parametrize(
    "make",
    [
        lambda: dlspan.empty((2, 2), "float32"),
        lambda: dlspan.empty((2, 2), "float32", device="cpu"),
        lambda: dlspan.view(ONES).copy(),
        lambda: kernels("probes").twice(dlspan.view(ONES)),
        lambda: kernels("probes").clone(dlspan.view(ONES)),
    ],
    ids=["empty", "empty on a device", "copy", "declared output", "returned tensor"],
)
def test_with_block_chooses_the_resource(make):
    with Tracking() as outer:
        with Tracking() as inner:
            assert inner.holds(make())
        assert outer.holds(make())
        # Where a new thread starts with a copy of its parent's context, it would inherit `outer`.
        assert not outer.holds(contextvars.Context().run(make))
    assert not outer.holds(make())
    assert (outer.sizes, inner.sizes, outer.live, inner.live) == ([16], [16], {}, {})


def test_with_block_leaves_other_memory_alone():
    with Tracking() as resource:
        kernels("probes").twice(ONES)
        kernels("probes").twice(torch.from_numpy(ONES))
        dlspan.empty(1, "float32", resource=Tracking())
    assert resource.sizes == []


def test_resource_may_take_its_memory_from_empty():
    class Zeroing(dlspan.MemoryResource):
        def allocate(self, size, *, stream=None):
            memory = dlspan.empty(size, "uint8")
            memory.copy_from(b"\0")
            return Buffer.from_handle(memory.ptr, size, owner=memory)

    with Zeroing():
        assert dlspan.empty(2, "int32").to("numpy").tolist() == [0, 0]


def test_misaligned_resource_is_asked_for_room_to_align():
    resource = Tracking(skew=1)
    view = dlspan.empty(2, "float64", resource=resource)
    assert (view.ptr % 8, resource.holds(view), len(resource.live)) == (0, True, 1)


def dry(size):
    raise MemoryError("the pool is dry")


@pytest.mark.parametrize(
    "use",
    [
        lambda: dlspan.empty(4, "float32"),
        lambda: kernels("probes").twice(dlspan.view(ONES)),
        lambda: kernels("probes").clone(dlspan.view(ONES)),
    ],
)
@pytest.mark.parametrize(
    ("give", "error", "message"),
    [
        (dry, MemoryError, "the pool is dry"),
        (lambda size: None, TypeError, "returned NoneType"),
        (lambda size: Tracking().allocate(size - 1), ValueError, "15 bytes when asked for 16"),
        (lambda size: dlspan.view(bytes(size)), ValueError, "read-only"),
        (lambda size: Buffer.from_handle(1 << 20, size, device="rocm"), ValueError, "on rocm:0"),
    ],
)
def test_failing_resource_gives_a_clean_error(use, give, error, message):
    class Failing(dlspan.MemoryResource):
        def allocate(self, size, *, stream=None):
            return give(size)

    with Failing(), pytest.raises(error, match=message):
        use()


@pytest.mark.parametrize("resource", [dlspan.HostMemoryResource, "cpu"])
def test_other_object_is_no_resource(resource):
    with pytest.raises(TypeError, match="expected a memory resource"):
        dlspan.empty(1, "float32", resource=resource)


def test_failing_deallocate_is_reported(monkeypatch):
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(report.exc_type))
    resource = Tracking()
    view = dlspan.empty(1, "float32", resource=resource)
    resource.live.clear()
    del view
    assert reports == [KeyError]


def test_resource_written_in_cpp_gets_its_memory_back_once():
    probes = kernels("probes")
    before = np.array(probes.host_counts())
    with probes.host_resource() as resource:
        assert isinstance(resource, dlspan.MemoryResource)
        tensor = probes.twice(dlspan.view(ONES)).to("torch")
        with pytest.raises(MemoryError, match="the budget is 4096 bytes"):
            dlspan.empty(5000, "uint8")
    del resource
    assert (tensor.tolist(), list(probes.host_counts() - before)) == ([[2, 2], [2, 2]], [1, 0])
    del tensor
    assert list(probes.host_counts() - before) == [1, 1]


def test_resource_for_another_device_is_never_taken_for_the_host():
    with kernels("probes").rocm_resource() as resource:
        assert not resource.is_host_accessible
        assert dlspan.empty(1, "float32").device == "rocm:1"
        assert kernels("probes").twice(dlspan.view(ONES)).device == "cpu"
    with pytest.raises(ValueError, match="allocates on rocm:1, not on cpu"):
        dlspan.empty(1, "float32", "cpu", resource)


def test_cuda_cores_resource_and_buffer_serve():
    class Theirs(cuda.core.MemoryResource):
        is_host_accessible, is_device_accessible, device_id = True, False, -1

        def allocate(self, size, *, stream=None):
            return cuda.core.Buffer.from_handle(memory.ctypes.data, size, mr=self)

        def deallocate(self, ptr, size, *, stream=None):
            freed.append(size)

    memory, freed = np.float32([1, 2]), []
    views = [from_buffer(Theirs().allocate(4), 1), dlspan.empty(2, "float32", resource=Theirs())]
    assert ([view.to("numpy").tolist() for view in views], freed) == ([[1], [1, 2]], [])
    views.clear()
    assert sorted(freed) == [4, 8]
