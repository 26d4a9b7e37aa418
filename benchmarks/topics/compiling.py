"""Compiling

Nanoseconds from a one-kernel source file to a loaded library, with nothing cached. nanobind's own
library is built beforehand. The first release's headers show what later features cost a kernel that
uses none of them.
"""

import sysconfig
import tempfile
import uuid
from pathlib import Path
from typing import Any

import nanobind

import dlspan

from ..arrays import SMALL, addition, as_numpy
from ..case import OURS, Call, Case, Trial, faster, within
from ..libraries import BUILD, SOURCES, build, compiler, import_file, run

NANOBIND_MODULE = "nanobind_one_kernel"
FIRST_HEADERS = SOURCES.parents[1] / "tests" / "compat" / "include"


def compile_dlspan(*include_dirs: Path) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "one_kernel.cpp")
        # A text never seen before misses the cache.
        source.write_text(f"{(SOURCES / 'dlspan' / source.name).read_text()}// {uuid.uuid4()}\n")
        return dlspan.compile(source, include_dirs=include_dirs)


def compile_nanobind() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, f"{NANOBIND_MODULE}.so")
        run(
            compiler(),
            *["-std=c++20", "-O3", "-DNDEBUG", "-DNB_COMPACT_ASSERTIONS", "-fvisibility=hidden"],
            *[
                "-fPIC",
                "-shared",
                "-I",
                nanobind.include_dir(),
                "-I",
                sysconfig.get_path("include"),
            ],
            *[SOURCES / "nanobind" / "one_kernel.cpp", BUILD / "libnanobind-static.a"],
            *["-o", library],
        )
        return import_file(NANOBIND_MODULE, library)


def one_kernel() -> Trial:
    build(NANOBIND_MODULE)
    args, check_sum = addition(as_numpy, SMALL)
    calls = {
        OURS: Call(compile_dlspan),
        "first release": Call(compile_dlspan, [FIRST_HEADERS]),
        "nanobind": Call(compile_nanobind),
    }
    return Trial(calls, lambda call: check_sum(Call(call().add, args)))


CASES = [
    Case(
        "compiling a one-kernel file",
        one_kernel,
        [faster(1, "nanobind"), within(1.1, "first release")],
        environment={"DLSPAN_CACHE_DIR": str(BUILD / "cache")},
    )
]
