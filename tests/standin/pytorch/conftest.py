"""The real PyTorch, with its own allocator, streams and graphs."""

import gc

import pytest
import torch
from cuda_standin import require_torch

import dlspan.torch


@pytest.fixture(autouse=True)
def _no_collection():
    """Collecting an earlier test's tensors would change the allocator's counts."""
    require_torch()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=["cuda:0", "cuda:1"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def x(device):
    return torch.arange(1.0, 5.0).to(device)


@pytest.fixture
def side_stream(device):
    """PyTorch's current stream on `device`. Its current device stays cuda:0."""
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream), torch.cuda.device(0):
        yield stream


@pytest.fixture(params=["direct", "operator"])
def bind(request):
    return dlspan.torch.register if request.param == "operator" else lambda kernel: kernel
