"""What a build read from the file system, and whether it would read the same again."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

# Of a program or a shared library, only so much counts. It holds the build ID, none of such a file
# is copied into ours, and the whole may be a gigabyte.
_LINKED_HEAD = 1 << 18
_LINKED = "linked:"

# A file that changed this recently could change again and keep its timestamps.
_SETTLING_NS = 2_000_000_000


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def file_digest(path: str) -> str | None:
    """The digest of a file's contents, or None if it cannot be read."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a Path takes longer than a small file)
            head = file.read(_LINKED_HEAD)
            if len(head) < _LINKED_HEAD and not _is_linked(head):
                return digest(head)
            if _is_linked(head):
                return f"{_LINKED}{digest(head)}:{os.fstat(file.fileno()).st_size}"
            return hashlib.file_digest(file, lambda: hashlib.sha256(head)).hexdigest()[:32]
    except OSError:
        return None


def exists(path: str) -> bool:
    return os.access(path, os.F_OK)


def probe(path: str) -> tuple[str, bool]:
    """Whether a path exists. One missing folder stands for all that would be in it."""
    if exists(path):
        return path, True
    while (parent := path.rpartition("/")[0]) and not exists(parent):
        path = parent
    return path, False


class Inputs(NamedTuple):
    """The state of paths that decide a build. Relative paths follow the working folder."""

    digests: dict[str, str | None]
    exists: dict[str, bool]
    stamps: dict[str, str]
    """For some of the files, a sign that they are untouched, which saves reading them."""

    @classmethod
    def of(cls, files: Iterable[str], places: Iterable[str] = ()) -> Inputs:
        """The contents of `files`, and which of `places` exist."""
        digests = {path: file_digest(path) for path in files}
        return cls(digests, dict(map(probe, sorted({*places} - digests.keys()))), {})

    def plus(self, later: Inputs) -> Inputs:
        return Inputs(later.digests | self.digests, later.exists | self.exists, {})

    def only(self, keep: Callable[[str], bool]) -> Inputs:
        return Inputs(
            {path: known for path, known in self.digests.items() if keep(path)},
            {path: known for path, known in self.exists.items() if keep(path)},
            {path: known for path, known in self.stamps.items() if keep(path)},
        )

    def moved(self, move: Callable[[str], str]) -> Inputs:
        digests = {move(path): known for path, known in self.digests.items()}
        return Inputs(digests, {move(path): known for path, known in self.exists.items()}, {})

    def stamped(self, settled: Mapping[str, str]) -> Inputs:
        return self._replace(stamps={k: v for k, v in settled.items() if k in self.digests})

    def without_linked(self) -> Inputs:
        """Without programs and shared libraries."""
        return self.only(lambda path: not (self.digests.get(path) or "").startswith(_LINKED))

    def still_hold(self, digest_of: Callable[[str], str | None] = file_digest) -> bool:
        stamps = self.stamps
        return all(
            (path in stamps and stamps[path] == _stamp(path)[0]) or digest_of(path) == known
            for path, known in self.digests.items()
        ) and all(exists(path) == known for path, known in self.exists.items())


def settled_stamps(files: Iterable[str]) -> dict[str, str]:
    """Stamps that any later change will spoil. Take them before checking the contents."""
    limit = time.time_ns() - _SETTLING_NS
    stamps = {path: _stamp(path) for path in files}
    return {path: stamp for path, (stamp, changed) in stamps.items() if stamp and changed < limit}


def _stamp(path: str) -> tuple[str, int]:
    try:
        file = os.stat(path)  # noqa: PTH116
    except OSError:
        return "", 0
    return f"{file.st_ino}:{file.st_size}:{file.st_mtime_ns}:{file.st_ctime_ns}", file.st_ctime_ns


def _is_linked(head: bytes) -> bool:
    """Whether this is ELF, and of the type ET_EXEC or ET_DYN."""
    return head.startswith(b"\x7fELF") and head[16:18] in (b"\2\0", b"\3\0")
