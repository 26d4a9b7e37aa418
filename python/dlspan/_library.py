"""Loading and pickling kernel libraries.

A pickle is a call of `rebuild` with one dict. That name and the meaning of each key never change,
and a key that `rebuild` does not know is ignored.
"""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dlspan._core import Kernel, LoadError, load_kernels


class File:
    """A library's file as it was when it was read."""

    def __init__(self, path: Path) -> None:
        import hashlib  # It would be the slowest part of `import dlspan`.

        code = path.read_bytes() if path.is_file() else b""
        self.path = path
        self.sha256 = hashlib.sha256(code).hexdigest()
        # The cache names a library for its contents, and may be cleared at any time.
        self.code = code if path.stem == self.sha256[:32] else None

    def __fspath__(self) -> str:
        return str(self.path)

    def reduce(self, kernels: Iterable[Kernel], **more: str) -> tuple[Any, ...]:
        state: dict[str, object] = {"path": str(self.path), "sha256": self.sha256, **more}
        state["release_gil"] = {kernel.__name__: kernel.release_gil for kernel in kernels}
        if self.code is not None:
            state["code"] = self.code
        elif roots := [root for root in _import_roots() if self.path.is_relative_to(root)]:
            state["import_path"] = str(self.path.relative_to(max(roots)))
        return rebuild, (state,)


class Library:
    """The kernels of one shared library, as attributes and by `library[name]`.

    Iterating gives their names. `os.fspath(library)` is its file.
    """

    # A kernel may have any name, so the instance's dict holds kernels and nothing else.
    __slots__ = ("__dict__", "__file", "__weakref__")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.__file = path if isinstance(path, File) else File(Path(path).resolve(strict=True))
        _, kernels = _open(self.__file)
        # Copies, so that each library has its own `release_gil` settings.
        self.__dict__.update({kernel.__name__: copy.copy(kernel) for kernel in kernels})

    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = self.__dict__[name]
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __fspath__(self) -> str:
        return os.fspath(self.__file)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__file.reduce(self.__dict__.values())

    def __repr__(self) -> str:
        return f"<dlspan.Library {self.__file.path.name}: {', '.join(self)}>"

    if TYPE_CHECKING:
        # At run time this would slow down every `library.kernel`.
        def __getattr__(self, name: str) -> Kernel: ...


# By path and digest. Nothing is ever unloaded, so these serve whatever becomes of their files.
_loaded: dict[tuple[str, str], tuple[File, tuple[Kernel, ...]]] = {}


def load(path: str | os.PathLike[str]) -> Library:
    """Loads a kernel library, which then stays in the process.

    Raises:
        FileNotFoundError: there is no such file.
        LoadError: it is no kernel library, is too new, or has a signature that does not fit.
    """
    return Library(path)


def reduce_kernel(kernel: Kernel, file: File) -> tuple[Any, ...]:
    return file.reduce([kernel], kernel=kernel.__name__)


def rebuild(state: dict[str, Any]) -> Library | Kernel:
    key = (state["path"], state["sha256"])
    if key not in _loaded:
        _loaded[key] = _open(_find(state))
    library = Library(_loaded[key][0])
    for name, release_gil in state["release_gil"].items():
        library[name].release_gil = release_gil
    return library[state["kernel"]] if "kernel" in state else library


def _open(file: File) -> tuple[File, tuple[Kernel, ...]]:
    key = (str(file.path), file.sha256)
    return _loaded.get(key) or _loaded.setdefault(key, (file, load_kernels(file)))


def _import_roots() -> list[Path]:
    return [Path(entry).resolve() for entry in sys.path]


def _find(state: dict[str, Any]) -> File:
    """The file that was pickled, or one with the same contents."""
    path, sha256 = Path(state["path"]), state["sha256"]
    for candidate in _candidates(state):
        if os.access(candidate, os.R_OK) and (file := File(candidate)).sha256 == sha256:
            return file
    if path.exists():
        raise LoadError(
            f"cannot unpickle the kernel library {path}: the file has changed since it was "
            "pickled, or cannot be read; put the same build there, or load and pickle it anew"
        )
    raise FileNotFoundError(
        f"cannot unpickle the kernel library {path}: there is no such file on "
        f"{os.uname().nodename}; every process needs it at that path, or in an installed package"
    )


def _candidates(state: dict[str, Any]) -> Iterator[Path]:
    yield Path(state["path"])
    if "import_path" in state:
        yield from (root / state["import_path"] for root in _import_roots())
    if "code" in state:
        from dlspan._build.cache import Entry

        entry = Entry(None, state["sha256"])
        with entry.locked():
            stored = entry.store(state["code"], None)
        yield stored.resolve()
