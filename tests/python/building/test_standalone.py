"""examples/standalone: a C++ program that calls a kernel library with no Python."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import dlspan
from support import ROOT


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_program_gets_the_results_and_the_message_that_python_gets(tmp_path):
    package = Path(dlspan.__file__).parent / "cmake"
    run("cmake", "-S", ROOT / "examples/standalone", "-B", tmp_path, f"-Ddlspan_DIR={package}")
    run("cmake", "--build", tmp_path)
    program, library = tmp_path / "standalone", tmp_path / "libkernels.so"

    a, x = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([1, 0, -2])
    with pytest.raises(ValueError, match="n is 3") as refusal:
        dlspan.load(library).matvec(a, x[:2])
    assert run(program, library).splitlines() == [
        "allocated: {:g} {:g}".format(*a @ x),
        "given: {:g} {:g}".format(*0.5 * a @ x),
        f"refused: {refusal.value}",
    ]
    assert "python" not in run("ldd", program).lower().replace(str(tmp_path).lower(), "")
