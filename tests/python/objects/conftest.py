import gc

import pytest

from support import kernels


@pytest.fixture
def lib():
    """Every test must leave no object, and no owner of adopted memory, behind."""
    library = kernels("objects")
    before = library.alive()
    yield library
    if library.alive() != before:
        gc.collect()
    assert library.alive() == before
