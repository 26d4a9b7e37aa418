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
