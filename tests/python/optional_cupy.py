"""CuPy, which has no wheel for the newest Python. On any other, its absence is a failure."""

import importlib.util
import sys

import pytest

HAS_CUPY = sys.version_info < (3, 15) or importlib.util.find_spec("cupy") is not None
REASON = "CuPy has no wheel for this Python"

needs_cupy = pytest.mark.skipif(not HAS_CUPY, reason=REASON)


class AbsentCupy:
    """Skips the test or the module that uses it."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        pytest.skip(REASON, allow_module_level=True)


def import_cupy(module="cupy"):
    return importlib.import_module(module) if HAS_CUPY else AbsentCupy()
