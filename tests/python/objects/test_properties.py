"""Attributes from DLSPAN_PROPERTY."""

import copy
import inspect
import pickle
import pydoc
import subprocess

import cloudpickle
import numpy as np
import pytest
import torch

import dlspan
from dlspan._cli.stubs import stubs
from support import kernels


@pytest.fixture
def bag():
    return kernels("protocols").Bag()


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("small", 0, -128),
        ("small", 0, np.int64(4)),
        ("is_open", True, False),
        ("label", "bag", "sac à main"),
        ("sizes", [], [1, 2]),
        ("weight", None, 0.5),
        ("limit", 3, 7),
    ],
)
def test_property_is_read_and_written(bag, name, before, after):
    assert (getattr(bag, name), type(getattr(bag, name))) == (before, type(before))
    setattr(bag, name, after)
    assert getattr(bag, name) == after
    setattr(bag, name, before)
    assert getattr(bag, name) == before


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("small", 128, OverflowError, r"Bag\.small.*128 does not fit in int8"),
        ("small", 1.5, TypeError, "expected an int, got float"),
        ("is_open", 1, TypeError, "expected a bool"),
        ("label", None, TypeError, "expected a str"),
        ("limit", -1, ValueError, r"Bag\.limit.*not negative"),
        ("sum", 1.0, AttributeError, "no setter"),
        ("version", 1, AttributeError, "no setter"),
        ("kind", "it would dangle", AttributeError, "no setter"),
    ],
)
def test_refused_value_changes_nothing(bag, name, value, error, message):
    before = getattr(bag, name)
    with pytest.raises(error, match=message):
        setattr(bag, name, value)
    with pytest.raises(AttributeError):
        delattr(bag, name)
    assert getattr(bag, name) == before


def test_property_may_be_a_tensor(bag):
    bag.items = [1, 2]
    assert np.asarray(bag.items).tolist() == [1, 2]
    with pytest.raises(ValueError, match="value"):
        bag.items = np.ones((2, 2))


def test_subclass_may_extend_a_property(bag):
    class Doubled(type(bag)):
        @property
        def limit(self):
            return 2 * super().limit

    class Fixed(type(bag)):
        limit = type(bag).limit.setter(lambda self, value: None)

    fixed = Fixed(4)
    fixed.limit = 5
    assert (Doubled(4).limit, fixed.limit) == (8, 4)
    with pytest.raises(TypeError, match="not initialised"):
        _ = Doubled.__new__(Doubled).limit


def test_compiled_function_sees_each_new_value(bag):
    def function(x):
        bag.limit += 1
        return x * bag.limit

    compiled = torch.compile(function, backend="eager")
    assert [compiled(torch.ones(())).item() for _ in range(3)] == [4, 5, 6]


def test_help_and_stubs_show_properties(bag):
    cls, text = type(bag), stubs(kernels("protocols"))
    assert inspect.getdoc(cls.limit) == "The most items."
    assert "Readonly properties" in (shown := pydoc.render_doc(cls))
    assert "A small number." in shown
    assert "    @property\n    def weight(self) -> float | None:" in text
    assert "    @small.setter\n    def small(self, value: _typing.SupportsIndex) -> None:" in text
    assert "@sum.setter" not in text


def test_accessors_and_their_class_pickle(bag):
    setter = pickle.loads(pickle.dumps(type(bag).limit.fset))
    setter(bag, 9)
    assert pickle.loads(pickle.dumps(type(bag).limit.fget))(bag) == 9
    assert pickle.loads(cloudpickle.dumps(type(bag)))(5).limit == 5
    assert copy.copy(bag).limit == 9


def test_mistake_is_one_compile_error_that_names_the_cause(tmp_path):
    causes = {
        'DLSPAN_EXPORT_AS("A.x", "self", &A::x);': "export a data member with DLSPAN_PROPERTY",
        'DLSPAN_PROPERTY("A.t", &A::t);': "for a tensor or an object, write a getter",
        'DLSPAN_PROPERTY("A.x", &A::x, [](A&, int) {});': "a data member, a getter, or",
    }
    source = "struct A { int x; dlspan::Tensor<int, 1> t; };\nDLSPAN_CLASS(A);\n"
    (tmp_path / "a.cpp").write_text("#include <dlspan/dlspan.hpp>\n" + source + "\n".join(causes))
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{dlspan.include_dir()}", "a.cpp"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    errors = [line for line in output.splitlines() if "error:" in line]
    assert [sum(cause in line for line in errors) for cause in causes.values()] == [1, 1, 1]
    assert len(errors) == 3


def test_a_setter_of_an_enum_gets_advice_that_works():
    source = """
        #include <dlspan/dlspan.hpp>
        enum class Mode { fast };
        struct Plan {};
        DLSPAN_CLASS(Plan);
        DLSPAN_PROPERTY("Plan.mode", [](const Plan&) { return 0; }, [](Plan&, Mode) {});
    """
    with pytest.raises(dlspan.LoadError, match="cannot take an enum; take a string"):
        dlspan.compile(source)
