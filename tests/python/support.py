"""What the tests share. The frameworks are plain imports, so a missing one is a failure."""

import functools
import re
import subprocess
import sys
import sysconfig
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import dlspan

ROOT = Path(__file__).resolve().parents[2]
STRICT = ("-O1", "-Wall", "-Wextra", "-Werror")
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# What the oldest row of `make test-matrix` lacks.
OLD_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.1.0"  # DLPack 1.0, so read-only tensors
OLD_TORCH = torch.__version__ < "2.9"  # DLPack 1.0, and float8 in it
LATEST_TORCH = torch.__version__ >= "2.16"
OLD_JAX = jax.__version_info__ < (0, 10)  # the adapter, and tensors that are not row-major
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


class Framework(NamedTuple):
    name: str
    array_type: type
    array: Callable  # a new array with the values of a NumPy one


FRAMEWORKS = {
    "numpy": Framework("numpy", np.ndarray, np.array),
    "torch": Framework("torch", torch.Tensor, lambda x: torch.from_numpy(np.array(x))),
    "jax": Framework("jax", jax.Array, jnp.array),
}


@functools.cache
def kernels(name):
    """The library of tests/kernels/NAME.cpp."""
    return dlspan.compile(ROOT / "tests/kernels" / f"{name}.cpp", flags=STRICT)


def run_python(script, **options):
    """The output of a script in a new process, which must exit cleanly and print no error."""
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    # Dynamo imports Triton, which reports leaks of its own at exit in a free-threaded Python.
    errors = re.sub(r"(?s)nanobind: leaked .*triton\._C.*", "", result.stderr)
    assert (result.returncode, errors) == (0, ""), result.stderr
    return result.stdout


def rand(*shape, grad=False):
    return torch.randn(shape, dtype=torch.float64, requires_grad=grad)


def compiled(function, backend="aot_eager"):
    result = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    if not OLD_TORCH:
        return result
    implied = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    return torch._dynamo.config.patch(implied)(result)
