"""Finding and running the compiler: GCC, Clang, or nvcc over one of them."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dlspan._build.inputs import Inputs, change_times, observe

_DEFAULT_FLAGS = ("-std=c++20", "-O3", "-fPIC", "-fvisibility=hidden")
_DEFAULT_LINK_FLAGS = ("-shared", "-Wl,-z,defs")

# The variables that change what a compiler or a linker makes.
_ENVIRONMENT = (
    "COMPILER_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "GCC_EXEC_PREFIX",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
)


class ToolError(Exception):
    """A tool is missing or has failed."""


class Options(NamedTuple):
    flags: tuple[str, ...]
    link_flags: tuple[str, ...]
    preprocessor: tuple[str, ...]


class Toolchain:
    """A compiler that takes GCC's options. `programs` names what `command` may run."""

    def __init__(
        self, command: Sequence[str], programs: Sequence[str], options: Options, verbose: bool
    ) -> None:
        self._command = (*command, *_DEFAULT_FLAGS)
        self._programs = programs
        self._options = options
        self._verbose = verbose

    def identity(self) -> object:
        """All that decides the output, apart from the files read. Runs nothing."""
        is_native = any(word.endswith("=native") for word in (*self._command, *self._options.flags))
        return (
            self._command,
            self._options,
            [_installations(program) for program in self._programs],
            [os.environ.get(name) for name in _ENVIRONMENT],
            os.uname().machine,
            _processor() if is_native else None,
        )

    def build(self, sources: Sequence[Path]) -> tuple[bytes, Inputs | None]:
        """Returns the library's bytes, and its inputs unless they changed during the build."""
        with (
            tempfile.TemporaryDirectory(prefix="dlspan-") as work,
            ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
        ):
            stems = [f"{work}/{index}" for index in range(len(sources))]
            commands = list(map(self._compile_command, sources, stems))

            # Inputs are recorded before compiling and checked after it, which needs no clock.
            search_path = set().union(*pool.map(self._scan, commands, stems))
            inputs = None
            with suppress(OSError):
                times = change_times(_files_read(stems))
                inputs = observe(times, search_path, self._files_in_flags())

            objects = list(pool.map(self._compile, commands, stems))
            library = self._link(objects, f"{work}/library.so")

            with suppress(OSError):
                if inputs and times == change_times(_files_read(stems)) and inputs.still_hold():
                    return library, inputs
            return library, None

    def _compile_command(self, source: Path, stem: str) -> list[str]:
        options = self._options
        return [*self._command, *options.preprocessor, *options.flags, "-x", "c++", str(source)]

    def _scan(self, command: list[str], stem: str) -> list[str]:
        """Lists a source's headers in `stem`.d, and returns the folders searched for them."""
        report = _run([*command, "-M", "-MT", "x", "-MF", f"{stem}.d", "-Wp,-v"], LC_ALL="C").stdout
        found = re.findall(rb'^(?: (.+)|ignoring nonexistent directory "(.+)")$', report, re.M)
        return [os.fsdecode(present or absent) for present, absent in found]

    def _compile(self, command: list[str], stem: str) -> str:
        self._check([*command, "-c", "-o", f"{stem}.o", "-MD", "-MT", "x", "-MF", f"{stem}.d"])
        return f"{stem}.o"

    def _link(self, objects: list[str], output: str) -> bytes:
        flags, link_flags, _ = self._options
        command = [*self._command, *_DEFAULT_LINK_FLAGS, *flags]
        self._check([*command, "-o", output, *objects, *link_flags])
        return Path(output).read_bytes()

    def _check(self, command: list[str]) -> None:
        result = _run(command)
        output = result.stdout.decode(errors="backslashreplace")
        if self._verbose:
            print(f"{shlex.join(command)}\n{output}", end="", file=sys.stderr)
        if result.returncode != 0:
            raise ToolError(
                f"{Path(command[0]).name} failed with status {result.returncode}:\n\n"
                f"{output}\nThe command was: {shlex.join(command)}"
            )

    def _files_in_flags(self) -> Iterator[str]:
        """What may name an object file, a static library or a file of options."""
        words = (*self._options.flags, *self._options.link_flags)
        folders = [*_values("-L", words), *os.environ.get("LIBRARY_PATH", "").split(os.pathsep)]
        for folder, name in itertools.product(filter(None, folders), _values("-l", words)):
            yield f"{folder}/{name[1:]}" if name.startswith(":") else f"{folder}/lib{name}.a"
        for word in words:
            for part in word.split(",") if word.startswith("-Wl,") else [word]:
                # A shared library is read when ours is loaded, and may be very large.
                if not part.startswith("-") and ".so" not in Path(part).suffixes:
                    yield part.removeprefix("@")


class _Nvcc(Toolchain):
    # nvcc splits values at commas, and pastes paths and macros into shell commands. So ours reach
    # the host compiler in files that nvcc never reads itself.
    def _compile_command(self, source: Path, stem: str) -> list[str]:
        escaped = (re.sub(r"""[\s\\'"]""", r"\\\g<0>", word) for word in self._options.preprocessor)
        Path(f"{stem}.options").write_bytes(os.fsencode("\n".join(escaped)))
        unit = Path(stem + (".cu" if source.suffix == ".cu" else ".cpp"))
        unit.write_bytes(os.fsencode(f'#include "{source}"\n'))
        return [*self._command, f"-Xcompiler=@{stem}.options", *self._options.flags, str(unit)]


def find(
    compiler: str | os.PathLike[str] | None, needs_nvcc: bool, options: Options, verbose: bool
) -> Toolchain:
    """The toolchain around `compiler`: a path, or a command such as "ccache g++ -m64"."""
    command = _split(compiler)
    nvcc = command if any(Path(word).name == "nvcc" for word in command) else None
    if nvcc or not command:
        command = _split(os.environ.get("CXX")) or ["c++"]
    programs = list(itertools.takewhile(lambda word: not word.startswith("-"), command))
    if not programs or not shutil.which(programs[0]):
        raise ToolError(
            f"the C++ compiler {command[0]!r} was not found: install GCC or Clang, "
            "or name one with compiler= or CXX"
        )
    if not nvcc and not needs_nvcc:
        return Toolchain(command, programs, options, verbose)
    nvcc = nvcc or _find_nvcc()
    host = ["-forward-unknown-to-host-compiler", "-ccbin", *command[len(programs) - 1 :]]
    return _Nvcc([*nvcc, *host], [*nvcc, *programs], options, verbose)


def _find_nvcc() -> list[str]:
    if command := _split(os.environ.get("CUDACXX")):
        return command
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    if path := shutil.which("nvcc") or shutil.which(f"{home}/bin/nvcc"):
        return [path]
    raise ToolError("CUDA sources need nvcc: put it on PATH, or set CUDA_HOME or CUDACXX")


def _split(command: str | os.PathLike[str] | None) -> list[str]:
    if not command:
        return []
    if isinstance(command, os.PathLike) or shutil.which(command):
        return [os.fspath(command)]
    return shlex.split(command)


def _installations(program: str) -> list[tuple[Path, int, int]]:
    # Every match on PATH counts, since the first may be a wrapper such as ccache.
    matches = (shutil.which(program, path=folder) for folder in os.get_exec_path())
    paths = dict.fromkeys(Path(match).resolve() for match in matches if match)
    return [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def _processor() -> list[str]:
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.M)


def _run(command: list[str], **environment: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | environment,
        )
    except OSError as error:
        raise ToolError(f"cannot run {command[0]!r}: {error.strerror}") from None


def _files_read(stems: Sequence[str]) -> Iterator[str]:
    """The prerequisites in the make rules `stem`.d, without our own temporary files."""
    for stem in stems:
        rule = os.fsdecode(Path(f"{stem}.d").read_bytes()).replace("\\\n", " ").partition(":")[2]
        for word in re.findall(r"(?:\\[ \t]|[^ \t\n])+", rule):
            path = re.sub(r"\\(?=[ \t#])", "", word).replace("$$", "$")
            if not path.startswith(stem):
                yield path


def _values(option: str, words: Sequence[str]) -> Iterator[str]:
    for word, following in itertools.pairwise([*words, ""]):
        if word.startswith(option):
            yield word.removeprefix(option) or following
