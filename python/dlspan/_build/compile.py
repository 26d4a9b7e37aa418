"""Kernel libraries from C++ and CUDA sources. See docs/compiling.md."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dlspan._core import __version__

if TYPE_CHECKING:
    from dlspan._library import Library

StrPath = str | os.PathLike[str]

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".cuh", ".h", ".hpp")


class CompileError(RuntimeError):
    """The compiler is missing, or it failed. The message holds its output."""


def include_dir() -> Path:
    """The folder to put on the include path for `<dlspan/dlspan.hpp>`."""
    return Path(__file__).parents[1] / "include"


def build(
    sources: StrPath | Sequence[StrPath],
    *,
    flags: Sequence[StrPath] = (),
    link_flags: Sequence[StrPath] = (),
    include_dirs: Sequence[StrPath] = (),
    defines: Mapping[str, object] | None = None,
    cuda: bool = False,
    compiler: StrPath | None = None,
    cache_dir: StrPath | None = None,
    verbose: bool = False,
) -> Path:
    """Builds a shared library, or finds it in the cache, and returns its path.

    Args:
        sources: source text as a `str`, a file as a `Path`, or a sequence of either.
        flags: options for compiling and for linking. They come after the defaults.
        link_flags: options for linking alone. They come after the object files.
        include_dirs: folders to search for headers.
        defines: macros and their values. A bool gives 1 or 0, and `None` gives 1.
        cuda: whether source text is CUDA. A file is CUDA if its name ends in `.cu`.
        compiler: a C++ compiler or nvcc, by default `$CXX` or else `c++`.
        cache_dir: by default `$DLSPAN_CACHE_DIR`, `$XDG_CACHE_HOME/dlspan` or `~/.cache/dlspan`.
        verbose: whether to print each command and its output to stderr.

    Raises:
        CompileError: the compiler is missing, or it failed.
    """
    # Imported here to keep subprocess, hashlib and json out of `import dlspan`.
    from dlspan._build import cache as _cache
    from dlspan._build import toolchain as _toolchain

    items = _source_list(sources)
    options = _toolchain.Options(
        flags=_words("flags", flags),
        link_flags=_words("link_flags", link_flags),
        preprocessor=(
            *(f"-I{Path(folder).absolute()}" for folder in _words("include_dirs", include_dirs)),
            f"-I{include_dir()}",
            *(_define(name, value) for name, value in (defines or {}).items()),
        ),
    )
    needs_nvcc = cuda or any(isinstance(item, Path) and item.suffix == ".cu" for item in items)
    try:
        toolchain = _toolchain.find(compiler, needs_nvcc, options, verbose)
        contents = [(item, item.read_bytes()) if isinstance(item, Path) else item for item in items]
        entry = _cache.Entry(cache_dir, (__version__, toolchain.identity(), cuda, contents))
        if library := entry.lookup():
            return library
        with entry.locked():
            if library := entry.lookup():
                return library
            suffix = ".cu" if cuda else ".cpp"
            files = [
                item
                if isinstance(item, Path)
                else entry.write(f"source{index}{suffix}", item.encode(errors="surrogateescape"))
                for index, item in enumerate(items)
            ]
            return entry.store(*toolchain.build(files))
    except _toolchain.ToolError as error:
        raise CompileError(str(error)) from None


def compile(
    sources: StrPath | Sequence[StrPath],
    *,
    flags: Sequence[StrPath] = (),
    link_flags: Sequence[StrPath] = (),
    include_dirs: Sequence[StrPath] = (),
    defines: Mapping[str, object] | None = None,
    cuda: bool = False,
    compiler: StrPath | None = None,
    cache_dir: StrPath | None = None,
    verbose: bool = False,
) -> Library:
    """Builds a kernel library and loads it. The arguments are those of `build`."""
    from dlspan._library import load

    return load(
        build(
            sources,
            flags=flags,
            link_flags=link_flags,
            include_dirs=include_dirs,
            defines=defines,
            cuda=cuda,
            compiler=compiler,
            cache_dir=cache_dir,
            verbose=verbose,
        )
    )


def _source_list(sources: StrPath | Sequence[StrPath]) -> list[str | Path]:
    if isinstance(sources, str | bytes | os.PathLike):
        return [_source(sources)]
    if items := [_source(item) for item in sources]:
        return items
    raise ValueError("there are no sources to compile")


def _source(item: object) -> str | Path:
    if isinstance(item, os.PathLike):
        return Path(item).absolute()
    if not isinstance(item, str):
        raise TypeError(f"a source is text (str) or a file (Path), not {type(item).__name__}")
    if item.endswith(_SOURCE_SUFFIXES) and not any(mark in item for mark in "\n;{"):
        raise ValueError(f"a str is source text; to compile that file, pass Path({item!r})")
    return item


def _words(name: str, values: Sequence[StrPath]) -> tuple[str, ...]:
    if isinstance(values, str | os.PathLike):
        raise TypeError(f"{name} takes a sequence, such as [{values!r}]")
    return tuple(os.fspath(value) for value in values)


def _define(name: str, value: object) -> str:
    if value is None:
        return f"-D{name}"
    return f"-D{name}={int(value) if isinstance(value, bool) else value}"
