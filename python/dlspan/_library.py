"""Loading kernel libraries. Stored pickles name `load` and `load_kernel`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dlspan._core import Kernel, load_kernels


class Library:
    """The kernels of one shared library, as attributes and by `library[name]`.

    Iterating gives their names. `os.fspath(library)` is its file.
    """

    # A kernel may have any name, so the instance's dict holds kernels and nothing else.
    __slots__ = ("__dict__", "__path", "__weakref__")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.__path = Path(path).resolve(strict=True)
        self.__dict__.update({kernel.__name__: kernel for kernel in load_kernels(self.__path)})

    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = self.__dict__[name]
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __fspath__(self) -> str:
        return str(self.__path)

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.__path,), self.__dict__

    def __repr__(self) -> str:
        return f"<dlspan.Library {self.__path.name}: {', '.join(self)}>"

    if TYPE_CHECKING:
        # At run time this would slow down every `library.kernel`.
        def __getattr__(self, name: str) -> Kernel: ...


def load(path: str | os.PathLike[str]) -> Library:
    """Loads a kernel library, which then stays in the process.

    Raises:
        FileNotFoundError: there is no such file.
        LoadError: it is no kernel library, is too new, or has a signature that does not fit.
    """
    return Library(path)


def load_kernel(path: Path, name: str, release_gil: bool) -> Kernel:
    kernel = load(path)[name]
    kernel.release_gil = release_gil
    return kernel
