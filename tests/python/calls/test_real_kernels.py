"""Kernels of the kind that libraries ship, against NumPy, SciPy and PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import dlspan
from support import kernels

pytestmark = pytest.mark.readers


@pytest.fixture
def lib():
    torch.manual_seed(0)
    return kernels("real")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("batch", [(), (3,), (2, 0), (2, 1, 3, 2, 1, 2)])
def test_fused_add_and_rmsnorm_in_place(lib, dtype, batch):
    x, residual = torch.randn(2, *batch, 16).to(dtype)
    weight = torch.randn(16).to(dtype)
    total = x + residual
    assert lib.add_rmsnorm(x, residual, weight) is None
    assert_close(residual, total)
    assert_close(x, F.rms_norm(total.float(), (16,), weight.float(), 1e-6).to(dtype))


def test_silu_and_mul(lib, framework):
    x = torch.randn(2, 3, 8)
    y = lib.silu_and_mul(framework.array(x.numpy()))
    assert isinstance(y, framework.array_type)
    np.testing.assert_allclose(y, F.silu(x[..., :4]) * x[..., 4:], rtol=1e-5)
    with pytest.raises(ValueError, match=r"x has shape \(2, 7\), but 2 \* d cannot be 7"):
        lib.silu_and_mul(framework.array(np.ones((2, 7), "f")))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_groupwise_fp8_quantisation(lib, framework, name):
    fp8 = getattr(ml_dtypes, name)
    x = torch.randn(3, 32).numpy()
    q, scales = result = lib.quantize(framework.array(x), 8, getattr(torch, name))
    assert result._fields == ("q", "scales")
    groups = x.reshape(3, 4, 8)
    expected = np.abs(groups).max(-1) / np.float32(ml_dtypes.finfo(fp8).max)
    np.testing.assert_array_equal(scales, expected)
    got = dlspan.view(q).to("numpy")
    assert got.dtype == fp8
    np.testing.assert_array_equal(got, (groups / expected[..., None]).astype(fp8).reshape(3, 32))


def test_quantisation_refuses_a_remainder_and_an_unknown_type(lib):
    x = np.ones((2, 10), "f")
    with pytest.raises(ValueError, match="10 is not a multiple of 4"):
        lib.quantize(x, 4)
    with pytest.raises(TypeError, match=r"(?s)no overload.*q: int8.*float8_e4m3fn.*float8_e5m2"):
        lib.quantize(x, 5, "int8")
    with pytest.raises(
        TypeError, match="q has dtype float8_e5m2, but dtype asks for float8_e4m3fn"
    ):
        lib.quantize(x, 5, q=np.empty((2, 10), ml_dtypes.float8_e5m2))


def test_adam_over_lists(lib):
    ours = [torch.randn(shape) for shape in [(3, 4), (5,), (), (2, 1, 3)]]
    ours[0] = ours[0].T
    theirs = [p.clone().requires_grad_() for p in ours]
    optimiser = torch.optim.Adam(theirs, lr=0.1)
    means, squares = ([torch.zeros_like(p) for p in ours] for _ in range(2))
    for step in (1, 2, 3):
        for p in theirs:
            p.grad = torch.randn_like(p)
        lib.adam(ours, [p.grad for p in theirs], means, squares, step, lr=0.1)
        optimiser.step()
    assert_close(ours, [p.detach() for p in theirs])


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("value", [np.float32, np.float64])
def test_csr_matrix_times_vector(lib, index, value):
    matrix = scipy.sparse.random(7, 5, 0.4, "csr", value, random_state=0)
    x = np.arange(5, dtype=value)
    y = lib.spmv(matrix.indptr.astype(index), matrix.indices.astype(index), matrix.data, x)
    np.testing.assert_allclose(y, matrix @ x, rtol=1e-6)
    assert y.dtype == value


@pytest.mark.parametrize("k", [0, 3, 20])
def test_topk(lib, k):
    x = torch.randn(2, 3, 9)
    ours, theirs = lib.topk(x, k), x.topk(min(k, 9))
    assert_close((ours.values, ours.indices), tuple(theirs))


def test_paged_attention_as_plan_and_run(lib):
    q, (k, v) = torch.randn(2, 4, 8), torch.randn(2, 6, 3, 2, 8)
    indptr, pages, last = (
        torch.tensor(x, dtype=torch.int32) for x in ([0, 2, 5], [4, 1, 0, 5, 2], [2, 3])
    )
    workspace = torch.empty(16, dtype=torch.int32)
    plan = lib.plan(workspace, indptr, last, 3)
    assert plan == [3, 2]
    assert lib.run(workspace, plan, q, k, v, indptr, pages).lse is None
    out, lse = lib.run(workspace, plan, q, k, v, indptr, pages, lse=True)
    for b, tokens in enumerate([5, 9]):
        used = pages[indptr[b] : indptr[b + 1]]
        keys, values = (
            x[used].flatten(0, 1)[:tokens].repeat_interleave(2, 1).transpose(0, 1) for x in (k, v)
        )
        assert_close(out[b], F.scaled_dot_product_attention(q[b, :, None], keys, values)[:, 0])
        assert_close(lse[b], (keys @ q[b, :, :, None] / 8**0.5).logsumexp((1, 2)))
    with pytest.raises(ValueError, match=r"b \+ spare cannot be 1, where b is 2"):
        lib.plan(workspace[:1], indptr, last, 3)


def rotated(x, positions):
    angles = positions[:, None, None] * 1e4 ** (-torch.arange(4) / 4)
    z = torch.complex(x[..., :4], x[..., 4:]) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([z.real, z.imag], -1)


@pytest.mark.parametrize("way", ["in place", "aliased outputs", "out of place"])
def test_rotary_embedding_on_slices_of_a_packed_qkv(lib, way):
    qkv, positions = torch.randn(5, 8, 8), torch.tensor([3, 0, 7, 1, 2])
    before = qkv.clone()
    q, k, v = qkv.split([4, 2, 2], 1)
    expected = rotated(q, positions), rotated(k, positions)
    if way == "in place":
        lib.rope_in_place(q, k, positions)
    elif way == "aliased outputs":
        lib.rope(q, k, positions, q_out=q, k_out=k)
    else:
        q, k = lib.rope(q, k, positions)
        assert_close(qkv, before)
    assert_close((q, k, v), (*expected, before[:, 6:]))


def test_rotary_embedding_refuses_slices_that_share_a_head(lib):
    qkv = torch.randn(5, 8, 8)
    with pytest.raises(ValueError, match="q is written, but overlaps k"):
        lib.rope_in_place(qkv[:, :4], qkv[:, 3:5], torch.arange(5))


@pytest.mark.parametrize("bounds", [(0, 5, 1), (2, 11, 4), (5, -5, -3), (4, 0, 1), (-7, -1, 2)])
def test_arange_has_no_tensor_input(lib, framework, bounds):
    y = lib.arange(*bounds, dtype=np.float32, like=framework.name)
    assert isinstance(y, framework.array_type)
    np.testing.assert_array_equal(np.asarray(y), np.arange(*bounds, dtype="f"), strict=True)


def test_results_are_views_without_any_framework(lib):
    y = lib.arange(0, 3)
    assert isinstance(y, dlspan.StridedMemoryView)
    assert memoryview(y).tolist() == [0, 1, 2]
