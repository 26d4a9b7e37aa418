"""Builds and loads the libraries under native/, each when it is first asked for."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import tvm_ffi

import dlspan

SOURCES = Path(__file__).resolve().parent / "native"
BUILD = SOURCES.parents[1] / "build" / "bench"


def run(*command: object) -> str:
    """Returns what a tool printed, or raises with it."""
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}")
    return done.stdout


def compiler() -> str:
    """The C++ compiler that CMake and `dlspan.compile` both choose."""
    return os.environ.get("CXX", "c++")


@functools.cache
def _configure() -> None:
    run("cmake", "-S", SOURCES, "-B", BUILD, "-G", "Ninja", f"-DPython_EXECUTABLE={sys.executable}")


@functools.cache
def build(target: str) -> Path:
    """Brings native/FOLDER/NAME, given as "FOLDER_NAME", up to date and returns its library."""
    _configure()
    run("cmake", "--build", BUILD, "--target", target)
    return BUILD / f"{target}.so"


def import_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def extension(target: str) -> ModuleType:
    """A Python extension module. Its functions keep the GIL unless their names say otherwise."""
    return import_file(target, build(target))


def dlspan_kernel(library: str, name: str, *, release_gil: bool = False) -> Any:
    kernel = getattr(dlspan.load(build(f"dlspan_{library}")), name)
    kernel.release_gil = release_gil
    return kernel


@functools.cache
def _tvm_ffi_module(library: str) -> Any:
    return tvm_ffi.load_module(build(f"tvm_ffi_{library}"))


def tvm_ffi_kernel(library: str, name: str, *, release_gil: bool = False) -> Any:
    kernel = _tvm_ffi_module(library).get_function(name)
    kernel.release_gil = release_gil
    return kernel
