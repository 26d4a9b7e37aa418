"""dlspan lives in the main interpreter alone."""

import pytest

from support import run_python

IN_A_SUBINTERPRETER = """
    import sys, _testcapi

    def try_there():
        _testcapi.run_in_subinterp(f'''
    import sys
    sys.path[:] = {sys.path}
    try:
        import dlspan
    except ImportError as error:
        print("subinterpreters" in str(error), flush=True)
    ''')

    try_there()
    import dlspan
    try_there()
    print(dlspan.view(b"ab").tolist())
"""


def test_import_in_a_subinterpreter_is_refused():
    pytest.importorskip("_testcapi", reason="this Python was built without its test modules")
    assert run_python(IN_A_SUBINTERPRETER) == "True\nTrue\n[97, 98]\n"


def test_second_import_gives_the_same_types():
    output = run_python("""
        import importlib, sys
        first = importlib.import_module("dlspan._core")
        del sys.modules["dlspan._core"]
        second = importlib.import_module("dlspan._core")
        print(first.StridedMemoryView is second.StridedMemoryView, second.view(b"ab").shape)
    """)
    assert output == "True (2,)\n"
