"""Kernels that are loaded for a module are its functions."""

import copy
import doctest
import enum
import importlib
import inspect
import pickle
import pydoc
import shutil
import sys

import cloudpickle
import numpy as np
import pytest

import dlspan
from builds import write
from support import ROOT, kernels, run_python

X = np.arange(3, dtype=np.float32)
LOADS = 'library = dlspan.load("lib.so", module=__name__)'
LOADS_BY_PATH = 'library = dlspan.load(__path__[0] + "/lib.so")'


@pytest.fixture
def make_package(tmp_path, monkeypatch):
    def make(statement=LOADS, library=None):
        lines = "import dlspan", statement, "globals().update(vars(library))"
        write(tmp_path / "kit/__init__.py", "\n".join(lines))
        shutil.copy(library or kernels("shipping"), tmp_path / "kit/lib.so")
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("kit")

    yield make
    sys.modules.pop("kit", None)


def test_tools_see_a_function_of_the_package(make_package):
    kit = make_package(library=dlspan.build(ROOT / "examples/wheel/src/peaks.cpp", flags=["-O0"]))
    kernel = kit.count_peaks
    assert (kernel.__module__, kernel.__qualname__) == ("kit", "count_peaks")
    assert inspect.isroutine(kernel)
    assert "FUNCTIONS\n    count_peaks(x)\n        How many" in pydoc.plain(pydoc.render_doc(kit))
    assert tuple(doctest.testmod(kit)) == (0, 2)


def test_it_is_a_kernel_like_any_other(make_package):
    kit = make_package()

    class Holder:
        scale = kit.scale

    assert Holder().scale(X).tolist() == dlspan.jax.register(kit.scale)(X).tolist() == [0, 2, 4]
    assert pickle.loads(pickle.dumps(kit.scale)) is kit.scale


def test_kernel_of_no_module_is_still_a_plain_value():
    scale = kernels("shipping").scale
    assert [each.value for each in enum.Enum("Operation", {"SCALE": scale})] == [scale]


@pytest.mark.parametrize(
    ("statement", "choose", "use"),
    [
        (LOADS, lambda kit: kit.scale, ""),
        (LOADS, lambda kit: copy.copy(kit.scale), ""),
        (LOADS, lambda kit: kit.library, ".scale"),
        (LOADS_BY_PATH, lambda kit: kit.scale, ""),
    ],
    ids=["kernel", "copy", "library", "loaded by path"],
)
def test_pickle_outlives_a_rebuild(make_package, tmp_path, statement, choose, use):
    pickled = pickle.dumps(choose(make_package(statement)))
    with (tmp_path / "kit/lib.so").open("ab") as file:
        file.write(b"rebuilt")
    script = f"""
        import array, pickle
        print(*array.array("f", bytes(pickle.loads({pickled!r}){use}(array.array("f", [4])))))
    """
    assert run_python(script, cwd=tmp_path) == "8.0\n"


@pytest.mark.parametrize("statement", [LOADS, LOADS_BY_PATH], ids=["for the module", "by path"])
def test_pickle_of_a_class_or_its_object_outlives_a_rebuild(make_package, tmp_path, statement):
    kit = make_package(statement, kernels("members"))
    pickled = pickle.dumps((kit.Box, kit.Box(3), kit.Box.get, kit.Box(4).get))
    with (tmp_path / "kit/lib.so").open("ab") as file:
        file.write(b"rebuilt")
    script = f"""
        import pickle
        Box, box, get, bound = pickle.loads({pickled!r})
        import kit
        print(Box is type(box) is kit.Box, get(box), bound())
    """
    assert run_python(script, cwd=tmp_path) == "True 3 4\n"


def test_cloudpickle_makes_no_copy_of_a_modules_class(make_package, tmp_path):
    pickled = cloudpickle.dumps(make_package(library=kernels("members")).Box)
    script = f"import kit, pickle; print(pickle.loads({pickled!r}) is kit.Box)"
    assert run_python(script, cwd=tmp_path) == "True\n"


def test_library_is_looked_for_in_every_folder_of_the_package(make_package, tmp_path):
    built = write(tmp_path / "built/other.so", "").parent
    shutil.copy(kernels("shipping"), built / "other.so")
    kit = make_package(f"__path__.append({str(built)!r}); " + LOADS.replace("lib.so", "other.so"))
    assert kit.scale.path == built / "other.so"
    with pytest.raises(FileNotFoundError, match=r"kit has no kernel library absent.so in .*built"):
        dlspan.load("absent.so", module="kit")
    with pytest.raises(ValueError, match="module that is imported"):
        dlspan.load("other.so", module="absent")
