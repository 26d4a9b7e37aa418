"""A debug build fills new device memory with NaN, in the order of the call's stream."""

import os
from pathlib import Path

import numpy as np
from producers import driver, on_stream, peek

import dlspan


def test_new_device_tensors_are_nan():
    source = Path(__file__).resolve().parents[1] / "kernels/careless.cpp"
    link_flags = ["-Wl,--no-as-needed", os.environ["DLSPAN_STANDIN_DRIVER"]]
    lib = dlspan.compile(source, link_flags=link_flags, debug=True)
    results = lib.forget_on_device(on_stream(driver.stream()))
    assert not any(np.isnan(peek(each)).any() for each in results)
    driver.finish()
    assert [np.isnan(peek(each)).all() for each in results] == [True, True]
