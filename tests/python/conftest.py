import pytest

from support import FRAMEWORKS


@pytest.fixture(params=FRAMEWORKS.values(), ids=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture(params=["numpy", "torch"])
def mutable_framework(request):
    return FRAMEWORKS[request.param]
