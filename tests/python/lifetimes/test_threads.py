"""Eight threads at once. These bite hardest on free-threaded Python: see `make test-matrix`."""

import inspect
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dlspan
from resources import Tracking
from support import FRAMEWORKS, FREE_THREADED, kernels, run_python

THREADS = 8
ROUNDS = 200
MATRIX = np.arange(12, dtype="f").reshape(3, 4)


def together(work):
    """The results of `work(index)` on threads that start at once and switch often."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def run(index):
        barrier.wait(60)
        return work(index)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def winners(attempt, prizes, error, message):
    """For each prize, how many threads got it, when all try `attempt(prize)` on each in turn."""

    def work(_):
        won, refusals = [], set()
        for prize in prizes:
            try:
                attempt(prize)
                won.append(1)
            except error as refusal:
                refusals.add(str(refusal))
                won.append(0)
        assert all(message in refusal for refusal in refusals)
        return won

    return np.sum(together(work), axis=0)


def test_import_leaves_the_gil_as_it_was_built(monkeypatch):
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    script = "import sys, dlspan; print(getattr(sys, '_is_gil_enabled', lambda: True)())"
    assert run_python(script) == f"{not FREE_THREADED}\n"


@pytest.mark.readers
def test_threads_share_an_array_and_its_view(framework):
    array = framework.array(MATRIX)
    shared = dlspan.view(array)

    def work(index):
        row = index % 3
        for _ in range(ROUNDS):
            assert dlspan.view(array).ptr == shared.ptr
            assert shared[row, ::-1].to("numpy").tolist() == MATRIX[row, ::-1].tolist()
            assert memoryview(shared.T.copy()).tolist() == MATRIX.T.tolist()

    together(work)


def test_memory_that_threads_share_is_freed_once():
    resource = Tracking()
    views = [dlspan.empty(4, "float32", resource=resource) for _ in range(ROUNDS)]
    shares = [[np.from_dlpack(view[1:]) for view in views] for _ in range(THREADS)]
    del views
    together(lambda index: shares[index].clear())
    assert (resource.live, len(resource.freed_on)) == ({}, ROUNDS)


@pytest.mark.readers
def test_threads_share_kernels_across_frameworks():
    library, x = kernels("calls"), np.ones(4, "f")
    inputs = [(each, each.array(MATRIX), each.array(x)) for each in FRAMEWORKS.values()]

    def work(index):
        for round in range(ROUNDS):
            framework, a, ones = inputs[(index + round) % len(inputs)]
            y = library.matvec(a, ones, scale=index)
            assert isinstance(y, framework.array_type)
            assert y.tolist() == (index * MATRIX @ x).tolist()
            assert library.positives(ones).tolist() == [0, 1, 2, 3]
            with pytest.raises(OverflowError, match=f"{1000 + index} does not fit"):
                library.int8(1000 + index)

    together(work)


def test_types_that_come_and_change_are_read_by_what_they_are():
    def work(index):
        for _ in range(ROUNDS):
            old, new = np.zeros(index + 1), np.zeros(index + 2)
            kind = type("Fresh", (), {"__array_interface__": old.__array_interface__})
            assert dlspan.view(kind()).ptr == old.ctypes.data
            kind.__dlpack__ = staticmethod(new.__dlpack__)
            assert dlspan.view(kind()).ptr == new.ctypes.data

    together(work)


def test_one_thread_gets_a_capsule():
    array = np.zeros(3)
    capsules = [array.__dlpack__() for _ in range(50 * ROUNDS)]
    assert set(winners(dlspan.view, capsules, BufferError, "already used")) == {1}
    alive = weakref.ref(array)
    del array
    assert alive() is None


def test_one_thread_fills_an_empty_view():
    views = [dlspan.StridedMemoryView() for _ in range(50 * ROUNDS)]
    assert set(winners(lambda view: view.__init__(MATRIX), views, TypeError, "twice")) == {1}
    assert {view.shape for view in views} == {MATRIX.shape}


def test_threads_share_the_compile_cache(tmp_path):
    source = """
        #include <dlspan/dlspan.hpp>
        DLSPAN_EXPORT_AS("next", "n", [](int n) { return n + 1; });
    """

    def work(index):
        library = dlspan.compile(source, flags=["-O0"], cache_dir=tmp_path)
        return os.fspath(library), library.next(index)

    results = together(work)
    (built,) = tmp_path.rglob("*.so")
    assert results == [(str(built), index + 1) for index in range(THREADS)]


def test_first_use_of_everything_may_be_on_all_threads_at_once():
    script = f"""
import gc, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, torch, dlspan
THREADS = {THREADS}
{inspect.getsource(together)}
shared = torch.arange(4.0)

def work(index):
    if index == 0:
        gc.collect()
    view = dlspan.view(obj=shared, stream=None)
    copy = dlspan.empty(shape=4, dtype=view.dtype)
    copy.copy_from(view)
    library = dlspan.load({os.fspath(kernels("calls"))!r})
    return library.halves(shared).tolist(), library.halves(np.from_dlpack(copy)).tolist()

print(together(work) == [([0, 0.5, 1, 1.5],) * 2] * THREADS)
"""
    assert run_python(script) == "True\n"
