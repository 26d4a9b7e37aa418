"""Builds and tests dlspan with other Pythons, compilers, frameworks and processors."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import arm
import cuda_rows
import numpy
from environments import ROOT, Shell, conda

PACKAGES = "apache-tvm-ffi cuda-bindings cuda-core hypothesis jax ml_dtypes pyarrow pytest"
PACKAGES += " threadpoolctl"
# For tests that emulation leaves out.
MORE_PACKAGES = "array-api-strict cloudpickle dask nanobind pandas pint pybind11 scipy xarray"
# A library that is ported, and the tools that ship one.
USERS_PACKAGES = "hnswlib==0.8.0 pip pyinstaller scikit-build-core sphinx"
USERS_TESTS = "../matrix/test_hnswlib.py ../matrix/test_packaging_tools.py"

# Patterns under tests/python. The other folders are about the compiler and the tools around it.
TESTS = """
    calls/* frameworks/* objects/* operators/* views/* wrapping/* xla/* lifetimes/test_threads.py
    promises/test_compat.py
"""
# These need more packages, or spend their time in a compiler.
LEFT_OUT = """
    as_mdspan awkward_kernels cupy_reader floats mdspan_parameters real_kernels torch_examples
    torch_inductor values xla_ffi
"""
# Under emulation Python is some twenty times slower, so the frameworks' compilers get a test each.
ARM_TESTS = """
    ../matrix/test_arm.py
    calls/test_call_rules.py calls/test_kernel_calls.py calls/test_parallel_loops.py
    calls/test_signature_language.py objects/test_keep_and_adopt.py
    frameworks/test_read_numpy.py frameworks/test_read_torch.py
    views/test_view.py views/test_view_export.py views/test_view_layout.py views/test_view_values.py
    operators/test_torch_native.py::test_backward_is_recorded
    operators/test_torch_native.py::test_call_that_nothing_watches_stays_out_of_python
    xla/test_jax_native.py::test_traced_call_returns_what_a_direct_one_does
"""


class Row(NamedTuple):
    compiler: str
    conda: str
    pypi: str
    tests: str = TESTS
    left_out: str = LEFT_OUT
    variables: tuple[tuple[str, str], ...] = ()
    #: Tests that need a process of their own.
    apart: str = ""


ROWS = {
    "oldest": Row(
        "g++",
        "python=3.11 numpy=1.26 pytorch-cpu=2.8",
        f"apache-tvm-ffi==0.1.11 numpy==1.26.* pyarrow<22 polars {MORE_PACKAGES}",
        TESTS.replace("xla/*", ""),  # The adapter's JAX needs NumPy 2.
    ),
    "middle": Row(
        "g++",
        "python=3.12 numpy pytorch-cpu=2.10",
        f"paddlepaddle polars {MORE_PACKAGES} {USERS_PACKAGES}",
        f"{TESTS} {USERS_TESTS}",
        # Paddle's OpenMP hangs if threadpoolctl asks it anything while conda's is loaded.
        apart="../matrix/test_paddle.py",
    ),
    "tvm": Row(
        "clang++",
        "python=3.13.*=*_cp313 numpy pytorch-cpu=2.14",
        f"apache-tvm nvidia-cutlass-dsl polars {MORE_PACKAGES}",
        f"{TESTS} ../matrix/test_tvm.py ../matrix/test_cute.py",
    ),
    "free-threaded": Row(
        "g++",
        "python=3.14.*=*_cp314t",
        f"numpy torch {MORE_PACKAGES}",
        left_out=f"{LEFT_OUT} array_api array_likes",  # Polars has no wheel for it.
        variables=(("PYTHON_GIL", "0"),),  # Another package's import would turn it back on.
    ),
    "arm": Row(
        arm.COMPILER,
        "",
        # Later releases of PyTorch bring gigabytes of CUDA libraries to Arm too.
        "numpy nvidia-cuda-cccl nvidia-cuda-runtime torch==2.10.*",
        ARM_TESTS,
        # qemu 7.2 aborts when the child of a process with threads starts one.
        variables=(
            ("CC", arm.C_COMPILER),
            ("PYTEST_ADDOPTS", "-k 'not survives_fork and not data_loader'"),
        ),
    ),
    "newest": Row("clang++", "python=3.15.*=*_cp315", f"numpy torch polars {MORE_PACKAGES}"),
}

NAMES = [*ROWS, *cuda_rows.ROWS, "lengthy"]

DESCRIBE = """
import platform, sys
from importlib.metadata import distributions
wanted = "numpy torch jax pyarrow paddlepaddle cuda-core apache-tvm-ffi apache-tvm"
wanted += " nvidia-cutlass-dsl"
found = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in wanted.split()})
print(f"Python {sys.version.split()[0]} on {platform.machine()}", *found, sep=", ")
"""


def build(run: Shell, folder: Path, jobs: int, settings: dict[str, str | Path]) -> None:
    settings = {
        "CMAKE_PROJECT_dlspan_INCLUDE": ROOT / "tools/quick_build.cmake",
        "CMAKE_CXX_FLAGS": "-Werror",
        "CMAKE_INSTALL_MESSAGE": "NEVER",
        **settings,
    }
    # Forgetting only Python keeps the core's objects from one row to the next.
    options = ["-U*Python*", *(f"-D{name}={value}" for name, value in settings.items())]
    run("cmake", "-B", folder, "-G", "Ninja", "--log-level=WARNING", *options)
    targets = ["_core", *(["core_tests"] if "DLSPAN_TESTS" in settings else [])]
    run("cmake", "--build", folder, "-j", str(jobs), "--target", *targets, "--", "--quiet")


def tests_of(row: Row) -> list[str]:
    tests, left_out = [], row.left_out.split()
    for entry in row.tests.split():
        pattern, colons, name = entry.partition("::")
        found = [path for path in ROOT.glob(f"tests/python/{pattern}") if path.match("test_*.py")]
        if not found:
            raise FileNotFoundError(f"no test matches {pattern}")
        kept = [path for path in found if path.stem.removeprefix("test_") not in left_out]
        tests += [f"{path.resolve()}{colons}{name}" for path in sorted(kept)]
    return tests


def test(run: Shell, row: Row, python: Path, site: Path, kernels: Path) -> None:
    variables = {
        "CXX": row.compiler,
        "PYTHONDONTWRITEBYTECODE": "",  # uv compiles nothing, and many tests start a process.
        "PYTHONPATH": str(site),
        "DLSPAN_CACHE_DIR": str(kernels),
        # Importing tvm-ffi would otherwise compile an exchange table for a PyTorch that has none.
        "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
        **dict(row.variables),
    }
    pytest = [python, "-m", "pytest", "-q", "--tb=short", "--durations=10"]
    run(*pytest, *tests_of(row), "-m", "", **variables)
    if row.apart:
        run(*pytest, *tests_of(row._replace(tests=row.apart)), **variables)
    if row.compiler != arm.COMPILER:  # The public protocols know nothing of the processor.
        run(*pytest, *tests_of(row), "-m", "readers", **variables, DLSPAN_NATIVE_READERS="0")


def run_row(run: Shell, name: str, folder: Path, jobs: int) -> None:
    if name == "lengthy":
        run("make", "test-lengthy", "test-sanitizers", f"JOBS={jobs}")
        return
    if name in cuda_rows.ROWS:
        cuda_rows.ROWS[name](run, folder / "cuda", jobs)
        return
    row = ROWS[name]
    pypi = f"{row.pypi} {PACKAGES}"
    settings: dict[str, str | Path] = {
        "CMAKE_CXX_COMPILER": row.compiler,
        # As for a wheel, which is built against NumPy 2 whichever one it meets.
        "Python_NumPy_INCLUDE_DIR": numpy.get_include(),
    }
    if row.compiler == arm.COMPILER:
        root = arm.install(run, pypi)
        python = root / "usr/bin/python"
        settings |= {**arm.cmake_settings(root), "DLSPAN_TESTS": "ON"}
        del settings["Python_NumPy_INCLUDE_DIR"]
    else:
        python = conda(run, f"matrix/{name}", row.conda, pypi) / "bin/python"
    run(python, "-c", DESCRIBE)
    shared = folder / row.compiler
    site = shared / "site"  # The headers' path is part of a kernel's key in the cache.
    build(run, shared / "cmake", jobs, {**settings, "Python_EXECUTABLE": python})
    if "DLSPAN_TESTS" in settings:
        run("ctest", "--test-dir", shared / "cmake", "-R", "^core$", "--output-on-failure")
    shutil.rmtree(site, ignore_errors=True)
    run("cmake", "--install", shared / "cmake", "--prefix", site)
    test(run, row, python, site, shared / "kernels")


def passes(name: str, folder: Path, jobs: int) -> bool:
    """Runs a row, and prints the lines of its log that say what ran and how it went."""
    path, start, passed = folder / f"{name}.log", time.monotonic(), True
    with path.open("w") as log:
        try:
            run_row(Shell(log), name, folder, jobs)
        except (subprocess.CalledProcessError, OSError) as error:
            print(f"ERROR {error}"[:200], file=log)
            passed = False
    wanted = r"^(?:Python \d|Cuda compilation|FAILED|ERROR|\d+%? .*passed|\w+ \w+ in \d+ s:).*"
    summary = re.findall(wanted, path.read_text(), re.M)
    verdict = "passed" if passed else f"failed (see {path})"
    title = f"== {name} {verdict} in {time.monotonic() - start:.0f} s"
    print(title, *summary, sep="\n", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--build", type=Path, default=ROOT / "build/matrix")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(NAMES):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    folder = arguments.build.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    # The rows of one compiler share a build and their kernels, so they run in turn.
    lanes: dict[str, list[str]] = {}
    for name in arguments.rows or NAMES:
        lanes.setdefault(ROWS[name].compiler if name in ROWS else "nvcc", []).append(name)

    def failures(lane: list[str]) -> list[str]:
        return [name for name in lane if not passes(name, folder, arguments.jobs)]

    with ThreadPoolExecutor(len(lanes)) as pool:
        failed = [name for names in pool.map(failures, lanes.values()) for name in names]
    print(f"failed: {', '.join(failed)}" if failed else "every row passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
