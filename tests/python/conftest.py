import os

import pytest

import dlspan
from support import FRAMEWORKS, OLD_JAX, kernels

# Inductor would first compile a program for each kind of vector instruction.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips what needs the adapter, with a JAX that it refuses."""
    try:
        return (yield)
    except ImportError as error:
        if OLD_JAX and "needs JAX 0.10" in str(error):
            pytest.skip(str(error))
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(params=FRAMEWORKS.values(), ids=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture(params=["numpy", "torch"])
def mutable_framework(request):
    return FRAMEWORKS[request.param]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache of compiled libraries."""
    monkeypatch.setenv("DLSPAN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def declared():
    """Kernel objects that no other test has registered or warned about."""
    library = dlspan.load(kernels("declared"))
    library.take_call_count()
    return library
