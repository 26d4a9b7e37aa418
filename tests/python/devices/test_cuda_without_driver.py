"""What works with no CUDA driver, and what the rest says."""

import ctypes

import cuda.core
import pytest

import dlspan
from support import run_python


def test_device_views_work_and_the_rest_names_the_driver():
    # Where there is a driver, it is made to fail for want of a device.
    output = run_python("""
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import numpy as np, dlspan

        buffer = dlspan.Buffer.from_handle(4096, 24, device="cuda:0")
        view = dlspan.StridedMemoryView.from_buffer(buffer, (2, 3))
        again = dlspan.view(view.T[::2].__dlpack__(max_version=(1, 0)))
        print(again.device, again.shape, len(bytes(again.as_mdspan())))
        with dlspan.use_stream(64):
            print(dlspan.current_stream(), dlspan.view(view, stream=-1).stream)
        for action in (
            lambda: dlspan.view(view, stream=64),
            lambda: dlspan.empty(3, "int8", "cuda"),
            lambda: view.copy_to(np.zeros((2, 3), "float32")),
            lambda: dlspan.launch(0, dlspan.LaunchConfig(grid=1, block=1), 64, view.as_mdspan()),
        ):
            try:
                action()
            except RuntimeError as error:
                print(str(error).partition(",")[0])
    """)
    assert output.splitlines() == [
        "cuda:0 (2, 2) 40",
        "64 None",
        *["this needs NVIDIA's CUDA driver"] * 4,
    ]


def test_a_config_has_the_fields_of_cuda_cores():
    fields = {"grid": (2, 3), "block": 64, "shmem_size": 16}
    ours, theirs = dlspan.LaunchConfig(**fields), cuda.core.LaunchConfig(**fields)
    for name in (name for name in dir(theirs) if not name.startswith("_")):
        assert getattr(ours, name) == getattr(theirs, name)
    assert repr(ours) == "LaunchConfig(grid=(2, 3, 1), block=(64, 1, 1), shmem_size=16)"


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"grid": 0}, ValueError, "grid takes values from 1"),
        ({"grid": (1, 2**32)}, ValueError, "to 4294967295"),
        ({"block": ()}, ValueError, "1 to 3 extents"),
        ({"cluster": (1, 1, 1, 1)}, ValueError, "1 to 3 extents"),
        ({"block": 1.5}, TypeError, "integer"),
        ({"shmem_size": -1}, ValueError, "shmem_size"),
        ({"cluster_scheduling_policy_preference": "FAST"}, ValueError, "'SPREAD'"),
        ({"stream": 0}, TypeError, "unexpected keyword"),
    ],
)
def test_a_bad_config_is_refused(fields, error, message):
    with pytest.raises(error, match=message):
        dlspan.LaunchConfig(**{"grid": 1, "block": 1} | fields)


def test_a_config_is_given_by_name():
    with pytest.raises(TypeError, match="by name"):
        dlspan.LaunchConfig(4, 128)
    with pytest.raises(TypeError, match="'block'"):
        dlspan.LaunchConfig(grid=4)


def test_cuda_cores_launch_still_takes_no_struct_as_the_docs_say():
    from cuda.core._kernel_arg_handler import ParamHolder

    class Struct(ctypes.Structure):
        _fields_ = (("data", ctypes.c_void_p), ("extent", ctypes.c_int64))

    for argument in (Struct(), bytes(16), dlspan.view(b"").as_mdspan()):
        with pytest.raises(TypeError, match="unsupported type"):
            ParamHolder([argument])
