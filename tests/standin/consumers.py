"""Ways to queue y = 2 * x on the stream `work`, where x is any array and y a view."""

import cupy
import torch
from cuda_standin import require_torch
from producers import double

import dlspan


class Protocol:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


def by_call(lib, work, x, y):
    with dlspan.use_stream(work):
        lib.twice(x, y=y)


def by_launch(lib, work, x, y):
    double(work, dlspan.view(x), y)


def by_view_on_the_stream(lib, work, x, y):
    view = dlspan.view(x, stream=work)
    assert view.stream == work
    double(work, dlspan.view(view, stream=-1), y)


def by_copy(lib, work, x, y):
    y.copy_from(x, stream=work)
    double(work, y, y)


def by_cupy_import(lib, work, x, y):
    view = dlspan.view(x)
    with cupy.cuda.Stream.from_external(Protocol(work)):
        array = view.to("cupy")
    double(work, dlspan.view(array, stream=-1), y)


def by_torch_import(lib, work, x, y):
    require_torch()
    view = dlspan.view(x)
    with torch.cuda.stream(torch.cuda.ExternalStream(work)):
        tensor = view.to("torch")
    double(work, dlspan.view(tensor, stream=-1), y)
