"""The cache of built libraries.

A folder holds everything built from one key, which is what is known before compiling. Each library
in it is named for its contents, and each manifest names a library and the inputs that gave it.
Files appear whole or not at all, so readers take no lock.
"""

from __future__ import annotations

import fcntl
import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dlspan._build.inputs import Inputs, digest, file_digest


def _default_root() -> Path:
    if folder := os.environ.get("DLSPAN_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "dlspan"


class Entry:
    """The folder for `key`, whose `repr` must hold all of its value."""

    def __init__(self, root: str | os.PathLike[str] | None, key: object) -> None:
        root = Path(root or _default_root()).expanduser().absolute()
        self._folder = root / digest(ascii(key).encode())

    def lookup(self) -> Path | None:
        """An undamaged library whose inputs are as they were when it was built."""
        digest_of = functools.cache(file_digest)
        for manifest in self._folder.glob("*.json"):
            try:
                name, digests, exists = json.loads(manifest.read_bytes())
            except (OSError, ValueError):
                continue
            library = self._folder / f"{name}.so"
            if Inputs(digests, exists).still_hold(digest_of) and digest_of(str(library)) == name:
                return library
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other threads and processes out. The lock dies with its process."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                # Closing would not release it while a forked child shares the descriptor.
                fcntl.flock(lock, fcntl.LOCK_UN)

    def write(self, name: str, data: bytes) -> Path:
        """Adds a file in one step. The caller holds the lock."""
        partial = self._folder / "partial"
        partial.write_bytes(data)
        return partial.replace(self._folder / name)

    def store(self, code: bytes, inputs: Inputs | None) -> Path:
        """Adds a library, which `lookup` finds only if its inputs are known. Needs the lock."""
        library = self.write(f"{digest(code)}.so", code)
        if inputs is not None:
            manifest = json.dumps([library.stem, *inputs]).encode()
            self.write(f"{digest(manifest)}.json", manifest)
        return library
