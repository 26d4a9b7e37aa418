"""Where the nvidia-cuda-runtime and nvidia-cuda-cccl packages keep their headers."""

import importlib.util
from pathlib import Path

_ROOTS = importlib.util.find_spec("nvidia").submodule_search_locations
CUDA = next(
    path for root in _ROOTS if (path := Path(root, "cu13/include")).joinpath("cccl").exists()
)
CCCL = CUDA / "cccl"

#: For a host compiler, which would otherwise warn about these headers.
HOST_FLAGS = ("-O0", "-Wall", "-Wextra", "-Werror", "-isystem", str(CCCL), "-isystem", str(CUDA))
