"""Producers that are immutable, that copy, or that mean more than their memory."""

import sys
import types

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pint
import pytest
import torch

import dlspan
from consumers import assert_same, every_read, every_write
from dlpack_mocks import Managed, MockTable, Producer, Source, exported
from support import kernels

pytestmark = pytest.mark.readers


class Legacy:
    def __dlpack__(self, **options):
        return self.array.__dlpack__()


class FrozenBuffer(bytes, Legacy):
    pass


class FrozenInterface(Legacy):
    @property
    def __array_interface__(self):
        return self.array.__array_interface__ | {"data": (self.array.ctypes.data, True)}


class WritableBuffer(bytearray, Legacy):
    pass


def legacy(cls):
    producer = cls()
    producer.array = np.ones(2, np.float32)
    return producer


@every_write
@pytest.mark.parametrize("cls", [FrozenBuffer, FrozenInterface])
def test_legacy_capsule_is_read_only_if_another_protocol_says_so(clear, cls):
    with pytest.raises(ValueError, match="read-only"):
        clear(legacy(cls))
    writable = legacy(WritableBuffer)
    clear(writable)
    assert writable.array.tolist() == [0, 0]


@every_write
def test_tensorflows_tensor_is_read_only_even_with_no_buffer(clear, monkeypatch):
    ops = types.SimpleNamespace(EagerTensor=type("EagerTensor", (Legacy,), {}))
    monkeypatch.setitem(sys.modules, "tensorflow.python.framework.ops", ops)
    with pytest.raises(ValueError, match="read-only"):
        clear(legacy(ops.EagerTensor))


def test_producer_that_would_copy_is_told_not_to_for_a_write():
    class Copying:
        def __dlpack__(self, *, max_version=None, copy=None):
            if copy is False:
                raise BufferError("only a copy can be exported")
            return np.ones(2, np.float32).__dlpack__()

    assert kernels("probes").clone(Copying()).tolist() == [1, 1]
    for clear in (kernels("probes").clear, dlspan.view(np.float32(0)).copy_to):
        with pytest.raises(BufferError, match="only a copy"):
            clear(Copying())


def test_producer_that_does_not_know_copy_still_gives_its_flags():
    class Partial:
        def __dlpack__(self, *, max_version=None):
            return Source(flags=1).capsule(legacy=max_version is None)

    with pytest.raises(ValueError, match="read-only"):
        kernels("probes").clear(Partial())


@every_read
def test_units_are_not_dropped(read):
    length = pint.UnitRegistry(None).Quantity(np.ones(2))
    with pytest.raises(BufferError, match="units"):
        read(length)
    assert read(length.magnitude).tolist() == [1, 1]


class Proxy:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@every_read
def test_proxy_is_read_as_the_array_inside_it(read):
    assert read(Proxy(torch.ones(2))).tolist() == [1, 1]
    assert dlspan.view(Proxy(jnp.ones(2))).readonly
    with pytest.raises(BufferError, match="mask"):
        read(Proxy(np.ma.array([1.0], mask=[True])))
    with pytest.raises(BufferError, match="negated"):
        read(Proxy(torch.tensor([1j]).conj().imag))


@every_read
@pytest.mark.skipif(not hasattr(ml_dtypes, "bcomplex32"), reason="ml_dtypes is too old")
def test_complex_bfloat16_is_carried(read):
    x = np.array([1 + 2j, 3], ml_dtypes.bcomplex32)
    assert_same(read(x), x)
    assert exported(dlspan.view(x))["dtype"] == (18, 32, 1)
    assert_same(read(dlspan.view(x).__dlpack__(max_version=(1, 4))), x)


@pytest.mark.parametrize(("name", "code"), [("tpu", 19), ("tpu_host", 20), ("ascend", 21)])
def test_devices_of_dlpack_1_4_are_carried(name, code):
    view = dlspan.view(Producer(Source(device=(code, 1))))
    assert (view.device, exported(view)["device"]) == (f"{name}:1", (code, 1))
    assert view.is_host_accessible == (name == "tpu_host")


def test_failed_import_may_release_the_tensor_later():
    def refuse(managed, out):
        kept.append(Managed.from_address(managed))
        return -1

    kept, sources = [], [Source() for _ in range(3)]
    for source in sources:
        with pytest.raises(BufferError):
            dlspan.view(Producer(source)).to(MockTable(import_tensor=refuse).tensor_type())
    for managed in kept:
        assert managed.tensor.summary()["shape"] == (0,)
        managed.release()
    assert [source.deletions for source in sources] == [1, 1, 1]
