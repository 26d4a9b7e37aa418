"""What the driver gets from the `<<<>>>` of a library that nvcc built."""

import struct
from pathlib import Path

import pytest
import torch
from cuda_standin import driver

import dlspan.torch


@pytest.fixture(scope="module")
def exported():
    source = Path(__file__).resolve().parents[2] / "gpu/exported.cu"
    return driver.compile_cuda(source)


def test_launch_arrives_with_its_device_stream_and_bytes(exported, bind, device, side_stream):
    x = torch.arange(1200.0).to(device).view(300, 4)[:, 1:]
    y = bind(exported.transpose)(x)
    launch = driver.last_launch()
    assert (launch.device, launch.stream) == (device.index, side_stream.cuda_stream)
    assert (b"transpose_kernel" in launch.name, launch.grid[0], launch.block[0]) == (True, 3, 128)
    # Each mdspan is a pointer, two extents and two strides.
    assert list(struct.iter_unpack("P4i", launch.arguments)) == [
        (x.data_ptr(), 300, 3, 4, 1),
        (y.data_ptr(), 3, 300, 300, 1),
    ]
    assert y.tolist() == torch.arange(1200.0).view(300, 4)[:, 1:].T.tolist()


def test_launch_goes_to_a_chosen_stream(exported, bind, x):
    with dlspan.use_stream(chosen := torch.cuda.Stream(x.device)):
        y = bind(exported.twice)(x)
    launch = driver.last_launch()
    assert (launch.device, launch.stream) == (x.device.index, chosen.cuda_stream)
    assert y.tolist() == [2, 4, 6, 8]
