"""tools/includes.py, on small trees. `make lint` runs it on the real one."""

import subprocess
import sys

import pytest

from support import ROOT

SOUND = {
    "include/dlspan/abi.h": "#include <stdint.h>",
    "include/dlspan/python.h": "#include <Python.h>\n#include <dlspan/abi.h>",
    "src/core/tensor/a.hpp": "#include <dlspan/abi.h>",
    "src/core/tensor/b.hpp": '#include "core/tensor/a.hpp"',
    "src/core/call/check.hpp": '#include "core/tensor/b.hpp"',
    "src/python/c_api/c_api.hpp": "#include <dlspan/python.h>",
    "src/python/frameworks/numpy/numpy.hpp": "#include <numpy/arrayobject.h>",
    "src/python/frameworks/jax/jax.hpp": '#include "python/frameworks/numpy/numpy.hpp"',
    "src/python/module.cpp": '#include "python/frameworks/jax/jax.hpp"',
}


def lint(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, ROOT / "tools/includes.py", root]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_includes_that_run_downward_pass(tmp_path):
    assert lint(tmp_path, SOUND) == (0, "")


@pytest.mark.parametrize(
    ("file", "header", "message"),
    [
        ("src/core/tensor/c.cpp", '"core/call/check.hpp"', "c.cpp:2: src/core/tensor may not"),
        ("src/core/tensor/c.cpp", '"../call/check.hpp"', "src/core/call is not below it"),
        ("include/dlspan/c.hpp", "<core/tensor/a.hpp>", "include/dlspan may not include"),
        ("src/python/launch/c.cpp", '"python/c_api/c_api.hpp"', "c_api is not below it"),
        ("src/python/frameworks/torch/c.cpp", '"../jax/jax.hpp"', "jax is not below it"),
        ("src/core/call/new/c.cpp", "<vector>", "add src/core/call/new to LAYERS"),
        ("src/python/c.cpp", "<vector>", "add src/python to LAYERS"),
        ("src/xla/c.cpp", "<Python.h>", "only src/python may include Python.h"),
        ("src/xla/c.cpp", "<dlspan/python.h>", "only src/python may include dlspan/python.h"),
        ("include/dlspan/c.hpp", "<Python.h>", "only src/python may include Python.h"),
        ("src/core/tensor/a.hpp", '"core/tensor/b.hpp"', "includes run in a circle"),
    ],
)
def test_include_out_of_order_is_named(tmp_path, file, header, message):
    status, output = lint(tmp_path, SOUND | {file: f"\n#include {header}\n"})
    assert (status, len(output.splitlines())) == (1, 1)
    assert message in output
