"""What the tests of dlspan.build share. Plain C functions compile fastest."""

import ctypes
import shutil
import subprocess

import pytest

EXPORT = 'extern "C" __attribute__((visibility("default")))'
AWKWARD = "a b $HOME #1, é'"

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
compilers = pytest.mark.parametrize("compiler", [c for c in ("g++", "clang++") if shutil.which(c)])


def source(expression, *lines):
    return "\n".join([*lines, f"{EXPORT} int answer() {{ return {expression}; }}\n"])


def answer(library):
    return ctypes.CDLL(library).answer()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def header(path, value):
    return write(path, f"#define VALUE {value}\n")


class Spy:
    """A compiler that counts its runs, and runs shell commands around its first compile."""

    def __init__(self, folder, before=":", after=":"):
        self.log = write(folder / "spy.log", "")
        self.path = write(
            folder / "spy",
            f"""#!/bin/sh
            echo "$*" >> {self.log}
            case "$*" in *" -c "*) mkdir {folder}/once 2>/dev/null && first=1;; esac
            if [ "$first" ]; then {before}; fi
            c++ "$@" || exit
            if [ "$first" ]; then {after}; fi
            """,
        )
        self.path.chmod(0o755)

    @property
    def runs(self):
        return self.log.read_text().splitlines()

    @property
    def builds(self):
        return sum("-shared" in run for run in self.runs)


def archive(path, value, options="rcs"):
    """A static library, and beside it its one object, in which `part()` returns `value`."""
    member = path.with_suffix(".o")
    path.parent.mkdir(parents=True, exist_ok=True)
    text = f"int part() {{ return {value}; }}".encode()
    subprocess.run(["c++", "-fPIC", "-c", "-xc++", "-", "-o", member], input=text, check=True)
    if options:
        subprocess.run(["ar", options, path, member], check=True)
