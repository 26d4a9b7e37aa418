"""PyTorch on CUDA: host cost over an idle driver

Nanoseconds of host time. The tensors, streams and allocator are PyTorch's own, over a driver that
does no device work, so these say nothing of a GPU or of the time that a real driver adds. A kernel
is a host function that takes the current stream and works on the memory. Every contender checks
dtype, device, rank, layout and shape, and keeps the GIL; only dlspan also checks for overlap and
makes the device current. Both launches take cuda.core's config and stream, which is PyTorch's
current one. cuda.core's `launch` takes no mdspan, so it gets three bare pointers. Its views are
told that stream, or with "unordered" to order nothing.
"""

from functools import partial
from typing import Any

import cuda.core
import numpy as np
import torch
import tvm_ffi
from cuda.core.utils import StridedMemoryView

import dlspan

from ..arrays import SMALL, addition, packed_heads
from ..case import FLOOR, OURS, Call, Case, Trial, faster, versus
from ..idle import IDLE, DeviceArrays, launches_on, take_launch_arguments
from ..libraries import dlspan_kernel, extension, tvm_ffi_kernel

ARRAYS = DeviceArrays(partial(torch.empty, device="cuda"), torch.Tensor.data_ptr)
UNORDERED = "cuda.core unordered"


def missing() -> str | None:
    """Why this topic cannot run here, if it cannot."""
    return None if str(torch.version.cuda).startswith("13.") else "it needs PyTorch for CUDA 13"


def current_stream() -> int:
    return torch.cuda.current_stream().cuda_stream


def kernels(name: str, args: list[Any]) -> dict[str, Call]:
    return {
        OURS: Call(dlspan_kernel("cuda", name), args),
        "tvm-ffi": Call(tvm_ffi_kernel("cuda", name), args),
    }


def add(*, side_stream: bool = False) -> Trial:
    if side_stream:
        torch.cuda.set_stream(torch.cuda.Stream())
    args, check = addition(ARRAYS.owner, SMALL, make=ARRAYS.floats)
    calls = {**kernels("add", args), FLOOR: Call(extension("c_cuda").add_on_stream, args)}
    return Trial(calls, launches_on(current_stream(), check))


def packed() -> Trial:
    args, check = packed_heads(ARRAYS.owner, ARRAYS.floats)
    return Trial(kernels("rotate", args), launches_on(current_stream(), check))


def negate() -> Trial:
    values = ARRAYS.floats(SMALL)
    x = ARRAYS.owner(values)
    negate_into, empty_like = tvm_ffi_kernel("cuda", "negate_into"), torch.empty_like

    def wrapped(x: torch.Tensor) -> torch.Tensor:
        y = empty_like(x)
        negate_into(x, y)
        return y

    def check(call: Call) -> None:
        # The allocator hands out the block that holds the last contender's answer.
        values[:] += 1
        y = call()
        assert (type(y), y.device) == (torch.Tensor, x.device)
        np.testing.assert_array_equal(y.cpu().numpy(), -values, strict=True)

    calls = {**kernels("negate", [x]), "tvm-ffi wrapped": Call(wrapped, [x])}
    return Trial(calls, launches_on(current_stream(), check))


def view() -> Trial:
    x = ARRAYS.owner(ARRAYS.floats(SMALL))

    def check(call: Call) -> None:
        y = torch.from_dlpack(call())
        assert (y.data_ptr(), y.shape, y.dtype) == (x.data_ptr(), x.shape, x.dtype)
        assert y.device == x.device

    calls = {
        OURS: Call(dlspan.view, [x]),
        "tvm-ffi": Call(tvm_ffi.from_dlpack, [x]),
        UNORDERED: Call(StridedMemoryView.from_dlpack, [x, -1]),
    }
    return Trial(calls, check)


def launch() -> Trial:
    device = cuda.core.Device(0)
    device.set_current()
    stream, config = device.create_stream(), cuda.core.LaunchConfig(grid=1, block=SMALL)
    handle = int(stream.handle)
    torch.cuda.set_stream(torch.cuda.ExternalStream(handle))
    tensors = [ARRAYS.owner(ARRAYS.floats(SMALL)) for _ in range(3)]
    # The idle driver takes any code, and reads the parameters' sizes from a kernel's name.
    code = cuda.core.ObjectCode.from_cubin(b"idle")
    on_mdspans, on_pointers = code.get_kernel("add_24_24_24"), code.get_kernel("add_8_8_8")
    our_view, our_launch = dlspan.view, dlspan.launch
    their_view, their_launch = StridedMemoryView.from_dlpack, cuda.core.launch

    def ours(a: Any, b: Any, out: Any) -> None:
        a, b, out = our_view(a).as_mdspan(), our_view(b).as_mdspan(), our_view(out).as_mdspan()
        our_launch(stream, config, on_mdspans, a, b, out)

    def theirs(a: Any, b: Any, out: Any, order: int) -> None:
        a, b, out = their_view(a, order), their_view(b, order), their_view(out, order)
        their_launch(stream, config, on_pointers, a.ptr, b.ptr, out.ptr)

    def check(call: Call) -> None:
        launches_on(handle, Call.__call__)(call)
        axes = [SMALL, 1] if call.function is ours else []
        assert take_launch_arguments() == [w for x in tensors for w in [x.data_ptr(), *axes]]

    calls = {
        OURS: Call(ours, tensors),
        "cuda.core": Call(theirs, [*tensors, handle]),
        UNORDERED: Call(theirs, [*tensors, -1]),
    }
    return Trial(calls, check)


case = partial(Case, environment=IDLE)

# The chart shows a title without its topic, so those of headlines carry the label.
CASES = [
    case(
        "three torch CUDA tensors (host cost over an idle driver)",
        add,
        [faster(4, "tvm-ffi")],
        headline=True,
    ),
    case(
        "three torch CUDA tensors on a side stream",
        partial(add, side_stream=True),
        [faster(4, "tvm-ffi")],
    ),
    case(
        "packed CUDA q, k and v, written in place (host cost over an idle driver)",
        packed,
        [faster(3, "tvm-ffi")],
        headline=True,
    ),
    case("torch CUDA tensor in, new one out", negate, [faster(1.5, "tvm-ffi", "tvm-ffi wrapped")]),
    case("view of a torch CUDA tensor", view, [faster(3, "tvm-ffi"), versus(UNORDERED)]),
    case(
        "three views, their mdspans and a launch",
        launch,
        [faster(3.5, "cuda.core"), versus(UNORDERED)],
    ),
]
