"""The names by which pickles know dlspan's Python, wherever it is defined.

A pickle names a public object in `dlspan`, and any other in this module. No name here is ever
removed, and the arguments that it takes only grow.
"""

import importlib
import sys
from typing import TypeVar

_Named = TypeVar("_Named")

HOMES = {
    "Prototype": "_interop.array_api",
    "Viewable": "_interop.viewable",
    "rebuild_view": "_interop.view_pickles",
    "rebuild": "_kernel.library",
    "rebuild_factory": "_kernel.classes",
    "rebuild_object": "_kernel.classes",
    "_blank_object": "_kernel.classes",
    "rebuild_result": "_kernel.signature",
    "rebuild_operator": "torch._register",
    # In cloudpickle's copy of a library's class.
    "Class": "_kernel.classes",
    "Property": "_kernel.classes",
    "_InheritedSetState": "_kernel.classes",
    "_copy_object": "_kernel.classes",
    "_reduce_object": "_kernel.classes",
}


def named_by_pickles(definition: _Named) -> _Named:
    """For each of `HOMES`."""
    definition.__module__ = __name__
    return definition


def __getattr__(name: str) -> object:
    if name in HOMES:
        return getattr(importlib.import_module(f"dlspan.{HOMES[name]}"), name)
    if name.endswith(")"):  # the class of a kernel's results
        kernel, _, fields = name[:-1].replace(":", ".").partition("(")
        make = importlib.import_module("dlspan._kernel.signature").result_type
        return make(kernel, tuple(fields.split(",")))
    if name in getattr(sys.modules.get("dlspan"), "__all__", ()):
        return getattr(sys.modules["dlspan"], name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Earlier releases named both kinds in these modules, so this one answers for them.
_FORMER = "array_api classes library memory signature streams types viewable wrap"
sys.modules.update({f"dlspan._{each}": sys.modules[__name__] for each in _FORMER.split()})
