"""An export of a view keeps the view's duties to streams, without keeping its tensor."""

import weakref

import torch
from cuda_standin import driver

import dlspan


def test_export_orders_the_producers_stream_when_it_is_released(x):
    stream = torch.cuda.Stream(x.device)
    tensor = x.detach()
    alive = weakref.ref(tensor)
    view = dlspan.view(tensor, stream=stream)[:]
    capsule = view.__dlpack__(stream=-1, max_version=(1, 0))
    driver.fill(stream.cuda_stream, view.ptr, 4, 7)
    del view, tensor
    assert alive() is None
    del capsule
    assert x.tolist() == [7] * 4
