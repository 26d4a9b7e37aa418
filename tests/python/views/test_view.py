"""The view as a Python object, with its dtypes and devices."""

import copy
import gc
import pickle
import weakref

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import dlspan
from consumers import assert_same
from dlspan import Device, DType, StridedMemoryView
from support import run_python

pytestmark = pytest.mark.readers


class Labelled(StridedMemoryView):
    def __init__(self, obj, label):
        super().__init__(obj)
        self.label = label


def test_import_and_plain_use_load_no_framework():
    output = run_python("""
        import pickle, sys, dlspan
        view = dlspan.empty(2, "uint8")
        view.copy_from(b"ab")
        print(bytes(pickle.loads(pickle.dumps(view[::-1]))), view.dtype, view.device)
        frameworks = {"numpy", "torch", "jax", "cupy", "cuda", "ml_dtypes", "pyarrow"}
        print(frameworks & set(sys.modules), view.to("numpy").tolist())
    """)
    assert output == "b'ba' uint8 cpu\nset() [97, 98]\n"


@pytest.mark.parametrize(
    "make",
    [
        dlspan.view,
        lambda x: dlspan.view(obj=x, stream=-1),
        StridedMemoryView,
        lambda x: StridedMemoryView(x, stream_ptr=-1),
        StridedMemoryView.from_dlpack,
        StridedMemoryView.from_any_interface,
        dlspan.args_viewable_as_strided_memory([0])(lambda x: x.view(-1)),
    ],
)
def test_view_describes_a_tensor(framework, make):
    x = framework.array(np.ones((2, 3), np.int16))
    view = make(x)
    assert (view.shape, view.strides, view.dtype, view.device) == ((2, 3), (3, 1), "int16", "cpu")
    assert (view.ndim, view.size, view.nbytes, len(view)) == (2, 6, 12, 2)
    assert (view.device_id, view.is_device_accessible, view.stream) == (-1, False, None)
    assert (view.ptr, view.readonly) == (np.asarray(x).ctypes.data, framework.name == "jax")
    assert view.exporting_obj is view.T.exporting_obj is x


def test_named_constructor_insists_on_its_protocol():
    assert StridedMemoryView.from_array_interface(np.ones(2)).shape == (2,)
    for name in ("from_dlpack", "from_array_interface", "from_cuda_array_interface"):
        with pytest.raises(TypeError, match="expected an object with"):
            getattr(StridedMemoryView, name)(b"ab")


def test_repr_shows_the_description():
    assert repr(dlspan.view(b"abcd")[::2]) == (
        "StridedMemoryView(shape=(2,), strides=(2,), dtype=uint8, device=cpu, readonly=True, "
        "values=[97, 99])"
    )


def test_view_never_changes():
    view = dlspan.view(b"ab")
    with pytest.raises(AttributeError):
        view.readonly = False
    with pytest.raises(TypeError, match="twice"):
        view.__init__(b"abc")
    assert view.shape == (2,)


def test_view_can_be_subclassed():
    view = Labelled(np.float32([1, 2]), "mine")
    assert repr(view).startswith("Labelled(")
    assert torch.from_dlpack(view).tolist() == dlspan.view(view).to("numpy").tolist() == [1, 2]
    assert type(Labelled.from_dlpack(view)) is type(Labelled.from_buffer(view, 1)) is Labelled


def test_iterating_a_subclass_calls_its_getitem():
    class Indices(StridedMemoryView):
        def __getitem__(self, index):
            return index

    assert list(Indices(b"abc")) == [0, 1, 2]


def test_subclass_that_overrides_dlpack_is_not_bypassed():
    class Reversing(StridedMemoryView):
        def __dlpack__(self, **options):
            return self[::-1].__dlpack__(**options)

    assert bytes(dlspan.view(Reversing(b"ab"))) == b"ba"


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ones(2).view(type("Array", (np.ndarray,), {})),
        lambda: type("Bytes", (bytearray,), {})(b"ab"),
        lambda: Labelled(b"ab", None),
    ],
    ids=["array", "buffer", "view"],
)
@pytest.mark.parametrize("derive", [lambda v: v[1:], lambda v: dlspan.view(v[:])[1:], list])
def test_cycle_through_a_view_is_collected(make, derive):
    x = make()
    x.own_view = derive(dlspan.view(x))
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "link", [dlspan.view, lambda v: v[:], lambda v: dlspan.view(v.__dlpack__())]
)
def test_long_chain_of_views_is_written_and_freed(link):
    x = np.ones(1)
    reference = weakref.ref(x)
    view = dlspan.view(x)
    for _ in range(100_000):
        view = link(view)
    view.copy_from(np.zeros(1))
    assert x[0] == 0
    del x, view
    assert reference() is None


@pytest.mark.parametrize(
    "spelling", ["float32", "<f4", np.float32, np.dtype("f"), torch.float32, jnp.float32]
)
def test_dtype_equals_each_spelling(spelling):
    dtype = dlspan.view(np.ones(1, np.float32)).dtype
    assert dtype == spelling
    assert dtype is DType(spelling) is dlspan.empty(1, spelling).dtype
    assert dtype != DType("int32") != spelling


def test_dtype_behaves_as_a_value():
    dtype = DType(ml_dtypes.float8_e4m3b11fnuz)
    assert (dtype.code, dtype.bits, dtype.lanes, dtype.itemsize) == (9, 8, 1, 1)
    assert np.zeros(1, dtype).dtype == ml_dtypes.float8_e4m3b11fnuz
    assert {"float8_e4m3b11fnuz": 1}[dtype] == 1
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert dtype not in (None, "nonsense", [], 3)


@pytest.mark.parametrize(
    "spelling",
    ["float33", ">f4", "O", np.longdouble, np.dtype("f4,O"), torch.qint8, None, 4, ["float32"]],
    ids=str,
)
def test_other_dtype_is_refused(spelling):
    with pytest.raises(TypeError, match="dtype"):
        dlspan.empty(1, spelling)


def test_device_is_a_pair_that_equals_its_name():
    device = Device("cuda:1")
    assert (device, device, str(device)) == ((2, 1), "cuda:1", "cuda:1")
    assert device not in ("cuda", "nonsense", None)
    assert pickle.loads(pickle.dumps(device)) == device
    for spelling in ("cpu", (1, 0), torch.device("cpu")):
        assert dlspan.empty(1, "bool", spelling).device == "cpu"
    for spelling, error in (("gpu", ValueError), ("metal", ValueError), (0, TypeError)):
        with pytest.raises(error):
            dlspan.empty(1, "bool", spelling)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
@pytest.mark.parametrize(
    "lay_out",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::-1, ::2],
        lambda x: x[1, 1, ...],
        lambda x: x[:0],
        lambda x: np.broadcast_to(x[0], (2, 3)),
    ],
)
def test_pickle_keeps_values_and_the_read_only_flag(protocol, dtype, lay_out):
    x = lay_out(np.arange(6).astype(dtype).reshape(2, 3))
    view = pickle.loads(pickle.dumps(dlspan.view(x), protocol))
    assert_same(view.to("numpy"), x)
    assert view.readonly == (not x.flags.writeable)
    assert not np.shares_memory(view.to("numpy"), x)
    copied = copy.copy(dlspan.view(x))
    assert_same(copied.to("numpy"), x)
    assert (copied.readonly, copied.f_contiguous) == (view.readonly, view.f_contiguous)
    assert not np.shares_memory(copied.to("numpy"), x)


@pytest.mark.parametrize("order", "CF")
def test_contiguous_view_pickles_out_of_band(order):
    x = np.ones((64, 64), order=order)
    buffers = []
    data = pickle.dumps(dlspan.view(x), 5, buffer_callback=buffers.append)
    view = pickle.loads(data, buffers=buffers)
    assert len(data) < 300
    assert (view.ptr, view.strides) == (x.ctypes.data, dlspan.view(x).strides)
    assert not pickle.loads(data, buffers=[bytes(buffers[0])]).readonly
    with pytest.raises(ValueError, match="outside a buffer"):
        pickle.loads(data, buffers=[bytearray(8)])


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_subclass_pickles_with_its_attributes(duplicate):
    view = duplicate(Labelled(b"ab", "mine"))
    assert (type(view), view.label, bytes(view)) == (Labelled, "mine", b"ab")


def test_deep_copy_has_its_own_memory_and_keeps_cycles():
    x = np.arange(6.0).reshape(2, 3).T
    first, again = copy.deepcopy([dlspan.view(x)] * 2)
    assert first is again
    assert (first.tolist(), first.strides) == (x.tolist(), (1, 3))
    assert not np.shares_memory(first, x)
    view = Labelled(b"ab", [])
    view.label.append(view)
    made = copy.deepcopy(view)
    assert made is not view
    assert made.label[0] is made


def test_device_view_does_not_pickle():
    buffer = dlspan.Buffer.from_handle(1 << 20, 8, device="rocm")
    with pytest.raises(TypeError, match="rocm:0"):
        pickle.dumps(StridedMemoryView.from_buffer(buffer, 2))
