"""The architectures of the GPUs that this process can see. It also runs as a script."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

_NOT_INITIALIZED = 3
_MAJOR, _MINOR = 75, 76  # Device attributes.


def visible() -> tuple[str, ...]:
    """Such as ("sm_90",). Empty if there is no driver, or no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED:
        return _ask(driver)
    return _ask_elsewhere(
        os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER")
    )


def _ask(driver: ctypes.CDLL) -> tuple[str, ...]:
    def answer(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        failed = getattr(driver, function)(ctypes.byref(value), *arguments)
        return 0 if failed else value.value

    if driver.cuInit(0) != 0:
        return ()
    devices = [answer("cuDeviceGet", index) for index in range(answer("cuDeviceGetCount"))]
    attribute = functools.partial(answer, "cuDeviceGetAttribute")
    numbers = {10 * attribute(_MAJOR, each) + attribute(_MINOR, each) for each in devices}
    return tuple(f"sm_{number}" for number in sorted(numbers) if number)


@functools.cache
def _ask_elsewhere(*settings: str | None) -> tuple[str, ...]:
    """Starting the driver here would settle `settings`, and leave a forked child without CUDA."""
    import subprocess

    try:
        output = subprocess.check_output([sys.executable or "", "-I", "-S", __file__], text=True)
    except (OSError, subprocess.CalledProcessError):
        return _ask(ctypes.CDLL("libcuda.so.1"))
    return tuple(output.split())


if __name__ == "__main__":
    print(*_ask(ctypes.CDLL("libcuda.so.1")))
