"""Builds and imports the modules in tests/extensions."""

import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import nanobind
import pybind11

import dlspan

SOURCES = Path(__file__).resolve().parents[1] / "extensions"
PYTHON = f"-isystem{sysconfig.get_path('include')}"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def import_file(name, path):
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_cpp(name):
    sources = [SOURCES / f"{name}.cpp"]
    folders = [pybind11.get_include()]
    if name == "with_nanobind":
        runtime = Path(nanobind.source_dir())
        sources.append(runtime / "nb_combined.cpp")
        folders = [nanobind.include_dir(), runtime.parent / "ext/robin_map/include"]
    flags = ["-O0", *WARNINGS, PYTHON, *(f"-isystem{folder}" for folder in folders)]
    return dlspan.build(sources, flags=flags, link_flags=["-Wl,-z,undefs"])


def build_c(name, folder):
    source = SOURCES / f"{name}.c"
    flags = ["-std=c11", "-pedantic", *WARNINGS]
    if name == "with_cython":
        source, flags = folder / "module.c", ["-Werror=incompatible-pointer-types"]
        cython = [sys.executable, "-m", "cython", "-3", SOURCES / f"{name}.pyx", "-o", source]
        subprocess.run(cython, check=True)
    flags += ["-shared", "-fPIC", PYTHON, f"-I{dlspan.include_dir()}"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", folder / "m.so"], check=True)
    return folder / "m.so"


@functools.cache
def extension(name):
    if name in ("with_nanobind", "with_pybind11"):
        return import_file(name, build_cpp(name))
    with tempfile.TemporaryDirectory() as folder:
        return import_file(name, build_c(name, Path(folder)))
