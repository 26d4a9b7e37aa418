import signal

import numpy as np
import pytest

from tvm_ffi_module import module


@pytest.fixture
def m():
    yield module()
    module().drop_kept()


@pytest.fixture
def x():
    return np.arange(4, dtype="float32")


@pytest.fixture(autouse=True)
def _interruptible():
    """A process in a shell's background starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
