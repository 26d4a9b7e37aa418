"""Builds and tests dlspan with other Pythons, compilers and frameworks, for `make test-matrix`."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dlspan-dev/matrix")

PACKAGES = "apache-tvm-ffi cuda-bindings cuda-core hypothesis jax ml_dtypes pyarrow pytest"
# The rest of tests/python is mostly about the compiler and the tools around it.
TOPICS = "exchange kernel_calls memory read_* threads view view_*"


class Row(NamedTuple):
    compiler: str
    conda: str
    pypi: str
    more_tests: str = ""


ROWS = {
    "free-threaded": Row("g++", "python=3.14.*=*_cp314t", "numpy torch"),
    "oldest": Row("g++", "python=3.11 numpy=1.26 pytorch-cpu=2.8", "numpy==1.26.* pyarrow<22"),
    "middle": Row("g++", "python=3.12 numpy pytorch-cpu=2.10", "paddlepaddle", "test_paddle.py"),
    "newest": Row("clang++", "python=3.15.*=*_cp315", "numpy torch"),
}

DESCRIBE = """
import sys
from importlib.metadata import distributions
print("Python", sys.version)
wanted = {"numpy", "torch", "jax", "pyarrow", "paddlepaddle", "cuda-core", "apache-tvm-ffi"}
print(*sorted({f"{d.name} {d.version}" for d in distributions() if d.name in wanted}), sep=", ")
"""


def run(*command: str | Path, **variables: str) -> None:
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)


def install(name: str) -> Path:
    """The row's Python. Its environment is kept until the row changes or the folder is removed."""
    row, prefix = ROWS[name], ENVIRONMENTS / name
    python, stamp = prefix / "bin/python", prefix / "dlspan-row.txt"
    wanted = f"{row.conda} {row.pypi} {PACKAGES}"
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(prefix, ignore_errors=True)
        conda = ["-c", "conda-forge", "uv", *row.conda.split()]
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *conda)
        pypi = [*row.pypi.split(), *PACKAGES.split()]
        run(prefix / "bin/uv", "pip", "install", "--quiet", "--python", python, *pypi)
        stamp.write_text(wanted)
    return python


def build(row: Row, python: Path, folder: Path, jobs: int) -> None:
    settings = {
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_CXX_COMPILER": row.compiler,
        "CMAKE_CXX_FLAGS": "-O0 -Werror",
        "CMAKE_PROJECT_dlspan_INCLUDE": ROOT / "tools/precompile.cmake",
        "Python_EXECUTABLE": python,
        # As for a wheel, which is built against NumPy 2 whichever one it meets.
        "Python_NumPy_INCLUDE_DIR": numpy.get_include(),
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", ROOT, "-B", folder / "cmake", "-G", "Ninja", "--log-level=WARNING", *options)
    run("cmake", "--build", folder / "cmake", "-j", str(jobs), "--target", "_core", "--", "--quiet")
    shutil.rmtree(folder / "site", ignore_errors=True)
    install = ["cmake", "--install", str(folder / "cmake"), "--prefix", str(folder / "site")]
    subprocess.run(install, stdout=subprocess.DEVNULL, check=True)


def test(row: Row, python: Path, folder: Path) -> None:
    files = [
        *(
            path
            for topic in TOPICS.split()
            for path in ROOT.glob(f"tests/python/*/test_{topic}.py")
        ),
        *(ROOT / "tests/matrix" / name for name in row.more_tests.split()),
    ]
    variables = {
        "CXX": row.compiler,
        "PYTHONDONTWRITEBYTECODE": "",  # uv compiles nothing, and many tests start a process.
        "PYTHONPATH": str(folder / "site"),
        "DLSPAN_CACHE_DIR": str(folder / "kernels"),
        # Importing tvm-ffi would otherwise compile an exchange table for a PyTorch that has none.
        "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    }
    if row is ROWS["free-threaded"]:
        variables["PYTHON_GIL"] = "0"  # Another package's import would turn it back on.
    run(python, "-c", DESCRIBE)
    run(python, "-m", "pytest", "-q", *sorted(files), **variables)
    public = ["-m", "readers", *map(str, sorted(files))]
    run(python, "-m", "pytest", "-q", *public, **variables, DLSPAN_NATIVE_READERS="0")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--build", type=Path, default=ROOT / "build/matrix")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    failed = []
    for name in arguments.rows or ROWS:
        print(f"== {name}", flush=True)
        folder = arguments.build.resolve() / name
        try:
            python = install(name)
            build(ROWS[name], python, folder, arguments.jobs)
            test(ROWS[name], python, folder)
        except subprocess.CalledProcessError:
            failed.append(name)
    print(f"failed: {', '.join(failed)}" if failed else "every row passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
