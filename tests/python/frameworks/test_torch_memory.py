"""What PyTorch does to memory behind a tensor, and what holding that memory costs."""

import ctypes
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

import dlspan
from consumers import every_read, every_write
from support import kernels

pytestmark = [pytest.mark.readers, pytest.mark.filterwarnings("ignore:.*torch.jit.script")]

ReadOnly = getattr(torch.utils.dlpack, "ReadOnlyTensorWrapper", None)
has_read_only = pytest.mark.skipif(ReadOnly is None, reason="this PyTorch only exports to write")
native_only = pytest.mark.skipif(not dlspan._core.native_readers, reason="needs private fields")

# Large enough that freeing it unmaps it, so that a dangling pointer crashes.
LARGE = 9_000_000


class Plain(torch.Tensor):
    pass


class Overriding(torch.Tensor):
    def __dlpack__(self, **options):
        return super().__dlpack__(**options)


@every_write
@pytest.mark.parametrize("grad", [True, False])
@pytest.mark.parametrize("reach", [lambda x: x, lambda x: x[1:], lambda x: x.as_subclass(Plain)])
def test_write_to_a_dual_tensor_is_refused(clear, grad, reach):
    clear(reach(torch.ones(2)))
    with forward_ad.dual_level(), torch.set_grad_enabled(grad):
        dual = forward_ad.make_dual(torch.ones(2), torch.ones(2))
        with pytest.raises(ValueError, match="tangent"):
            clear(reach(dual))
        assert dlspan.view(dual).tolist() == [1, 1]
        clear(reach(torch.ones(2)))
        clear(dual.detach())
    clear(reach(dual))


def test_slice_taken_before_its_base_had_a_tangent_is_not_written():
    base = torch.ones(2)
    part, view = base[:1], dlspan.view(dlspan.view(base))
    with forward_ad.dual_level():
        base.copy_(forward_ad.make_dual(torch.ones(2), torch.ones(2)))
        for target in (part, view):
            with pytest.raises(ValueError, match="tangent"):
                kernels("probes").clear(target)


@has_read_only
@every_read
@every_write
def test_read_only_wrapper_is_read_with_no_copy(read, clear):
    x = torch.arange(2.0)._lazy_clone()
    wrapper = ReadOnly(x)
    assert read(wrapper).tolist() == [0, 1]
    with pytest.raises(ValueError, match="read-only"):
        clear(wrapper)
    assert torch._C._is_cow_tensor(x)


@has_read_only
@pytest.mark.parametrize("cls", [torch.Tensor, Plain])
def test_read_of_a_lazy_clone_does_not_copy_it(cls):
    original = torch.arange(2.0)
    address = original.data_ptr()
    clone = original._lazy_clone().as_subclass(cls)
    target = dlspan.empty(2, "float32")
    target.copy_from(clone)
    assert (kernels("probes").address(clone), target.tolist()) == (address, [0, 1])
    assert torch._C._is_cow_tensor(clone)


@has_read_only
def test_read_only_view_outlives_all_the_lazy_clones():
    x = torch.ones(LARGE)
    clone = x._lazy_clone()
    view = dlspan.view(ReadOnly(x))
    x += 1
    del clone
    assert view[-1] == 1


def write_after_lazy_clone(x):
    clone = x._lazy_clone()
    x += 1
    assert (x[0], clone[0]) == (2, 1)


MOVES = {
    "lazy clone": write_after_lazy_clone,
    "out": lambda x: torch.cat([torch.zeros(LARGE), torch.zeros(1)], out=x.resize_(0)),
    "resize": lambda x: x.resize_(LARGE + 1),
    "storage": lambda x: x.untyped_storage().resize_(0),
    "share": torch.Tensor.share_memory_,
}


@native_only
@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize(
    "hold", [lambda v: v, lambda v: v.to("numpy"), np.asarray], ids=["view", "export", "buffer"]
)
def test_memory_outlives_its_storages_move(move, hold):
    x = torch.ones(LARGE)
    held = hold(dlspan.view(x)[-2:])
    move(x)
    assert kernels("probes").clone(held).tolist() == [1, 1]


def loaded(path):
    torch.save([torch.ones(LARGE), torch.ones(2)], path)
    first, second = torch.load(path, mmap=True)
    dlspan.view(second)  # The two have one mapping.
    return first


SOURCES = {
    "numpy": lambda path: torch.from_numpy(np.ones(LARGE, "f")),
    "dlpack": lambda path: torch.from_dlpack(np.ones(LARGE, "f")),
    "buffer": lambda path: torch.frombuffer(np.ones(LARGE, "f"), dtype=torch.float32),
    "dlspan": lambda path: dlspan.view(np.ones(LARGE, "f")).to("torch"),
    "mmap": loaded,
}


@native_only
@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_memory_from_any_source_lasts_as_long_as_its_holder(make, tmp_path):
    x = make(tmp_path / "saved.pt")
    view, sink = dlspan.view(x), kernels("objects").Sink(x[-1:])
    address = view[LARGE // 2 :].ptr
    x.share_memory_()
    sink.fill(2)
    assert view[-2:].tolist() == [1, 2]
    del view
    assert is_mapped(address)
    del sink
    assert not is_mapped(address)


@native_only
def test_memory_under_a_numpy_array_outlives_its_storages_move():
    x = torch.ones(LARGE)
    view = dlspan.view(x.numpy()[-2:])
    x.share_memory_()
    assert view.tolist() == [1, 1]


@native_only
def test_shared_memory_that_was_freed_is_refused():
    x = torch.ones(4).share_memory_()
    view, sink = dlspan.view(dlspan.view(x))[1:], kernels("objects").Sink(x)
    assert x.is_shared()
    x.untyped_storage().resize_(0)
    uses = [kernels("probes").clone, memoryview, np.from_dlpack, dlspan.view, type(view).tolist]
    for use in (*uses, lambda _: sink.fill(1)):
        with pytest.raises(BufferError, match="freed the memory"):
            use(view)
    assert "values" not in repr(view)


@native_only
def test_write_to_a_view_of_a_tensor_that_was_lazily_cloned_since_is_refused():
    x = torch.ones(2)
    view, sink = dlspan.view(x), kernels("objects").Sink(x)
    clone = x._lazy_clone()
    for write in (kernels("probes").clear, lambda _: sink.fill(0)):
        with pytest.raises(ValueError, match="lazily cloned"):
            write(view)
    assert clone.tolist() == [1, 1]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "reach",
    [
        lambda t: dlspan.view(t).to("torch"),
        lambda t: dlspan.view(t.as_subclass(Plain))[1:].view("int32").to("torch"),
        lambda t: dlspan.view(dlspan.view(t)).to(dlspan.StridedMemoryView).to("torch"),
        lambda t: dlspan.view(t.numpy()).to("torch"),
    ],
)
def test_tensor_from_a_view_shares_the_version_counter(reach, mode):
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (w * x).sum()
    with mode():
        alias = reach(x)
        assert (type(alias), x._version) == (torch.Tensor, 0)
        alias.zero_()
    assert x[1] == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Watching(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        raise AssertionError(f"the mode saw {function}")


@pytest.mark.parametrize(
    "mode", [Watching, torch._subclasses.FakeTensorMode, lambda: torch.device("meta")]
)
def test_no_mode_comes_between_a_view_and_its_tensor(mode):
    x = torch.ones(2)
    view = dlspan.view(x)
    with mode():
        alias = view.to("torch")
    alias.zero_()
    assert (type(alias), x.tolist(), x._version) == (torch.Tensor, [0, 0], 1)


def test_pytorchs_own_import_is_refused_what_it_would_misuse():
    view = dlspan.view(np.arange(3.0))
    with pytest.raises(BufferError, match="negative strides"):
        torch.from_dlpack(view[::-1])
    with pytest.raises(BufferError, match="read-only"):
        torch.from_dlpack(view.broadcast_to(3))
    assert np.from_dlpack(view[::-1]).tolist() == [2, 1, 0]


def test_tensor_from_a_view_of_an_inference_tensor_is_one_too():
    with torch.inference_mode():
        x = torch.ones(2)
    alias = dlspan.view(x).to("torch")
    assert (alias.data_ptr(), alias.is_inference()) == (x.data_ptr(), True)


def test_a_copy_counts_alone():
    x = torch.ones(2)
    dlspan.view(x).to("torch", copy=True).zero_()
    assert x._version == 0


@native_only
def test_memory_of_an_overriding_subclass_outlives_a_resize():
    x = torch.ones(LARGE).as_subclass(Overriding)
    view = dlspan.view(x)
    x.untyped_storage().resize_(0)
    assert view[-1] == 1


def is_mapped(address):
    page = ctypes.c_void_p(address & ~0xFFFF)
    return ctypes.CDLL(None).mincore(page, 1, ctypes.create_string_buffer(1)) == 0


@native_only
def test_memory_goes_with_the_last_to_need_it():
    x = torch.empty(4 * LARGE)
    view = dlspan.view(x)[LARGE:]
    address = view.ptr
    x.untyped_storage().resize_(0)
    assert is_mapped(address)
    del view
    assert not is_mapped(address)

    x = torch.empty(4 * LARGE)
    address = dlspan.view(x)[LARGE:].ptr
    x.untyped_storage().resize_(0)
    assert not is_mapped(address)


def test_many_tensors_are_viewed_and_freed_on_several_threads():
    def work():
        views = [dlspan.view(torch.full((2,), i)) for i in range(5000)]
        right.append([view[1].item() for view in views] == list(range(5000)))

    right = []
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 3


@pytest.mark.parametrize(
    "export",
    [
        lambda v: v.to("numpy"),
        lambda v: v.to("torch"),
        lambda v: dlspan.view(v.T)[:].to("numpy"),
        lambda v: dlspan.StridedMemoryView.from_buffer(v, 2).to("numpy"),
        np.from_dlpack,
        np.asarray,
        memoryview,
    ],
)
def test_export_does_not_hold_the_autograd_graph(export):
    leaf = torch.ones(2, requires_grad=True)
    loss, alive = leaf * 2, weakref.ref(leaf)
    exported = export(dlspan.view(loss))
    del leaf, loss
    assert (alive(), exported.tolist()) == (None, [2, 2])


@pytest.mark.parametrize("cls", [torch.Tensor, Overriding])
@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint1"])
def test_sub_byte_integer_keeps_its_dtype(cls, name):
    x = torch.tensor([0, 1], dtype=torch.uint8).view(getattr(torch, name)).as_subclass(cls)
    for _ in ("first sight", "known kind"):
        assert (dlspan.view(x).dtype, dlspan.view(x).tolist()) == (name, [0, 1])
        assert kernels("probes").clone(x, like="dlspan").dtype == name
