"""Torch tensors. Each test runs with the native reader and again with the public protocol."""

import gc
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

import dlspan
from consumers import assert_same, every_read, every_write
from support import FREE_THREADED, kernels, run_python

pytestmark = pytest.mark.readers


@pytest.fixture(autouse=True)
def _ordinary_tensors_were_seen():
    """The native reader takes only the kinds of tensor that it has seen pass the public checks."""
    for dtype in (torch.float32, torch.complex64, torch.uint8):
        dlspan.view(torch.ones(2, dtype=dtype))


class Plain(torch.Tensor):
    pass


class Intercepting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs)


class Overriding(torch.Tensor):
    def __dlpack__(self, **options):
        return super().__dlpack__(**options)


every_class = pytest.mark.parametrize("cls", [torch.Tensor, Plain, Intercepting, Overriding])


def as_class(tensor, cls):
    tensor.__class__ = cls
    return tensor


def test_native_reader_follows_the_setting():
    class Recording(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **kwargs or {})

    calls = []
    tensors = [torch.ones(2, 3), as_class(torch.ones(2), Plain)]
    with torch.inference_mode():
        tensors.append(torch.ones(2))
    views = [dlspan.view(tensor) for tensor in tensors]
    with Recording():
        for tensor, view in zip(tensors, views, strict=True):
            assert kernels("probes").address(tensor) == view.ptr
            if not FREE_THREADED:  # There, a view asks PyTorch for the storage that it holds.
                assert dlspan.view(tensor).ptr == view.ptr
            kernels("probes").clear(tensor)
    assert (not calls) == dlspan._core.native_readers


@every_read
@every_class
@pytest.mark.parametrize(
    "lay_out",
    [
        lambda x: x,
        lambda x: x.view(4, 16)[1:, 3::5].T,
        lambda x: x[5],
        lambda x: x[7:7],
        lambda x: x[:2].expand(3, 2),
        lambda x: x.view(2, 2, 2, 2, 4).permute(4, 2, 0, 1, 3),
        lambda x: x.view(2, 2, 2, 2, 2, 2).transpose(0, 5),
    ],
)
def test_layout_is_read(read, cls, lay_out):
    x = lay_out(torch.arange(64.0))
    expected = x.numpy()
    assert_same(read(as_class(x, cls)), expected)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(
    "name",
    [
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"),
    ],
)
def test_every_dtype_survives_a_round_trip(name):
    x = torch.empty(5, dtype=getattr(torch, name))[1:]
    if torch.__version__ < "2.9" and name.startswith(("float8", "float4")):
        with pytest.raises(BufferError, match="cannot export"):
            dlspan.view(x)
        return
    for _ in ("first sight", "known kind"):
        view = dlspan.view(x)
        assert (view.dtype, view.ptr, view.nbytes) == (name, x.data_ptr(), x.nbytes)
        assert view.dtype == x.dtype == view.to("torch").dtype == kernels("probes").clone(x).dtype


def test_sub_byte_integer_takes_a_byte():
    x = torch.arange(4, dtype=torch.uint8).view(torch.uint4)
    assert dlspan.view(x).view("uint8").to("numpy").tolist() == [0, 1, 2, 3]


@every_read
@every_class
def test_conjugated_tensor_is_refused(read, cls):
    x = torch.tensor([1 + 2j]).conj()
    assert read(x.resolve_conj()).tolist() == [1 - 2j]
    with pytest.raises(BufferError, match=r"resolve_conj\(\)"):
        read(as_class(x, cls))


@every_read
@every_class
def test_negated_tensor_is_refused(read, cls):
    x = torch.tensor([1 + 2j]).conj().imag
    assert read(x.resolve_neg()).tolist() == [-2]
    with pytest.raises(BufferError, match=r"resolve_neg\(\)"):
        read(as_class(x, cls))


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.empty(1 << 16)[1 << 15 :]


UNUSUAL = {
    "to_dense": lambda: torch.eye(2).to_sparse(),
    "sparse_csr": lambda: torch.eye(2).to_sparse_csr(),
    "meta": lambda: torch.empty(2, device="meta"),
    "meta tensor": lambda: torch.empty(0, device="meta"),
    "dequantize": lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
    "FakeTensor": fake,
    "no memory": lambda: torch._efficientzerotensor(1 << 16)[1 << 15 :],
    "memory": lambda: torch._to_functional_tensor(torch.ones(1 << 16)[1 << 15 :]),
    "MaskedTensor": lambda: torch.masked.masked_tensor(torch.ones(1), torch.tensor([False])),
}


@every_read
@pytest.mark.parametrize("message", UNUSUAL)
def test_tensor_that_is_not_plain_memory_is_refused_briefly(read, message):
    with warnings.catch_warnings(action="ignore"):
        x = UNUSUAL[message]()
    with pytest.raises(BufferError, match=message) as caught:
        read(x)
    assert len(str(caught.value)) < 200


@every_read
@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad, torch.func.functionalize])
def test_tensor_under_a_transform_is_refused(read, transform):
    with pytest.raises(BufferError, match="no memory"):
        transform(read)(torch.ones(2, 2))


@every_read
def test_real_tensor_is_read_inside_a_mode_or_a_transform(read):
    real = torch.arange(4096.0)[-1:].view(1, 1, 1, 1, 1, 1)  # Too many axes to read natively.
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        assert read(real).item() == 4095
    assert torch.func.grad(lambda x: x * read(real).item())(torch.ones(())) == 4095


@every_read
@every_class
@pytest.mark.parametrize("offset", [0, 3, 1 << 15])
def test_tensor_whose_storage_was_freed_is_refused(read, cls, offset):
    x = as_class(torch.ones(1 << 16)[offset:], cls)
    x.untyped_storage().resize_(0)
    # An override's own refusal passes through, and PyTorch 2.8's __dlpack__ has one.
    error = (BufferError, RuntimeError) if cls is Overriding else BufferError
    with pytest.raises(error, match=r"no memory|storage of size 0"):
        read(x)


@every_write
def test_write_to_a_lazy_clone_leaves_the_original(clear):
    original = torch.ones(2)
    clone = original._lazy_clone()
    clear(clone)
    assert (original.tolist(), clone.tolist()) == ([1, 1], [0, 0])


@every_write
def test_inference_tensor_is_written(clear):
    with torch.inference_mode():
        for _ in ("first sight", "known kind"):
            x = torch.ones(2)
            clear(x)
            assert x.tolist() == [0, 0]


def requiring_grad():
    leaf = torch.ones(2, requires_grad=True)
    return [torch.nn.Parameter(torch.ones(2)), leaf * 1, leaf.as_subclass(Plain), leaf[:], leaf]


@every_read
def test_tensor_that_requires_grad_is_read(read):
    for x in requiring_grad():
        assert read(x).tolist() == [1, 1]
        assert not dlspan.StridedMemoryView.from_dlpack(x).to("torch").requires_grad


@pytest.mark.parametrize("index", range(5))
def test_tensor_that_requires_grad_is_written_only_under_no_grad(index):
    x = requiring_grad()[index]
    for clear in (kernels("probes").clear, dlspan.view(np.float32(0)).copy_to):
        with pytest.raises(ValueError, match="no_grad"):
            clear(x)
    assert x.tolist() == [1, 1]
    with torch.no_grad():
        kernels("probes").clear(x)
    assert x.tolist() == [0, 0]


def test_view_taken_before_its_base_required_grad_is_not_written():
    base = torch.ones(2)
    part = base[:1]
    base.requires_grad_()
    with pytest.raises(ValueError, match="no_grad"):
        kernels("probes").clear(part)


@every_write
@every_class
@pytest.mark.parametrize(
    "reach",
    [
        lambda x: x,
        lambda x: x[1:],
        lambda x: dlspan.view(dlspan.view(x).T)[::-1],
        lambda x: dlspan.StridedMemoryView.from_buffer(dlspan.view(x), 2),
    ],
)
def test_write_to_a_saved_tensor_fails_the_backward_pass(clear, cls, reach):
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    clear(reach(as_class(saved, cls)))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_read
def test_read_leaves_the_version_alone(read):
    x = torch.ones(2)
    read(x)
    assert x._version == 0


@every_class
@pytest.mark.parametrize("seen_before", [False, True])
@pytest.mark.parametrize("rebind", [torch.Tensor.set_, lambda x: setattr(x, "data", torch.ones(1))])
def test_view_holds_the_storage_and_then_lets_go(cls, seen_before, rebind):
    x = as_class(torch.arange(4.0), cls)
    if seen_before:
        dlspan.view(x)
    view = dlspan.view(x)[1:]
    storage = StorageWeakRef(x.untyped_storage())
    rebind(x)
    assert not storage.expired()
    assert view.to("numpy").tolist() == [1, 2, 3]
    del view
    assert storage.expired()


def test_view_keeps_its_layout_when_the_tensor_changes():
    x = torch.ones(2, 3)
    view = dlspan.view(x)
    x.t_()
    assert (view.shape, view.strides) == ((2, 3), (3, 1))


@every_read
def test_subclass_that_overrides_dlpack_is_not_bypassed(read):
    class Seven(torch.Tensor):
        def __dlpack__(self, **options):
            return torch.tensor([7.0]).__dlpack__(**options)

    assert read(torch.ones(2).as_subclass(Seven)).tolist() == [7]


@every_read
def test_subclass_whose_hook_refuses_is_always_refused(read):
    class Sealed(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            raise PermissionError("sealed")

    x = torch.ones(2)
    read(x)
    with pytest.raises(PermissionError, match="sealed"):
        read(as_class(x, Sealed))


def test_cycle_through_a_view_is_collected():
    x = torch.ones(2)
    x.own_view = dlspan.view(x)[1:]
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


native_only = pytest.mark.skipif(not dlspan._core.native_readers, reason="tests the native reader")


@native_only
def test_layout_is_found_at_first_use_inside_any_mode():
    output = run_python("""
        import sys

        sys.modules["triton"] = None  # On free-threaded Python it prints its leaks at exit.
        import torch, dlspan

        real = torch.arange(3.0)

        def look(batched):
            with torch._subclasses.FakeTensorMode(), torch.inference_mode(), torch.device("meta"):
                print(dlspan.view(real).to("numpy"), dlspan._core.reader_name(torch.Tensor))
            return batched

        torch.vmap(look)(real)
    """)
    assert output == "[0. 1. 2.] PyTorch (native)\n"


@native_only
def test_unknown_layout_leaves_it_to_the_public_protocol():
    output = run_python("""
        import torch, dlspan

        torch.Tensor.stride = lambda self: (12345,)  # No word of the struct says that.
        for _ in range(2):
            print(dlspan.view(torch.arange(3.0)[1:]).to("numpy"))
        print("native" in dlspan._core.reader_name(torch.Tensor))
    """)
    assert output == "[1. 2.]\n[1. 2.]\nFalse\n"
