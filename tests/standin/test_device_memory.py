"""Device resources, ours and others', and copies to and from their memory."""

import sys

import cuda.core
import numpy as np
import pytest
from producers import CONFIG, COUNT, SHAPE, Interface, Table, double, driver, holds, unordered

import dlspan


class CoreLikeBuffer:
    """The attributes of a cuda.core Buffer, which cannot be allocated on the stand-in."""

    def __init__(self, resource, size):
        self.handle, self.size = driver.allocate(size, kind=resource.kind), size
        self.__dict__.update(vars(resource))


class CoreLikeResource:
    is_device_accessible = CoreLikeBuffer.is_device_accessible = True

    def __init__(self, kind):
        self.kind, self.device_id = kind, -1 if kind == "pinned" else 0
        self.is_host_accessible, self.is_managed = kind != "device", kind == "managed"

    def allocate(self, size, *, stream):
        self.stream = stream
        return CoreLikeBuffer(self, size)


def test_the_imitations_have_the_attributes_of_the_real_classes():
    shared = {"device_id", "is_host_accessible", "is_device_accessible", "is_managed"}
    assert shared | {"handle", "size"} <= set(dir(cuda.core.Buffer))
    assert shared | {"allocate"} <= set(dir(cuda.core.ManagedMemoryResource))


@pytest.mark.parametrize(
    ("kind", "device"), [("device", "cuda:0"), ("managed", "cuda_managed:0"), ("pinned", (3, 0))]
)
def test_a_cuda_core_resource_gives_memory_for_views_and_launches(kind, device):
    resource, stream = CoreLikeResource(kind), driver.stream()
    view = dlspan.empty(SHAPE, "float32", resource=resource, stream=stream)
    assert view.device == dlspan._types.device_pair(device)
    assert resource.stream == stream
    dlspan.launch(stream, CONFIG, driver.kernel("fill"), view.exporting_obj, COUNT, 4.0)
    double(stream, view, view)
    driver.synchronize(stream)
    assert holds(view, 8)


def test_a_kernel_runs_on_a_custom_resources_memory_and_a_framework_takes_it():
    class Counting(dlspan.DeviceMemoryResource):
        live = 0

        def allocate(self, size, *, stream=None):
            self.live += size
            return super().allocate(size, stream=stream)

        def deallocate(self, ptr, size, *, stream=None):
            self.live -= size
            super().deallocate(ptr, size, stream=stream)

    resource, stream, framework = Counting(), driver.stream(), Table()
    buffer = resource.allocate(8 * COUNT, stream=stream)
    x, y = (dlspan.StridedMemoryView.from_buffer(buffer, SHAPE, offset=at) for at in (0, 4 * COUNT))
    x.copy_from(np.full(SHAPE, 3, "float32"))
    double(stream, x, y)
    tensor = y.to(framework.array_type)
    del buffer, x, y
    driver.synchronize(framework.stream)
    assert holds(tensor, 6)
    assert resource.live == 8 * COUNT
    del tensor
    assert resource.live == 0


def test_memory_is_freed_after_the_work_of_every_stream_that_used_it():
    home, work, y = driver.stream(), driver.stream(), unordered()
    double(work, y, y)
    live = driver.live_allocations()
    x = dlspan.empty(SHAPE, "float32", "cuda", stream=home)
    driver.fill(home, x.ptr, COUNT, 3)
    double(work, x, y)
    del x
    assert driver.live_allocations() == live
    driver.synchronize(home)
    assert holds(y, 6)


def test_our_own_device_memory_is_allocated_and_freed_without_python_code():
    def frames_of_one_allocation():
        frames = []
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
        try:
            device = dlspan.empty(3, "int8", "cuda:1").device_id
        finally:
            sys.setprofile(None)
        assert device == 1
        return frames

    frames_of_one_allocation()  # The first makes the device's resource.
    assert frames_of_one_allocation() == []


def test_a_resource_is_for_one_device():
    assert dlspan.empty(3, "int8", resource=dlspan.DeviceMemoryResource(1)).device_id == 1
    with pytest.raises(ValueError, match="no device cuda:2"):
        dlspan.DeviceMemoryResource(2)
    with pytest.raises(ValueError, match="stream of cuda:1"):
        dlspan.empty(3, "int8", "cuda:0", stream=driver.stream(device=1))


SELECTIONS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.transpose(2, 0, 1),
    "gaps": lambda a: a[::2, 1:, ::3],
    "reversed": lambda a: a[::-1, :, ::-2],
    "one": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_any_layout_is_copied_to_the_device_within_it_and_back(select):
    values = np.arange(4 * 5 * 6, dtype="int16").reshape(4, 5, 6)
    device = dlspan.empty(values.shape, "int16", "cuda", stream=driver.stream())
    device.copy_from(np.array(-1, "int16"))
    select(device).copy_from(select(values))
    expected = np.full_like(values, -1)
    select(expected)[...] = select(values)
    np.testing.assert_array_equal(np.from_dlpack(device, device="cpu"), expected)
    np.testing.assert_array_equal(
        np.from_dlpack(select(device).copy(), device="cpu"), select(values)
    )


def test_dlpack_copies_host_memory_to_a_device_unless_told_not_to():
    host = dlspan.view(np.full(SHAPE, 5, "float32"))
    view = dlspan.view(host.__dlpack__(dl_device=(2, 1), max_version=(1, 0)), stream=-1)
    assert view.device_id == 1
    assert holds(view, 5)
    with pytest.raises(BufferError, match="copy=False"):
        host.__dlpack__(dl_device=(2, 0), copy=False)


@pytest.mark.parametrize(("kind", "device"), [("device", (2, 1)), ("managed", (13, 1))])
def test_the_driver_names_the_device_of_an_array_interface(kind, device):
    assert dlspan.view(Interface().wrap(unordered(device=1, kind=kind))).device == device


@pytest.mark.parametrize(
    ("change", "message"), [({"stream": 0}, "stream 0"), ({"data": (4096, False)}, "does not know")]
)
def test_a_bad_array_interface_is_refused(change, message):
    with pytest.raises(BufferError, match=message):
        dlspan.view(Interface.Array(unordered().__cuda_array_interface__ | change))
