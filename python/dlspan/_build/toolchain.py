"""Finding the compiler, and what it takes: GCC, Clang, or nvcc over one of them. Runs nothing."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dlspan._build.defines import Define

_DEFAULT_FLAGS = ("-std=c++20", "-O3", "-fPIC", "-fvisibility=hidden")

# The variables that change what a compiler or a linker makes.
_ENVIRONMENT = (
    "CCC_OVERRIDE_OPTIONS",
    "COMPILER_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CUDAFE_FLAGS",
    "GCC_EXEC_PREFIX",
    "LDEMULATION",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
    "NIX_CFLAGS_COMPILE",
    "NIX_LDFLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "PTXAS_FLAGS",
)


class Options(NamedTuple):
    flags: tuple[str, ...]
    link_flags: tuple[str, ...]
    defines: tuple[Define, ...]


class Toolchain:
    """A compiler that takes GCC's options."""

    dry_run = "-###"

    def __init__(
        self, command: Sequence[str], programs: Sequence[str], options: Options, missing: str | None
    ) -> None:
        """`programs` names what `command` may run. `missing` says why it cannot."""
        self.command = [*command, *_DEFAULT_FLAGS]
        self.options = options
        self.missing = missing
        self.programs = {name: installations(name) for name in programs}

    def debug(self) -> None:
        """Makes the defaults those of a debug build. nvcc warns of a second -O."""
        self.command = [word for word in self.command if word != "-O3"]
        self.command += ["-g", "-DDLSPAN_DEBUG=1"]

    def words(self) -> list[str]:
        """All the options that the user gave, with those in files."""
        given = [word for word in self.command if word not in self.programs]
        given += re.split(r"\s+", os.environ.get("NVCC_PREPEND_FLAGS", ""))
        given += re.split(r"\s+", os.environ.get("NVCC_APPEND_FLAGS", ""))
        return list(_with_option_files([*given, *self.options.flags, *self.options.link_flags], []))

    def key(self) -> object:
        """All that decides the output, apart from the programs and the files that they read."""
        is_native = any(word.endswith("=native") for word in self.words())
        return (
            [word for word in self.command if word not in self.programs],
            self.options,
            [os.environ.get(name) for name in _ENVIRONMENT],
            os.uname().machine,
            _processor() if is_native else None,
        )

    def for_source(self, source: Path, folders: Sequence[str], stem: str) -> list[str]:
        """The command for one source, short of what to make of it. It may write `stem`.*."""
        preprocessor = [
            *(f"-I{each}" for each in folders),
            *(d.option for d in self.options.defines),
        ]
        return [*self.command, *preprocessor, *self.options.flags, "-x", "c++", str(source)]

    def for_host(self, *words: str) -> list[str]:
        """Options that are meant for the C++ compiler."""
        return list(words)


class _Nvcc(Toolchain):
    dry_run = "--dryrun"

    def debug(self) -> None:
        super().debug()
        if not {"-G", "--device-debug"} & {*self.words()}:
            self.command.append("-lineinfo")

    # nvcc splits values at commas, and pastes paths and macros into shell commands. So ours reach
    # the host compiler in files that nvcc never reads itself.
    def for_source(self, source: Path, folders: Sequence[str], stem: str) -> list[str]:
        # A kernel's own macros come after the CUDA headers that nvcc adds, which have names such as
        # T. A header that an option adds comes before the source, and may need them.
        adds_header = any(re.search(r"-include($|[=,])", w) for w in self.words())
        late = [each for each in self.options.defines if each.own_name and not adds_header]
        early = [each.option for each in self.options.defines if each not in late]
        words = [*(f"-I{each}" for each in folders), *early]
        escaped = (re.sub(r"""[\s\\'"]""", r"\\\g<0>", word) for word in words)
        Path(f"{stem}.options").write_bytes(os.fsencode("\n".join(escaped)))
        macros = "".join(each.directive for each in late)
        unit = Path(stem + (".cu" if source.suffix == ".cu" else ".cpp"))
        unit.write_bytes(os.fsencode(f'{macros}#include "{source}"\n'))
        return [*self.command, f"-Xcompiler=@{stem}.options", *self.options.flags, str(unit)]

    def for_host(self, *words: str) -> list[str]:
        return [f"-Xcompiler={word}" for word in words]


def find(compiler: str | os.PathLike[str] | None, needs_nvcc: bool, options: Options) -> Toolchain:
    """The toolchain around `compiler`: a path, or a command such as "ccache g++ -m64"."""
    command = _split(compiler)
    nvcc = command if any(Path(word).name == "nvcc" for word in command) else None
    if nvcc or not command:
        command = _split(os.environ.get("CXX")) or ["c++"]
    programs = programs_of(command)
    missing = None
    if not programs or not shutil.which(programs[0]):
        missing = (
            f"the C++ compiler {command[0]!r} was not found: install GCC or Clang, "
            "or name one with compiler= or CXX"
        )
    if not nvcc and not needs_nvcc:
        return Toolchain(command, programs, options, missing)
    nvcc = nvcc or _split(os.environ.get("CUDACXX")) or [_default_nvcc()]
    if not shutil.which(nvcc[0]):
        missing = missing or (
            f"cannot run {nvcc[0]!r}. CUDA sources need nvcc: put it on PATH, or set CUDA_HOME or "
            "CUDACXX"
        )
    host = ["-forward-unknown-to-host-compiler", "-ccbin", *command[len(programs) - 1 :]]
    return _Nvcc([*nvcc, *host], [*programs_of(nvcc), *programs], options, missing)


def installations(program: str) -> list[str]:
    """Every match on PATH counts, since the first may be a wrapper such as ccache."""
    folders = [""] if "/" in program else [f"{each or '.'}/" for each in os.get_exec_path()]
    matches = (each + program for each in folders if os.access(each + program, os.X_OK))
    return list(dict.fromkeys(map(os.path.realpath, matches)))


def programs_of(command: Sequence[str]) -> list[str]:
    return list(itertools.takewhile(lambda word: not word.startswith("-"), command))


def _default_nvcc() -> str:
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return "nvcc" if shutil.which("nvcc") else shutil.which(f"{home}/bin/nvcc") or "nvcc"


def _split(command: str | os.PathLike[str] | None) -> list[str]:
    if not command:
        return []
    if isinstance(command, os.PathLike) or shutil.which(command):
        return [os.fspath(command)]
    return shlex.split(command)


def _processor() -> list[str]:
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.M)


def _with_option_files(words: Iterable[str], seen: list[str]) -> Iterator[str]:
    """No tool reports the files of options that it reads."""
    for word in filter(None, words):
        for part in word.split(",") if re.match(r"-W[alp],", word) else [word]:
            yield part
            found = re.fullmatch(r"(?:-X\w+=)?@(.+)", part)
            if found and found[1] not in seen:
                seen.append(found[1])
                with suppress(OSError, ValueError):
                    inner = shlex.split(os.fsdecode(Path(found[1]).read_bytes()))
                    yield from _with_option_files(inner, seen)
