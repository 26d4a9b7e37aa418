"""A library's class follows Python's protocols, and serves as a base, as one in Python does."""

import abc
import collections.abc
import copy
import inspect
import pickle
import typing
from unittest import mock

import numpy as np
import pytest

import dlspan
from support import OLD_NUMPY, kernels

LIBRARY = kernels("protocols")
Bag, Countdown = LIBRARY.Bag, LIBRARY.Countdown
clones = pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)


def test_operator_in_place_keeps_its_object():
    bag = same = Bag()
    bag += 2
    assert (bag is same, bag.sum) == (True, 2)
    with pytest.raises(TypeError, match="unsupported operand"):
        bag += "two"


def test_reference_to_an_argument_is_that_argument():
    bag, other = Bag(), Bag()
    assert bag.push(1).push(2) is bag
    assert LIBRARY.fuller(bag, other) is LIBRARY.fuller(b=bag, a=other) is bag
    with pytest.raises(RuntimeError, match="none of its arguments"):
        LIBRARY.fuller(bag, bag)


def test_other_operand_gets_its_turn():
    class Reflected:
        __radd__ = __rmatmul__ = __gt__ = lambda self, other: "reflected"

    bag = Bag().push(1)
    assert (bag + 2, bag + Countdown(3), bag @ np.ones(1), Bag() < bag) == (3, 4, 1, True)
    assert bag + Reflected() == bag @ Reflected() == (bag < Reflected()) == "reflected"
    with pytest.raises(TypeError, match="no debts"):
        bag + -1
    with pytest.raises(TypeError, match="not supported"):
        _ = bag < 1


def test_iteration():
    bag = Bag(2).push(5).push(6)
    assert (list(bag), 6 in bag, list(reversed(bag))) == ([5, 6], True, [2, 1])
    countdown = Countdown(1)
    assert (iter(countdown), next(countdown), next(countdown, "end")) == (countdown, 1, "end")


def test_array_protocols():
    bag = Bag().push(5).push(6)
    assert np.asarray(bag).tolist() == dlspan.view(bag).tolist() == [5, 6]
    assert np.asarray(bag, "float32").dtype == "float32"
    own = np.array(bag)
    own[0] = 0
    assert (bag.sum, bag @ bag) == (11, 55)
    assert OLD_NUMPY or np.from_dlpack(bag).tolist() == [5, 6]


def test_context_manager():
    bag = Bag()
    with pytest.raises(KeyError), bag as entered:
        raise KeyError
    assert (entered, bag.is_open) == (bag, False)


def test_deep_copy_shares_nothing():
    bag = Bag().push(1)
    shallow, deep = copy.copy(bag), copy.deepcopy(bag)
    bag.push(2)
    assert (shallow.sum, deep.sum) == (3, 1)
    assert list(copy.deepcopy(Countdown(2))) == [2, 1]


def test_subclass_may_be_abstract_or_follow_a_protocol():
    class Abstract(Bag, abc.ABC):
        @abc.abstractmethod
        def __int__(self): ...

    class Concrete(Abstract, collections.abc.Iterable, typing.SupportsInt):
        def __int__(self):
            return self.limit

    with pytest.raises(TypeError, match="abstract"):
        Abstract()
    assert (int(Concrete(4)), isinstance(Concrete(), Bag), isinstance(3, Bag)) == (4, True, False)


class RestoresItself:
    def __getstate__(self):
        return {"number": 7}

    def __setstate__(self, state):
        super().__init__(state["number"])


class OwnBag(RestoresItself, Bag): ...


class OwnGate(LIBRARY.Gate):
    def __getstate__(self):
        return {"passes": self.passes}

    def __setstate__(self, state):
        super().__init__()
        self.passes = state["passes"]


class LargerBag(Bag):
    def __getstate__(self):
        return super().__getstate__(), "more"

    def __setstate__(self, state):
        self.items = np.zeros(1)
        super().__setstate__(state[0])
        self.note = state[1]


class Notes:
    def __setstate__(self, state):
        self.note = state["number"]


class NotedBag(Bag, Notes):
    __getstate__ = RestoresItself.__getstate__


@clones
def test_setstate_may_pass_the_state_to_the_base(clone):
    bag = LargerBag()
    bag.items = np.arange(2.0)
    again = clone(bag)
    assert (again.items.tolist(), again.note, clone(NotedBag()).note) == ([0, 1], "more", 7)


@clones
def test_setstate_may_initialise_the_base(clone):
    gate = OwnGate()
    gate.passes = 2
    assert (clone(OwnBag(1)).limit, clone(gate).passes) == (7, 2)


def test_class_may_be_patched():
    cls = dlspan.load(LIBRARY, like="numpy").Bag  # A class of its own, since it stays slower.
    original, calls = cls.__init__, []
    with mock.patch.object(cls, "__del__", lambda self: calls.append(self.limit), create=True):
        cls(4)
    with mock.patch.object(cls, "__init__", lambda self, *, limit: original(self, limit + 1)):
        assert cls(limit=1).limit == 2
    assert (calls, type.__call__(Bag, 5).limit) == ([4], 5)


def test_const_result_is_copied_for_pytorch():
    bag = Bag().push(1)
    items = Bag.items.fget(bag, like="torch")
    items += 1
    assert (items.tolist(), bag.sum) == ([2], 1)


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("domain_error", ValueError),
        ("length_error", ValueError),
        ("range_error", ValueError),
        ("overflow_error", OverflowError),
        ("underflow_error", RuntimeError),
    ],
)
def test_standard_exceptions_are_mapped_as_by_the_binders(name, error):
    with pytest.raises(error, match="it failed"):
        LIBRARY.fail_with(name)


@pytest.mark.parametrize("a", [3.0, 3, np.float64(3)])
def test_call_on_numbers_gives_numpys_result(a):
    assert LIBRARY.hypotenuse(a, b=4.0) + 1 == np.hypot(a, 4.0) + 1


def test_declaration_stands_before_a_docstrings_sections():
    assert Bag.push.__doc__.split("\n\n") == [
        "Adds an item.",
        "Bag.push: self, item",
        "Returns\n-------\nBag\n    The same bag.",
    ]
    function = inspect.unwrap(Bag.push)
    assert (inspect.isfunction(function), function(Bag(), 2).sum) == (True, 2)
