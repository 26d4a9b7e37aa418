"""These tests need a process of their own, since the stand-in driver cannot be unloaded."""

import os
from pathlib import Path

import pytest
from cuda_standin import driver
from producers import PRODUCERS

import dlspan
from cuda_headers import HOST_FLAGS


@pytest.fixture(autouse=True)
def _drained():
    yield
    driver.settle()


@pytest.fixture(params=PRODUCERS.values(), ids=PRODUCERS)
def producer(request):
    with request.param() as made:
        yield made


@pytest.fixture(scope="session")
def lib():
    source = Path(__file__).resolve().parents[1] / "kernels/queued.cpp"
    return dlspan.compile(
        source, flags=HOST_FLAGS, link_flags=[os.environ["DLSPAN_STANDIN_DRIVER"]]
    )
