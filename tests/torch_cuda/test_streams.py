"""A call on PyTorch's tensors runs on PyTorch's current stream, which needs no ordering."""

import pytest
import torch

import dlspan.torch


@pytest.fixture(params=["default_stream", "side_stream"])
def stream(request, device):
    if request.param == "side_stream":
        return request.getfixturevalue("side_stream")
    return torch.cuda.default_stream(device)


@pytest.fixture(params=["direct", "operator"])
def bind(request):
    return dlspan.torch.register if request.param == "operator" else lambda kernel: kernel


def test_call_gets_the_current_stream_of_its_tensors_device(lib, bind, x, stream):
    assert bind(lib.where)(x, x) == (stream.cuda_stream, x.device.index)
    assert torch.cuda.current_device() == 0


def test_call_follows_a_change_of_stream(lib, bind, x):
    for stream in torch.cuda.Stream(x.device), torch.cuda.Stream(x.device):
        with torch.cuda.stream(stream):
            assert bind(lib.where)(x, x)[0] == stream.cuda_stream
    assert bind(lib.where)(x, x)[0] == 0


@pytest.mark.usefixtures("stream")
def test_call_on_the_current_stream_makes_no_event_and_never_waits(lib, bind, x, driver):
    before = driver.idle_events(), driver.idle_waits()
    bind(lib.where)(x, x)
    bind(lib.declared)(x, 4)
    bind(lib.returned)(x, 4)
    assert (driver.idle_events(), driver.idle_waits()) == before


@pytest.mark.usefixtures("stream")
def test_call_on_a_chosen_stream_is_ordered_by_events_and_never_waits(lib, x, driver):
    chosen = torch.cuda.Stream(x.device)
    events, waits = driver.idle_events(), driver.idle_waits()
    with dlspan.use_stream(chosen):
        assert lib.where(x, x) == (chosen.cuda_stream, x.device.index)
    assert driver.idle_events() > events
    assert driver.idle_waits() == waits
