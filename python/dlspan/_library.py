"""Loading and pickling kernel libraries.

A pickle is a call of `rebuild` with one dict. That name and the meaning of each key never change,
and a key that `rebuild` does not know is ignored.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dlspan._core import Kernel, LoadError, load_kernels
from dlspan._native import declare, from_fields, registrations_of, set_options


class File:
    """A library's file as it was when it was read, and the module that it was loaded for."""

    def __init__(self, path: Path, module: str | None = None, name: str = "") -> None:
        """`name` is what `module` calls the file."""
        self.path = path
        self.module = module
        self.name = name
        self.identify(path.read_bytes() if path.is_file() else b"")

    def identify(self, code: bytes) -> None:
        import hashlib  # It would be the slowest part of `import dlspan`.

        self.sha256 = hashlib.sha256(code).hexdigest()
        # The cache names a library for its contents, and may be cleared at any time.
        self.code = code if self.path.stem == self.sha256[:32] else None

    @property
    def key(self) -> tuple[str, str, str | None]:
        return str(self.path), self.sha256, self.module

    def __fspath__(self) -> str:
        return str(self.path)

    def reduce(self, kernels: Collection[Kernel], **more: str) -> tuple[Any, ...]:
        state: dict[str, object] = {"path": str(self.path), "sha256": self.sha256, **more}
        state["release_gil"] = {kernel.__name__: kernel.release_gil for kernel in kernels}
        if registered := {each.__name__: r for each in kernels if (r := registrations_of(each))}:
            state["registered"] = registered
        if (like := next((each._like for each in kernels), None)) is not None:
            state["like"] = "jax" if _is_jax_type(like) else like
        if self.code is not None:
            state["code"] = self.code
        elif import_path := self.import_path():
            state["import_path"] = str(import_path)
        if self.module is not None:
            state |= {"module": self.module, "name": self.name}
        return rebuild, (state,)

    def import_path(self) -> Path | None:
        roots = [root for root in _import_roots() if self.path.is_relative_to(root)]
        return self.path.relative_to(max(roots)) if roots else None


class Library:
    """The kernels of one shared library, as attributes and by `library[name]`.

    Iterating gives their names. `os.fspath(library)` is its file.
    """

    # A kernel may have any name, so the instance's dict holds kernels and nothing else.
    __slots__ = ("__dict__", "__file", "__weakref__")

    def __init__(
        self, path: str | os.PathLike[str], *, module: str | None = None, like: object = None
    ) -> None:
        self.__file, kernels = _open(path if isinstance(path, File) else _locate(path, module))
        # Copies, so that each library has its own `like`, `release_gil` settings and registrations.
        self.__dict__.update({kernel.__name__: kernel._with_like(like) for kernel in kernels})
        for kernel in self.__dict__.values():
            declare(kernel, self.__dict__)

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


_Opened = tuple[File, tuple[Kernel, ...]]

# By path, digest and module. Nothing is unloaded, so these serve whatever becomes of their files.
_loaded: dict[tuple[str, str, str | None], _Opened] = {}
# What each module has loaded last, by its name for the file.
_of_modules: dict[tuple[str, str], File] = {}


def load(
    path: str | os.PathLike[str], *, module: str | None = None, like: object = None
) -> Library:
    """Loads a kernel library, which then stays in the process.

    Args:
        module: the name of a module or package whose functions the kernels are. A relative `path`
            is then looked for in its folders, and pickles refer to it instead of to this build.
        like: who gets the results that would otherwise be views: what a call's `like=` takes, or
            "input" for the library of the first tensor that follows the array API standard.

    Raises:
        FileNotFoundError: there is no such file.
        LoadError: it is no kernel library, is too new, or has a signature that does not fit.
    """
    return Library(path, module=module, like=like)


def reduce_kernel(kernel: Kernel, file: File) -> tuple[Any, ...] | str:
    name = kernel.__name__
    if file.module is not None:
        if _offers(file.module, kernel):
            return name
    elif (place := file.import_path()) and _offers(package := ".".join(place.parts[:-1]), kernel):
        return file.reduce([kernel], kernel=name, package=package)
    return file.reduce([kernel], kernel=name)


def rebuild(state: dict[str, Any]) -> Library | Kernel:
    if "module" in state:
        importlib.import_module(module := state["module"])
        file = _of_modules.get((module, state["name"])) or _locate(state["name"], module)
    else:
        key = (state["path"], state["sha256"], None)
        if key not in _loaded:
            if found := _find(state):
                _loaded[key] = found
            elif "package" in state:
                package = importlib.import_module(state["package"])
                kernel: Kernel = getattr(package, state["kernel"])
                return kernel
            else:
                raise _not_found(Path(state["path"]))
        file = _loaded[key][0]
    library = Library(file, like=state.get("like"))
    for name, release_gil in state["release_gil"].items():
        if name in vars(library):
            library[name].release_gil = release_gil
    for name, registrations in state.get("registered", {}).items():
        for framework, fields in registrations.items() if name in vars(library) else ():
            set_options(library[name], framework, from_fields(fields))
    return library[state["kernel"]] if "kernel" in state else library


def _is_jax_type(like: object) -> bool:
    """Those go by private names, under which pickle may not find them."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(like, type) and issubclass(like, jax.Array)


def _offers(module: str, kernel: Kernel) -> bool:
    return getattr(sys.modules.get(module), kernel.__name__, None) is kernel


def _locate(path: str | os.PathLike[str], module: str | None) -> File:
    if module is None:
        return File(Path(path).resolve(strict=True))
    if module not in sys.modules:
        raise ValueError(f"module= takes the name of a module that is imported, not {module!r}")
    # An editable install keeps what was built in another of the package's folders.
    owner = sys.modules[module]
    package = sys.modules.get(getattr(owner, "__package__", None) or module)
    folders = [Path(each) for each in getattr(package, "__path__", ())]
    folders = folders or [Path(getattr(owner, "__file__", None) or "").parent]
    for folder in folders:
        if (folder / path).exists():
            found = (folder / path).resolve()
            name = Path(path).relative_to(folder) if Path(path).is_relative_to(folder) else path
            return File(found, module, os.fspath(name))
    searched = ", ".join(map(str, folders))
    raise FileNotFoundError(f"{module} has no kernel library {os.fspath(path)} in {searched}")


def _open(file: File) -> _Opened:
    opened = _loaded.get(file.key)
    if opened is None:
        kernels, code = load_kernels(file)
        # Pickles and compiled programs trust the digest to be that of the code that runs.
        file.identify(code)
        _check_backwards(kernels)
        opened = _loaded.setdefault(file.key, (file, kernels))
    if file.module is not None:
        _of_modules[file.module, file.name] = opened[0]
    return opened


def _check_backwards(kernels: Collection[Kernel]) -> None:
    declared = [(each, each._declaration[0]) for each in kernels if each._declaration]
    if not any(backward for _, backward in declared):
        return
    from dlspan._backward import bind_backward

    by_name = {each.__name__: each for each in kernels}
    for kernel, backward in declared:
        try:
            if backward:
                bind_backward(kernel, by_name[backward])
        except TypeError as error:
            raise LoadError(f"{kernel.path}: {error}") from None


def _import_roots() -> list[Path]:
    return [Path(entry).resolve() for entry in sys.path]


def _find(state: dict[str, Any]) -> _Opened | None:
    """Opens the file that was pickled, or one with the same contents."""
    for candidate in _candidates(state):
        if os.access(candidate, os.R_OK) and (file := File(candidate)).sha256 == state["sha256"]:
            opened = _open(file)
            if file.sha256 == state["sha256"]:
                return opened
    return None


def _candidates(state: dict[str, Any]) -> Iterator[Path]:
    yield Path(state["path"])
    if "import_path" in state:
        yield from (root / state["import_path"] for root in _import_roots())
    if "code" in state:
        from dlspan._build.cache import Entry

        entry = Entry(None, state["sha256"])
        with entry.locked():
            stored = entry.store(state["code"], ".so")
        yield stored.resolve()


def _not_found(path: Path) -> Exception:
    if path.exists():
        return LoadError(
            f"cannot unpickle the kernel library {path}: the file has changed since it was "
            "pickled, or cannot be read; put the same build there, or load and pickle it anew"
        )
    return FileNotFoundError(
        f"cannot unpickle the kernel library {path}: there is no such file on "
        f"{os.uname().nodename}; every process needs it at that path, or in an installed package"
    )
