"""The rules of a tensor map, which are checked before any driver is needed."""

import numpy as np
import pytest

import dlspan


def on_device(shape=(8, 32), strides=None, dtype="float32", offset=1 << 20):
    buffer = dlspan.Buffer.from_handle(4096, 1 << 50, device="cuda:0")
    return dlspan.StridedMemoryView.from_buffer(buffer, shape, strides, dtype, offset, stream=-1)


CUBE = {"box_dim": (1, 1, 8)}


@pytest.mark.parametrize(
    ("view", "options", "rule"),
    [
        (dlspan.view(np.zeros((8, 32), "float32")), {}, "CUDA or managed memory.*on cpu"),
        (on_device(()), {"box_dim": ()}, "rank from 1 to 5, not 0"),
        (on_device((4,) * 6), {}, "rank from 1 to 5, not 6"),
        (on_device(dtype="complex64"), {}, "integer or a real number.*not complex64"),
        (on_device(dtype="float4_e2m1fn_packed"), {}, "1 to 8 bytes"),
        (on_device(), {"data_type": "float16"}, "size of the view's float32, not FLOAT16"),
        (on_device(offset=8), {}, "aligned to 16 bytes.*off by 8"),
        (on_device((0, 32)), {}, "extents from 1 to 2.32, but axis 0 has 0"),
        (on_device((8, 2**32 + 4)), {}, "axis 1 has 4294967300"),
        (on_device().T, {}, "last axis with stride 1, not 32"),
        (on_device()[::-1], {}, "not negative.*axis 0 has -128"),
        (on_device(strides=(2**38, 1)), {}, "below 2.40 bytes"),
        (on_device((8, 33)), {}, "multiples of 16 bytes, but axis 0 has 132"),
        (on_device((2, 8, 32)).transpose(1, 0, 2), CUBE, "step over.*axis 0 has 128.*2048"),
        (on_device(), {"box_dim": (4,)}, "box_dim to have the view's rank, 2, not 1"),
        (on_device(), {"box_dim": (257, 4)}, "box_dim from 1 to 256, but axis 0 has 257"),
        (on_device(), {"box_dim": (4, 0)}, "axis 1 has 0"),
        (on_device(), {"box_dim": (4, 6)}, "multiple of 16 bytes, not 24"),
        (on_device(), {"element_strides": (9, 1)}, "element_strides from 1 to 8"),
        (on_device(), {"box_dim": (4, 32), "swizzle": 2}, "at most 64 bytes.*SWIZZLE_64B, not 128"),
        (on_device(), {"interleave": 1}, "rank of 3 or more"),
        (on_device((2, 8, 32)), CUBE | {"interleave": 2}, "SWIZZLE_32B with INTERLEAVE_32B"),
        (on_device((2, 8, 32), offset=16), CUBE | {"interleave": 2}, "aligned to 32 bytes"),
        (on_device((2, 8, 12)), CUBE | {"interleave": 2, "swizzle": 1}, "multiples of 32 bytes"),
        (on_device(dtype="int32"), {"oob_fill": 1}, "floating-point.*not INT32"),
        (on_device(), {"swizzle": 128}, "swizzle is one of 'NONE', 'SWIZZLE_32B'.*not 128"),
        (on_device(), {"l2_promotion": "128B"}, "'L2_128B'.*not '128B'"),
    ],
)
def test_a_broken_rule_is_named(view, options, rule):
    with pytest.raises(ValueError, match=rule):
        view.as_tensor_map(**{"box_dim": (4, 8)} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs box_dim"),
        ({"box_dim": (4, 8), "options": {"box_dim": (4, 8)}}, "not both"),
        ({"options": {"box_dim": (4, 8), "swizle": 1}}, "no parameter"),
        ({"box_dim": (4, 8.0)}, "integer"),
    ],
)
def test_a_wrong_call_is_a_type_error(options, message):
    with pytest.raises(TypeError, match=message):
        on_device().as_tensor_map(**options)
