"""What a build read from the file system, and whether it would read the same again."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_HEADER_NAME = re.compile(rb'include(?:_next)?\s*\(?\s*(["<])([^">\n\0]+)[">]')
_MACRO_INCLUDE = re.compile(rb"#[ \t]*include[ \t]+\w")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def file_digest(path: str) -> str | None:
    """The digest of a file's contents, or None if it cannot be read."""
    try:
        return digest(Path(path).read_bytes())
    except OSError:
        return None


class Inputs(NamedTuple):
    """The state of every path that decides a build. Relative paths follow the working folder."""

    digests: dict[str, str | None]
    exists: dict[str, bool]

    def still_hold(self, digest_of: Callable[[str], str | None] = file_digest) -> bool:
        return all(digest_of(path) == known for path, known in self.digests.items()) and all(
            _exists(path) == known for path, known in self.exists.items()
        )


def observe(files: Collection[str], search_path: Collection[str], others: Iterable[str]) -> Inputs:
    """Records the `files` that the preprocessor read, where else it may have looked, and `others`.

    Raises OSError if one of `files` cannot be read.
    """
    digests = {path: file_digest(path) for path in others}
    names = set(_names_on_path(files, search_path))
    folders = set(search_path)
    places = set()
    for path in files:
        text = Path(path).read_bytes()
        digests[path] = digest(text)
        if _MACRO_INCLUDE.search(text):
            folders.add(str(Path(path).parent))
        for delimiter, name in _HEADER_NAME.findall(text):
            names.add(os.fsdecode(name))
            if delimiter == b'"':
                places.add(str(Path(path).parent / os.fsdecode(name)))
    places.update(f"{folder}/{name}" for folder in folders for name in names)
    return Inputs(digests, dict(_probe(place) for place in sorted(places - digests.keys())))


def change_times(files: Iterable[str]) -> dict[str, int]:
    """Tells an edit that was undone from no edit. Raises OSError if a file is gone."""
    return {path: Path(path).stat().st_ctime_ns for path in files}


def _names_on_path(files: Iterable[str], search_path: Iterable[str]) -> Iterator[str]:
    # A header that a macro names is spelled out in no #include line.
    prefixes = {os.path.normpath(folder) + "/" for folder in search_path}
    for path in map(os.path.normpath, files):
        yield from (path.removeprefix(prefix) for prefix in prefixes if path.startswith(prefix))


def _probe(path: str) -> tuple[str, bool]:
    if _exists(path):
        return path, True
    # One missing folder stands for all that would be in it.
    while (parent := path.rpartition("/")[0]) and not _exists(parent):
        path = parent
    return path, False


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK)
