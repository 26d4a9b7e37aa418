"""Whose CUDA runtime a kernel library asks about errors. These are built without nvcc."""

import ctypes
import shutil
from pathlib import Path

import pytest
from producers import driver, unordered

import dlspan

SOURCE = """
    #include <dlspan/dlspan.hpp>
    void run(dlspan::DeviceSpan<float, 2>, std::int64_t step) {
      if (step != 0) reinterpret_cast<void (*)()>(step)();
    #ifdef LAUNCHES
      void launch();
      launch();
    #endif
    }
    DLSPAN_EXPORT(run, "x[m, n], step = 0");
    int on_host() { return 1; }
    DLSPAN_EXPORT(on_host, "");
"""
# What `<<<>>>` comes to, in a file that knows nothing of dlspan.
LAUNCHER = """
    struct Dim3 { unsigned x = 1, y = 1, z = 1; };
    extern "C" int cudaLaunchKernel(const void*, Dim3, Dim3, void**, unsigned long, void*);
    void launch() { cudaLaunchKernel(reinterpret_cast<void*>(launch), {}, {}, {}, 0, {}); }
"""


def failing_with(error):
    """A C function that leaves `error` in the stand-in's runtime, which is a global one."""

    def step():
        driver.fail_next("cuCtxSynchronize", error)
        ctypes.CDLL(None).cudaDeviceSynchronize()

    return ctypes.CFUNCTYPE(None)(step)


def run(lib, step):
    return lib.run(unordered(), ctypes.cast(step, ctypes.c_void_p).value)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs CUDA's static runtime")
def test_the_real_static_runtime_which_cannot_start_here_fails_the_call():
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1]
    folders = [f"-L{toolkit / each}" for each in ("lib64", "lib")]
    options = {"link_flags": [*folders, "-lcudart_static", "-ldl"], "defines": {"LAUNCHES": 1}}
    lib = dlspan.compile([SOURCE, LAUNCHER], flags=["-O0"], **options)
    with pytest.raises(RuntimeError, match=r"run\(\): a launch .* failed with cudaError\w+: "):
        lib.run(unordered())
    assert lib.on_host() == 1


def test_a_runtime_that_the_library_does_not_link_is_left_alone():
    run(dlspan.compile(SOURCE, flags=["-O0"]), failing_with(1))
    assert ctypes.CDLL(None).cudaGetLastError() == 1


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (1, RuntimeError, "a launch or another CUDA call failed with cudaErrorInvalidValue"),
        (2, MemoryError, "cudaErrorMemoryAllocation"),
        (
            700,
            RuntimeError,
            "may be from before this call, has failed with cudaErrorIllegalAddress",
        ),
    ],
)
def test_the_error_of_a_shared_runtime_has_its_class_and_its_blame(code, error, message):
    link_flags = ["-Wl,--no-as-needed", driver._library._name]
    lib = dlspan.compile(SOURCE, flags=["-O0"], link_flags=link_flags)
    with pytest.raises(error, match=message):
        run(lib, failing_with(code))
