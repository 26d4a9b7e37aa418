"""`python -m dlspan`, and the CMake package that it points to."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import dlspan
from support import ROOT, kernels

RIGHT_CALLS = """
from typing import Any, assert_type, cast
import dlspan
import shipping
from shipping import float as first, halve, options, scale

class Tensor:
    def __dlpack__(self, *, stream: int | None = None) -> object: ...

x = Tensor()
scale(x, 3, y=x, like="torch")
scale(dlspan.view(x), factor=0.5)
scale(bytearray(4))
scale.release_gil = False
kernel: dlspan.Kernel = scale
assert_type(halve(x, copy=True).count, int)
assert_type(options([x, x], (0, 1), mode="full", self=True), tuple[str, list[int]])
assert_type(first(x), float | int)
library = cast("shipping.Kernels", dlspan.load("libshipping.so"))

import objects
counter = objects.Counter(start=1)
counter.absorb(objects.maybe_counter(1))
table: dlspan.Object = objects.Table.of_row(x, 0)
assert_type(objects.several("").token, objects.Token)
assert_type(cast("objects.Kernels", library).Counter().get() + len(objects.Table(x)), int)
"""

WRONG_CALLS = {
    "scale()": "call-arg",
    "scale([1.0])": "arg-type",
    "scale(x, 'two')": "arg-type",
    "scale(x, fctor=2)": "call-arg",
    "scale(x, y=True)": "arg-type",
    "options([x], [0.5])": "list-item",
    "options([x], [0], like='torch')": "call-arg",
    "halve(x).total": "attr-defined",
    "library.scale(x, None)": "arg-type",
    "objects.total(objects.token())": "arg-type",
    "objects.Table()": "call-arg",
    "counter.subtract()": "attr-defined",
}

CUDA_KERNEL = """
#include <dlspan/dlspan.hpp>
__global__ void clear(dlspan::DeviceSpan<float, 0> x) { x() = 0; }
void zero(dlspan::Context& ctx, dlspan::DeviceSpan<float, 0> x) {
  clear<<<1, 1, 0, ctx.stream()>>>(x);
}
DLSPAN_EXPORT(zero, "x[]");
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def cli(*arguments, **options):
    done = run(sys.executable, "-m", "dlspan", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_folders_and_version_are_printed_in_the_order_asked():
    cmake, include, version = cli("--cmake-dir", "--include-dir", "--version").splitlines()
    assert (ROOT / cmake / "dlspanConfig.cmake").is_file()
    assert (ROOT / include / "dlspan/dlspan.hpp").is_file()
    assert version == dlspan.__version__


def test_mypy_accepts_the_stubs_and_catches_each_wrong_call(tmp_path):
    for name in "shipping", "objects":
        cli("stubs", kernels(name), "-o", tmp_path / f"{name}.pyi")
    (tmp_path / "user.py").write_text(RIGHT_CALLS + "\n".join(WRONG_CALLS))
    # dlspan's own annotations are the linter's business, and following them into JAX is slow.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = true\n[mypy-torch.*,jax.*,numpy.*,cupy.*,ml_dtypes.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    output = run(sys.executable, "-m", "mypy", "user.py", cwd=tmp_path).stdout
    first = RIGHT_CALLS.count("\n") + 1
    expected = [(f"user.py:{n}", code) for n, code in enumerate(WRONG_CALLS.values(), first)]
    assert re.findall(r"^(\S+): error: .*\[([\w-]+)\]$", output, re.M) == expected, output


@pytest.mark.parametrize(
    ("name", "message"), [("missing.so", "No such file"), ("README.md", "not a kernel library")]
)
def test_stubs_of_a_bad_file_fail_in_one_line(name, message):
    done = run(sys.executable, "-m", "dlspan", "stubs", ROOT / name)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_info_names_each_reader_and_the_driver():
    text = cli("info", env=os.environ | {"DLSPAN_NATIVE_READERS": "1"})
    assert f"{np.__version__}, reader: NumPy (native)" in text
    assert f"{torch.__version__}, reader: PyTorch (native)" in text
    assert re.search(r"^jax .*reader: JAX.*\n +because .*public protocols", text, re.M)
    assert re.search(r"^CUDA +(no usable driver: \w|driver for CUDA \d)", text, re.M)


def test_info_explains_a_fallback_and_survives_a_broken_framework(tmp_path):
    for name in ("torch", "jax", "cupy"):
        (tmp_path / f"{name}.py").write_text("raise OSError('half installed')")
    text = cli("info", cwd=tmp_path, env=os.environ | {"DLSPAN_NATIVE_READERS": "0"})
    assert re.search(r"NumPy \(buffer protocol\)\n +because DLSPAN_NATIVE_READERS=0", text)
    assert text.count("installed, but it failed: OSError('half installed')") == 3


@pytest.mark.parametrize("cuda", [False, True], ids=["C++", "CUDA"])
def test_cmake_builds_a_library_from_several_files(cuda, tmp_path):
    if cuda and not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")
    shutil.copy(ROOT / "examples/demo/matvec.cpp", tmp_path)
    shutil.copy(ROOT / "examples/wheel/src/peaks.cpp", tmp_path)
    (tmp_path / "zero.cu").write_text(CUDA_KERNEL)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(user CXX)
        find_package(dlspan {dlspan.__version__} REQUIRED)
        dlspan_add_library(user matvec.cpp {"zero.cu" if cuda else "peaks.cpp"})
        {"" if cuda else f"dlspan_add_library(checked DEBUG {ROOT}/tests/kernels/careless.cpp)"}
    """)
    folder = f"-Ddlspan_DIR={cli('--cmake-dir').strip()}"
    for arguments in (["-G", "Ninja", "-B", "build", folder], ["--build", "build"]):
        done = run("cmake", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    library = dlspan.load(tmp_path / "build/libuser.so")
    assert set(library) == {"matvec", "zero" if cuda else "count_peaks"}
    a = np.arange(4, dtype=np.float32).reshape(2, 2)
    np.testing.assert_array_equal(library.matvec(a, a[1]), a @ a[1])
    if not cuda:
        with pytest.raises(IndexError, match="flat index 4 is out of range"):
            dlspan.load(tmp_path / "build/libchecked.so").reach(a, "flat", 4)
