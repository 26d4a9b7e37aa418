"""A result for PyTorch is an ordinary tensor. `torch.empty` takes every test too, as the model."""

import contextlib

import numpy as np
import pytest
import torch
from cuda_standin import driver

import dlspan.torch

#: A length whose bytes the caching allocator does not round up.
LENGTH = 1024
BYTES = 4 * LENGTH


def by_torch(_lib, x, n):
    y = torch.empty(n, device=x.device)
    y[: len(x)].copy_(x)
    return y


MAKERS = {
    "torch_empty": by_torch,
    "declared": lambda lib, x, n: lib.declared(x, n),
    "returned": lambda lib, x, n: lib.returned(x, n),
    "listed": lambda lib, x, n: lib.listed(x, n)[1],
    "operator_declared": lambda lib, x, n: dlspan.torch.register(lib.declared)(x, n),
    "operator_returned": lambda lib, x, n: dlspan.torch.register(lib.returned)(x, n),
    "like_declared": lambda lib, x, n: lib.declared(dlspan.view(x), n, like="torch"),
    "like_returned": lambda lib, x, n: lib.returned(dlspan.view(x), n, like="torch"),
}


@pytest.fixture(params=["default_stream", "side_stream", "use_stream"])
def streams(request, device):
    if request.param == "side_stream":
        request.getfixturevalue("side_stream")
    chosen = request.param == "use_stream"
    with dlspan.use_stream(torch.cuda.Stream(device)) if chosen else contextlib.nullcontext():
        yield


@pytest.fixture(params=MAKERS.values(), ids=MAKERS)
def make(request, lib, x, streams):
    """Makes a vector of `n` elements that starts with those of `x`."""
    return lambda n=LENGTH: request.param(lib, x, n)


def test_result_is_a_plain_tensor_on_the_device_of_the_input(make, x):
    y = make()
    assert (type(y), y.device, y.dtype, y.shape) == (torch.Tensor, x.device, x.dtype, (LENGTH,))
    assert y[: len(x)].tolist() == x.tolist()
    assert dlspan.Buffer.from_handle(y.data_ptr(), BYTES).device_id == x.device.index
    assert torch.cuda.current_device() == 0


def test_result_comes_from_the_caching_allocator_and_goes_back(make, device):
    before = torch.cuda.memory_allocated(device)
    y = make()
    assert torch.cuda.memory_allocated(device) == before + BYTES
    del y
    assert torch.cuda.memory_allocated(device) == before


def test_result_has_the_deleter_that_cuda_graphs_demand(make):
    assert torch._C._has_Standard_Deleter(make().untyped_storage()._cdata)


def test_result_can_grow(make, x):
    y = make().resize_(4 * LENGTH)
    assert (y.device, y.untyped_storage().nbytes()) == (x.device, 4 * BYTES)
    assert y[: len(x)].tolist() == x.tolist()


def test_profiler_sees_the_memory_of_a_result(make, device):
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        y = make()
    changes = [
        event.nbytes()
        for event in profile.kineto_results.events()
        if event.name() == "[memory]" and event.device_index() == device.index
    ]
    assert sum(changes) == y.nbytes


def test_block_is_not_reused_while_a_recorded_stream_is_busy(make, device):
    other = torch.cuda.Stream(device)
    y = make()
    address = y.data_ptr()
    driver.fill(other.cuda_stream, address, LENGTH, 0)
    y.record_stream(other)
    del y
    assert make().data_ptr() != address
    other.synchronize()
    assert make().data_ptr() == address


def test_too_large_a_result_raises_pytorchs_own_error(make, device):
    before = torch.cuda.memory_allocated(device)
    with pytest.raises(torch.OutOfMemoryError):
        make(torch.cuda.mem_get_info(device)[1])
    assert torch.cuda.memory_allocated(device) == before


def test_result_of_a_kernel_with_no_device_input_is_ordinary(lib):
    before = torch.cuda.memory_allocated(0)
    y = lib.fill(np.array(1, "float32"), LENGTH, like="torch")
    assert (y.device, y.tolist()) == (torch.device("cuda:0"), [1] * LENGTH)
    assert torch.cuda.memory_allocated(0) == before + BYTES
    assert y.untyped_storage().resizable()
