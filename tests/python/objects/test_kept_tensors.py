"""What an object keeps is checked for overlap, counted as written, and seen by the collector."""

import array
import ctypes
import gc
import mmap
import weakref
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.autograd import forward_ad

import dlspan

pytestmark = [pytest.mark.readers, pytest.mark.filterwarnings("ignore:.*torch.jit.script")]

REACHES = {
    "tensor": lambda t: t,
    "slice": lambda t: t[:],
    "view": dlspan.view,
    "proxy": lambda t: SimpleNamespace(__dlpack__=t.__dlpack__),
    "view of a proxy": lambda t: dlspan.view(SimpleNamespace(__dlpack__=t.__dlpack__)),
    "numpy": lambda t: t.numpy()[:],
}
every_reach = pytest.mark.parametrize("reach", REACHES.values(), ids=REACHES)


def shelf_of(lib, item):
    shelf = lib.Shelf()
    shelf.put(item)
    return shelf


def test_output_may_not_overlap_what_is_kept(lib, mutable_framework):
    both = mutable_framework.array(np.arange(8.0))
    table, backwards = lib.Table(both[:4]), np.array([3, 2, 1, 0])
    for out in (both[:4], both[3:7]):
        with pytest.raises(ValueError, match="out is written, but overlaps the values that self"):
            table.take(backwards, out=out)
    table.take(backwards, out=both[4:])
    assert both.tolist() == [0, 1, 2, 3, 3, 2, 1, 0]
    assert table.dot(both[:4]) == 14


def test_input_may_not_overlap_what_is_kept_writable(lib):
    x, other = np.ones(4, "f"), np.ones(4, "f")
    shelf = shelf_of(lib, x)
    for xs in ([x], [other] * 30 + [x]):
        with pytest.raises(ValueError, match=rf"pass a copy of xs\[{len(xs) - 1}\]"):
            shelf.add(xs)
    shelf.add([other])
    assert x[0] == 2


def test_two_objects_may_not_keep_the_same_writable_memory_in_one_call(lib):
    x = np.ones(4, "f")
    with pytest.raises(ValueError, match="give each object memory of its own"):
        shelf_of(lib, x).share_with(shelf_of(lib, x[1:]))


def test_record_follows_the_tensor(lib):
    x, y = np.ones(2, "f"), np.ones(2, "f")
    first, second = shelf_of(lib, x), lib.Shelf()
    first.share_with(second)
    first.share_with(second)
    third = second.share()
    del first, second
    with pytest.raises(ValueError, match="overlaps"):
        third.add([x])
    third.put(y)
    third.add([x])
    taken = third.take()
    third.put(taken)


@every_reach
@pytest.mark.parametrize("const", [False, True])
def test_write_to_a_kept_tensor_counts_in_its_version(lib, reach, const):
    w, t = torch.ones(2, requires_grad=True), torch.ones(2)
    holder = shelf_of(lib, reach(t)) if const else lib.Sink(reach(t))
    loss = (w * t).sum()
    holder.add([torch.ones(2)]) if const else holder.fill(5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_recorded_tensor_is_not_written_into_a_kept_one(lib):
    t, x = torch.ones(2), torch.ones(2, requires_grad=True)
    shelf = shelf_of(lib, t)
    with pytest.raises(ValueError, match=r"requires grad.* keeps; pass x\.detach\(\)"):
        shelf.add([x])
    assert t.tolist() == [1, 1]
    with torch.no_grad():
        shelf.add([x])
    assert t.tolist() == [2, 1]


def test_tensor_that_is_kept_to_be_read_keeps_its_version(lib):
    t = torch.ones(2).double()
    lib.Table(t).take(np.array([0]))
    assert t._version == 0


@pytest.mark.parametrize("like", ["torch", "dlspan"])
def test_kept_tensor_that_is_returned_shares_its_version(lib, like):
    t = torch.ones(2)
    taken = shelf_of(lib, t).take(like=like)
    before = t._version
    taken[0] = 3
    assert (t.tolist(), t._version) == ([3, 1], before + 1)


def test_kept_tensor_holds_no_history(lib):
    leaf = torch.ones(2, requires_grad=True)
    doubled, alive = leaf * 2, weakref.ref(leaf)
    with torch.no_grad():
        sink = lib.Sink(doubled)
    del leaf, doubled
    assert alive() is None
    sink.fill(1)


@pytest.mark.filterwarnings("ignore:.*grad")
@pytest.mark.parametrize("reach", ["tensor", "slice", "proxy"])
def test_tensor_that_autograd_records_is_not_kept(lib, reach):
    w = torch.ones(2, dtype=torch.float64, requires_grad=True)
    with pytest.raises(ValueError, match=r"Table\(\): values: autograd .* x\.detach\(\)"):
        lib.Table(REACHES[reach](w))
    with pytest.raises(ValueError, match="autograd"):
        lib.Table.of_any(w.float())
    with forward_ad.dual_level(), pytest.raises(ValueError, match="autograd"):
        lib.Table(REACHES[reach](forward_ad.make_dual(w.detach(), w.detach())))
    assert lib.Table(w.detach()).at(0) == 1
    with torch.no_grad():
        assert lib.Table(w).at(0) == 1


class Subarray(np.ndarray):
    pass


class Numbers(array.array):
    pass


class Floats(ctypes.Array):
    _type_, _length_ = ctypes.c_float, 2


class Describing:
    """Its memory is unmapped as soon as the collector clears its attributes."""

    def __init__(self):
        self.values = np.full(9_000_000, 7, "f")
        self.__array_interface__ = self.values.__array_interface__


class Exporting:
    def __init__(self):
        self.values = np.full(2, 7, "f")

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class Subview(dlspan.StridedMemoryView):
    pass


OWNERS = {
    "ndarray": lambda: np.full(2, 7, "f").view(Subarray),
    "buffer": lambda: Numbers("f", [7, 7]),
    "ctypes": lambda: Floats(7, 7),
    "interface": Describing,
    "dlpack": Exporting,
    "view": lambda: Subview(np.full(2, 7, "f")),
    "torch": lambda: torch.full((2,), 7.0),
}


@pytest.fixture
def young_heap():
    """A collection then skips the frameworks' millions of objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("young_heap")
@pytest.mark.parametrize("make", OWNERS.values(), ids=OWNERS)
@pytest.mark.parametrize("shared", [False, True])
def test_cycle_through_a_kept_array_is_collected(lib, make, shared):
    before, owner = lib.alive(), make()
    owner.shelf = shelf_of(lib, owner)
    owner.copy = outside = owner.shelf.share() if shared else owner.shelf
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    outside.add([np.ones(1, "f")])
    del outside
    gc.collect()
    assert (alive(), lib.alive(), lib.Shelf.last_seen()) == (None, before, 7)


@pytest.mark.usefixtures("young_heap")
def test_finalizers_of_a_cycle_may_use_the_object(lib):
    class Closing(lib.Table):
        def __del__(self):
            seen.append(self.at(0))

    class Late:
        def __del__(self):
            seen.append(self.table.at(1))

    seen, before, values = [], lib.alive(), np.arange(2.0).view(Subarray)
    values.table, values.late = Closing(values), Late()
    values.late.table = values.table
    del values
    gc.collect()
    assert (sorted(seen), lib.alive()) == ([0, 1], before)


def test_kept_array_cannot_be_resized(lib):
    values = np.arange(4.0)
    table = lib.Table(values[1:])
    with pytest.raises(ValueError, match="cannot resize"):
        values.resize(100_000, refcheck=False)
    del table
    values.resize(100_000, refcheck=False)


WRAPPERS = {
    "array": lambda a: a,
    "pandas": lambda a: pd.Series(a, copy=False),
    "proxy": lambda a: SimpleNamespace(__dlpack__=a.__dlpack__),
    "as_strided": np.lib.stride_tricks.as_strided,
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@every_wrapper
@pytest.mark.skipif(not dlspan._core.native_readers, reason="needs private fields")
def test_torch_memory_under_a_kept_array_outlasts_a_move(lib, wrap):
    source = np.ones(4)
    tensor, alive = torch.from_numpy(source), weakref.ref(source)
    table = lib.Table(wrap(tensor.numpy()))
    del source
    tensor.share_memory_()
    assert alive() is not None
    assert table.dot(np.ones(4)) == 4
    del table
    assert alive() is None


@every_wrapper
def test_mapping_under_a_kept_array_cannot_be_closed(lib, wrap):
    mapping = mmap.mmap(-1, 4096)
    values = np.ndarray(4, buffer=mapping)
    for hold in (lib.Table, dlspan.view):
        held = hold(wrap(values[1:]))
        with pytest.raises(BufferError):
            mapping.close()
        del held
    mapping.close()


def aligned(size):
    array = dlspan.empty(size, "float32").to("numpy")
    array[:] = 1
    return array


def test_a_getters_tensor_has_the_version_of_what_is_kept(lib):
    x = torch.ones(3)
    shelf = shelf_of(lib, x)
    loss = shelf.lend(like="torch") @ torch.ones(3, requires_grad=True)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_getters_copy_has_a_version_of_its_own(lib):
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    loss = shelf_of(lib, x).show(like="torch") @ weight
    x.zero_()
    loss.backward()
    assert weight.grad.tolist() == [1, 1, 1]


def test_jax_array_does_not_change_with_a_shared_owner(lib):
    x = aligned(16)
    shelf = shelf_of(lib, x)
    results = [shelf.lend(like="jax"), lib.same(x, like="jax"), shelf.take(like="jax")]
    x[:] = 2
    assert [each.tolist() for each in results] == [[1] * 16] * 3


def test_jax_output_does_not_change_with_the_object_that_keeps_it(lib):
    y, sink = lib.sink_and_output(16, like="jax")
    before = np.array(y).tobytes()
    sink.fill(12345)
    assert np.array(y).tobytes() == before
