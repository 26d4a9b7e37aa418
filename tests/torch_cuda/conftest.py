"""The real PyTorch on the idle driver, which must be preloaded: `make test-torch-cuda`."""

import ctypes
import gc
from pathlib import Path

import pytest
import torch

import dlspan


@pytest.fixture(scope="session", autouse=True)
def driver():
    if not str(torch.version.cuda).startswith("13."):
        pytest.skip("the idle driver serves only PyTorch for CUDA 13")
    process = ctypes.CDLL(None)
    if not hasattr(process, "idle_set_busy"):
        pytest.exit("these tests need LD_PRELOAD to name cuda_idle.so", returncode=1)
    process.idle_set_busy.argtypes = [ctypes.c_void_p, ctypes.c_bool]
    return process


@pytest.fixture(autouse=True)
def _no_collection():
    """Collecting an earlier test's tensors would change the allocator's counts."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def lib():
    flags = ("-O1", "-Wall", "-Wextra", "-Werror")
    return dlspan.compile(Path(__file__).with_name("kernels.cpp"), flags=flags)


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
