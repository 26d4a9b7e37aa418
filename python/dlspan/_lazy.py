"""Public names that are imported when they are first asked for."""

import importlib
from typing import Any


def load_at_first_use(package: dict[str, Any], module: str) -> None:
    """Makes the package, given by its globals, take the names in its `__all__` from a submodule.

    A direct call imports a framework's package for its helpers, and must not pay for the adapter.
    """
    home = package["__name__"]

    def find(name: str) -> object:
        if name not in package["__all__"]:
            raise AttributeError(f"module {home!r} has no attribute {name!r}")
        source = importlib.import_module(f"{home}.{module}")
        for each in package["__all__"]:
            package[each] = getattr(source, each)
            package[each].__module__ = home  # which is how pickles know it
        return package[name]

    package["__getattr__"] = find
    package["__dir__"] = lambda: sorted({*package, *package["__all__"]})
