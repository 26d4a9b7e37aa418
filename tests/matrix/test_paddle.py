"""PaddlePaddle's exchange table, which only `make test-matrix` has."""

import gc

import numpy as np
import paddle
import pytest

import dlspan
from dlspan import _core
from resources import Tracking
from support import kernels

pytestmark = pytest.mark.readers

MATRIX = np.arange(12, dtype="f").reshape(3, 4)


def test_tensors_are_read_through_the_table():
    assert _core.reader_name(paddle.Tensor) == "exchange table"


@pytest.mark.parametrize("dtype", [np.dtype(code).name for code in "?bBhilefdFD"])
def test_tensor_goes_out_and_back_with_no_copy(dtype):
    expected = MATRIX.astype(dtype)
    tensor = paddle.to_tensor(expected)
    view = dlspan.view(tensor)
    assert (view.ptr, view.dtype) == (tensor.data_ptr(), dtype)
    np.testing.assert_array_equal(view.to("numpy"), expected, strict=True)
    back = view.to(paddle.Tensor)
    assert back.data_ptr() == view.ptr
    np.testing.assert_array_equal(back.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "select",
    [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[1, 2], lambda x: x[:0]],
    ids=["transposed", "sliced", "scalar", "empty"],
)
def test_layout_survives_in_both_directions(select):
    expected = select(MATRIX).tolist()
    assert dlspan.view(select(paddle.to_tensor(MATRIX))).to("numpy").tolist() == expected
    assert select(dlspan.view(MATRIX.copy())).to(paddle.Tensor).numpy().tolist() == expected


# PaddlePaddle takes negative strides without complaint, and then cannot read the tensor.
def test_reversed_view_goes_as_a_copy():
    tensor = dlspan.view(MATRIX)[::-1].to(paddle.Tensor, copy=True)
    assert tensor.numpy().tolist() == MATRIX[::-1].tolist()


def test_view_outlives_its_tensor():
    view = dlspan.view(paddle.full([1 << 20], 7.0))
    gc.collect()
    other = paddle.zeros([1 << 20])
    assert view.ptr != other.data_ptr()
    assert (view.to("numpy") == 7).all()


@pytest.mark.parametrize("take", [lambda view: view.to(paddle.Tensor), paddle.from_dlpack])
def test_paddle_holds_a_view_and_frees_it_once(take):
    resource = Tracking()
    tensor = take(dlspan.empty(4, "float32", resource=resource))
    assert resource.holds(dlspan.view(tensor))
    del tensor
    assert (resource.live, len(resource.freed_on)) == ({}, 1)


def test_kernel_results_are_paddle_tensors():
    library, x = kernels("calls"), np.array([1, -2, 3, -4], "f")
    declared = library.matvec(paddle.to_tensor(MATRIX), paddle.to_tensor(x))
    returned = library.positives(paddle.to_tensor(x))
    assert isinstance(declared, paddle.Tensor)
    assert isinstance(returned, paddle.Tensor)
    assert (declared.tolist(), returned.tolist()) == ((MATRIX @ x).tolist(), [0, 2])


def test_kernel_writes_in_place():
    x, out = paddle.to_tensor(MATRIX[1]), paddle.zeros([4])
    kernels("calls").add(x, x, out)
    assert out.tolist() == (2 * MATRIX[1]).tolist()
