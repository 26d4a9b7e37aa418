"""The environments of `make test-matrix` and `make wheels`, which are kept between runs."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from subprocess import STDOUT, check_call
from typing import IO, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
KEPT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dlspan-dev")


class Shell(NamedTuple):
    """Runs commands in the checkout, with their output in `log` if there is one."""

    log: IO[str] | None = None

    def __call__(self, *command: str | Path, **variables: str) -> None:
        environment = os.environ | variables
        check_call(command, cwd=ROOT, env=environment, stdout=self.log, stderr=STDOUT)


def kept(name: str, contents: str, create: Callable[[Path], None]) -> Path:
    """The folder that `create` fills, which it does again only when `contents` has changed."""
    prefix = KEPT / name
    stamp = prefix / "dlspan-contents.txt"
    if not stamp.exists() or stamp.read_text() != contents:
        shutil.rmtree(prefix, ignore_errors=True)
        create(prefix)
        stamp.write_text(contents)
    return prefix


def conda(run: Shell, name: str, packages: str, pypi: str = "") -> Path:
    """An environment of conda-forge's `packages`, and then PyPI's."""

    def create(prefix: Path) -> None:
        wanted = [*packages.split(), *(["uv"] if pypi else [])]
        run("micromamba", "create", "-yq", "--prefix", prefix, "-c", "conda-forge", *wanted)
        if pypi:
            python = prefix / "bin/python"
            run(prefix / "bin/uv", "pip", "install", "--quiet", "--python", python, *pypi.split())

    return kept(name, f"{packages} {pypi}", create)
