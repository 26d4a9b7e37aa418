"""Other libraries' exchange tables, and the choice of a reader for each type."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import dlspan
from consumers import assert_same, every_read
from dlpack_mocks import READ_ONLY, Imported, Managed, MockTable, Producer, Source
from support import kernels

NEW, OLD = "__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__"
DOUBLED = np.float32([[0, 2, 4], [6, 8, 10]])


def fails(*arguments):
    return -1


def reads_by_table(read, tensor_type):
    producer = tensor_type(Source((2,)))
    assert read(producer).tolist() == [0, 1]
    return not producer.requests


@every_read
@pytest.mark.parametrize("name", [NEW, OLD])
@pytest.mark.parametrize("form", ["capsule", "address"])
def test_table_is_found_under_both_names_in_both_forms(read, name, form):
    table = MockTable()
    assert reads_by_table(read, table.tensor_type(name, getattr(table, form)))


@every_read
@pytest.mark.parametrize("value", ["text", 0, 1, -1, 2**70, True, Source().capsule()])
def test_attribute_that_is_no_table_leaves_it_to_dlpack(read, value):
    assert not reads_by_table(read, MockTable().tensor_type(NEW, value))


@every_read
def test_newer_table_is_followed_back_to_our_version(read):
    ours = MockTable()
    newest = MockTable((3, 0), previous=MockTable((2, 1), previous=ours))
    assert reads_by_table(read, newest.tensor_type())
    assert (bool(ours.calls), newest.calls) == (True, [])


@every_read
def test_table_without_our_version_leaves_it_to_dlpack(read):
    looping = MockTable((2, 0))
    looping.struct.previous = looping.address
    skipping = MockTable((2, 0), previous=MockTable((0, 8)))
    for table in (MockTable((2, 0)), looping, skipping, MockTable(export_tensor=None)):
        assert not reads_by_table(read, table.tensor_type())
        assert table.calls == []


def test_call_borrows_what_it_reads_and_owns_what_it_writes():
    table = MockTable()
    producer = table.tensor_type()(Source())
    kernels("probes").address(producer)
    assert set(table.calls) == {"borrow_tensor"}
    table.calls.clear()
    kernels("probes").clear(producer)
    assert (table.calls, producer.source.deletions) == (["export_tensor"], 1)


@every_read
@pytest.mark.parametrize("borrow", [None, fails])
def test_table_that_cannot_lend_exports(read, borrow):
    assert reads_by_table(read, MockTable(borrow_tensor=borrow).tensor_type())


@every_read
@pytest.mark.parametrize(
    ("export", "message"), [(fails, "without saying why"), (lambda *_: 0, "null tensor")]
)
def test_failed_export_is_an_error(read, export, message):
    table = MockTable(export_tensor=export, borrow_tensor=None)
    with pytest.raises(BufferError, match=message):
        read(table.tensor_type()(Source()))


@every_read
def test_subclass_that_overrides_dlpack_is_not_bypassed(read):
    base = MockTable().tensor_type()

    class Overriding(base):
        def __dlpack__(self, **options):
            return super().__dlpack__(**options)

    assert reads_by_table(read, type("Inheriting", (base,), {}))
    assert not reads_by_table(read, Overriding)
    assert not reads_by_table(read, type("OptingOut", (base,), {NEW: None}))


@pytest.mark.parametrize("kernel", ["twice", "twice_by_columns"])
def test_result_comes_from_the_tables_allocator(kernel):
    table = MockTable()
    result = getattr(kernels("probes"), kernel)(table.tensor_type()(Source()))
    (memory,) = table.allocated
    assert (result.managed.tensor.data, memory.deletions) == (memory.address, 0)
    assert_same(result.floats(), DOUBLED)
    del result
    assert memory.deletions == 1


def unimplemented(prototype, out, context, set_error):
    set_error(context, b"NotImplementedError", b"views own no memory")
    return -1


@pytest.mark.parametrize("allocate", [None, unimplemented])
def test_table_without_an_allocator_gets_our_memory(allocate):
    result = kernels("probes").twice(MockTable(allocate=allocate).tensor_type()(Source()))
    assert_same(result.floats(), DOUBLED)


@pytest.mark.parametrize("kernel", ["twice", "clone"])
@pytest.mark.parametrize(
    ("kind", "error"), [(b"MemoryError", MemoryError), (b"Novel", RuntimeError)]
)
def test_allocators_error_is_raised(kernel, kind, error):
    def allocate(prototype, out, context, set_error):
        set_error(context, kind, b"the pool is dry\nframe 0")
        return -1

    with pytest.raises(error, match=r"the pool is dry$"):
        getattr(kernels("probes"), kernel)(MockTable(allocate=allocate).tensor_type()(Source()))


@pytest.mark.parametrize("status", [0, -1])
def test_allocator_that_gives_nothing_is_an_error(status):
    with pytest.raises(RuntimeError, match="allocator failed"):
        kernels("probes").twice(MockTable(allocate=lambda *_: status).tensor_type()(Source()))


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": (2, 2)},
        {"strides": (1, 2)},
        {"dtype": (2, 16, 1)},
        {"version": (2, 0)},
        {"flags": READ_ONLY},
    ],
)
def test_allocator_that_gives_another_tensor_is_refused(fields):
    wrong = Source(**fields)

    def allocate(prototype, out, context, set_error):
        out[0] = wrong.export()
        return 0

    with pytest.raises(BufferError):
        kernels("probes").twice(MockTable(allocate=allocate).tensor_type()(Source()))
    assert wrong.deletions == 1


@pytest.mark.parametrize("calls_deleter", [False, True])
def test_failed_import_releases_once_whoever_calls_the_deleter(calls_deleter):
    def refuse(managed, out):
        if calls_deleter:
            Managed.from_address(managed).release()
        return -1

    table = MockTable(import_tensor=refuse)
    source = Source()
    with pytest.raises(BufferError):
        dlspan.view(Producer(source)).to(table.tensor_type())
    with pytest.raises(BufferError):
        kernels("probes").twice(table.tensor_type()(Source()))
    assert (source.deletions, table.allocated[0].deletions) == (1, 1)


def test_table_without_an_import_is_refused():
    with pytest.raises(BufferError, match="no import"):
        dlspan.empty(2, "float32").to(MockTable(import_tensor=None).tensor_type())


def test_view_goes_to_any_type_with_a_table():
    source = Source()
    imported = dlspan.view(Producer(source)).T.to(MockTable().tensor_type())
    assert isinstance(imported, Imported)
    assert imported.floats().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert source.deletions == 0
    del imported
    assert source.deletions == 1


@every_read
@pytest.mark.parametrize("changed", ["itself", "base"])
def test_reader_follows_a_changed_type(read, changed):
    base = type("Base", (Producer,), {})
    tensor_type = type("Changing", (base,), {})
    target = base if changed == "base" else tensor_type
    assert not reads_by_table(read, tensor_type)
    setattr(target, NEW, MockTable().capsule)
    assert reads_by_table(read, tensor_type)
    delattr(target, NEW)
    assert not reads_by_table(read, tensor_type)
    tensor_type.__bases__ = (MockTable().tensor_type(),)
    assert reads_by_table(read, tensor_type)


@every_read
def test_freed_type_is_forgotten(read):
    table = MockTable()
    addresses = []
    for tabled in [True, False] * 2:
        types = [
            table.tensor_type() if tabled else type("Plain", (Producer,), {}) for _ in range(150)
        ]
        assert {reads_by_table(read, each) for each in types} == {tabled}
        addresses.append({id(each) for each in types})
        references = [weakref.ref(each) for each in types]
        del types
        gc.collect()
        assert not any(reference() for reference in references)
    assert any(a & b for a, b in itertools.pairwise(addresses)), "no address was used twice"
