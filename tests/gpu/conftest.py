"""These tests need an NVIDIA GPU. Without one the run fails; nothing is skipped."""

import os
from pathlib import Path

import pytest

import dlspan

# JAX would take most of the memory from the other frameworks.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

try:
    dlspan.DeviceMemoryResource(0)
except (RuntimeError, ValueError) as error:
    raise pytest.UsageError(f"tests/gpu needs an NVIDIA GPU: {error}") from None


@pytest.fixture(scope="session")
def device():
    from cuda.core import Device

    device = Device(0)
    device.set_current()
    return device


@pytest.fixture
def stream(device):
    """It does not wait for the default stream, nor that for it."""
    stream = device.create_stream()
    yield stream
    device.sync()


@pytest.fixture(scope="session")
def lib():
    return dlspan.compile(Path(__file__).with_name("exported.cu"), flags=["-arch=native"])
