import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def lib(declared):
    return declared
