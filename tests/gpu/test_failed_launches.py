"""A `<<<>>>` that fails in an exported kernel, which checks nothing itself."""

import cupy
import numpy as np
import pytest
import torch
from machine import VALUES, to_host

import dlspan

ARRAYS = {
    "torch": lambda: torch.from_numpy(VALUES).cuda(),
    "cupy": lambda: cupy.asarray(VALUES),
    "view": lambda: dlspan.view(cupy.asarray(VALUES)),
}
FAILED = r"_with\(\): a launch or another CUDA call failed with cudaErrorInvalid"


@pytest.mark.parametrize("name", ["twice_with", "returned_with"])
@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_the_call_raises_cudas_error_and_the_next_one_works(lib, make, name):
    kernel, x = getattr(lib, name), make()
    with pytest.raises(RuntimeError, match=FAILED):
        kernel(x, 2048)
    np.testing.assert_array_equal(to_host(kernel(x, 32)), 2 * VALUES)


def test_an_operator_raises_it_too(lib):
    operator = dlspan.torch.register(lib.twice_with)
    with pytest.raises(RuntimeError, match=FAILED):
        operator(ARRAYS["torch"](), 2048)


def test_the_result_of_a_failed_call_is_freed(lib):
    x = ARRAYS["torch"]()
    before = torch.cuda.memory_allocated()
    with pytest.raises(RuntimeError, match=FAILED):
        lib.returned_with(x, 2048)
    assert torch.cuda.memory_allocated() == before


def test_an_earlier_error_is_not_the_kernels(lib):
    x = ARRAYS["cupy"]()
    assert lib.leave_error() != 0
    np.testing.assert_array_equal(to_host(lib.twice(x)), 2 * VALUES)


@pytest.mark.hardware
def test_jit_raises_it_too(lib):
    import jax

    function = dlspan.jax.register(lib.twice_with)
    with pytest.raises(jax.errors.JaxRuntimeError, match=FAILED):
        jax.jit(lambda x: function(x, 2048))(jax.numpy.asarray(VALUES)).block_until_ready()
