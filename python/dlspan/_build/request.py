"""From what `build` was asked for to a library: out of the cache, or else into it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from dlspan._build.cache import Entry
from dlspan._build.defines import hiding_headers
from dlspan._build.errors import CompileError
from dlspan._build.manifest import Manifest, Site
from dlspan._build.toolchain import Options, Toolchain, find, installations


class Request(NamedTuple):
    version: str
    own_headers: str
    sources: list[str | Path]
    options: Options
    include_dirs: list[str]
    cuda: bool
    compiler: str | os.PathLike[str] | None

    def fulfil(self, cache_dir: str | os.PathLike[str] | None, verbose: bool) -> tuple[Path, str]:
        """The library, and what the compiler said of it that has not been shown."""
        files = [each for each in self.sources if isinstance(each, Path)]
        needs_nvcc = self.cuda or any(each.suffix == ".cu" for each in files)
        toolchain = find(self.compiler, needs_nvcc, self.options)
        entry = Entry(cache_dir, self._key(toolchain))
        site = Site(
            [str(entry.folder), self.own_headers],
            [*(str(each.parent) for each in files), *self.include_dirs],
            toolchain.programs,
            [*installations("as"), *installations("ld")],
        )
        found = entry.lookup(site, has_compiler=not toolchain.missing)
        if found is None:
            if toolchain.missing:
                raise CompileError(
                    f"{toolchain.missing}. The cache in {entry.folder.parent} has no build from "
                    "these sources, options and headers."
                )
            with entry.locked():
                found = entry.lookup(site, has_compiler=True)
                if found is None:
                    return self._build(toolchain, entry, site, verbose)
        return entry.library(found.library), found.warnings

    def _key(self, toolchain: Toolchain) -> object:
        sources = [(s.name, s.read_bytes()) if isinstance(s, Path) else s for s in self.sources]
        compiler = self.compiler and os.fspath(self.compiler)
        return self.version, compiler, toolchain.key(), self.cuda, len(self.include_dirs), sources

    def _build(
        self, toolchain: Toolchain, entry: Entry, site: Site, verbose: bool
    ) -> tuple[Path, str]:
        from dlspan._build import job  # A hit has no use for subprocess.

        suffix = ".cu" if self.cuda else ".cpp"
        sources = [
            each
            if isinstance(each, Path)
            else entry.write(f"source{index}{suffix}", each.encode(errors="surrogateescape"))
            for index, each in enumerate(self.sources)
        ]
        folders = [*self.include_dirs, self.own_headers]
        if headers := hiding_headers(self.options.defines):
            folders.append(str(entry.folder / "include"))
            for name, text in headers.items():
                entry.write(f"include/{name}", text.encode())
        code, warnings, inputs = job.build(toolchain, site, sources, folders, verbose)
        library = entry.store(code, ".so")
        if inputs is not None:
            entry.store(Manifest(library.stem, warnings, site, *inputs).encode(), ".json")
        return library, "" if verbose else warnings
