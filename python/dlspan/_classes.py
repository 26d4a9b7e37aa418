"""The Python classes of a library's objects. Stored pickles name `rebuild_object`."""

from __future__ import annotations

import copyreg
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from dlspan._core import Kernel, Object, move_object
from dlspan._signature import results_of

_Reduced = tuple[Any, ...]
Declaration = tuple[str, str, int]
"""What a library says of a class: its name, its docstring and its address."""
Reducer = Callable[["Class"], _Reduced]


class Factory:
    """How a library's class makes its objects. It pickles as that class."""

    cls: Class

    def __init__(self, constructor: Kernel | None, restore: Kernel | None, reduce: Reducer) -> None:
        """`restore` takes what `__getstate__` returns."""
        self.constructor = constructor
        self.restore = restore
        self.reduce = reduce

    def __reduce__(self) -> _Reduced:
        return self.reduce(self.cls)

    def __deepcopy__(self, memo: object) -> Class:
        return self.cls


class Class(type):
    """The type of a library's classes, through which they pickle as kernels do."""

    __factory__: Factory


def _reduce_class(cls: Class) -> _Reduced | str:
    return cls.__factory__.reduce(cls) if "__factory__" in vars(cls) else cls.__qualname__


copyreg.pickle(Class, _reduce_class)


def make_class(
    name: str,
    doc: str,
    kernels: Mapping[str, Kernel],
    module: str | None,
    reduce: Reducer,
) -> Class:
    """`kernels` are a library's, by their exported names."""
    methods = {each.__name__: each for key, each in kernels.items() if key.startswith(f"{name}.")}
    constructor = kernels.get(name)
    # It makes an object, and so is not what pickle would take it for.
    restore = methods.pop("__setstate__", constructor)
    docs = [inspect.cleandoc(doc), constructor and constructor.__doc__]
    members = {
        "__slots__": (),
        "__module__": module or "dlspan",
        "__doc__": "\n\n".join(filter(None, docs)) or None,
        "__factory__": (factory := Factory(constructor, restore, reduce)),
        "__init__": _initialiser(name, constructor),
        "__reduce__": _reduce_object,
    }
    if "__copy__" in methods:
        members["__deepcopy__"] = lambda self, memo: self.__copy__()
    factory.cls = Class(name, (Object,), members | methods)
    return factory.cls


def _initialiser(name: str, constructor: Kernel | None) -> Callable[..., None]:
    def refuse(self: Object, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{name} has no constructor; its objects come from the library's functions")

    if constructor is None:
        return refuse

    def __init__(self: Object, /, *args: Any, **kwargs: Any) -> None:
        move_object(constructor(*args, **kwargs), self)

    parameters = constructor.__signature__.parameters
    own = inspect.Parameter(
        "_" * ("self" in parameters) + "self", inspect.Parameter.POSITIONAL_ONLY
    )
    vars(__init__)["__signature__"] = inspect.Signature([own, *parameters.values()])
    __init__.__qualname__, __init__.__doc__ = f"{name}.__init__", constructor.__doc__
    return __init__


def _reduce_object(self: Any) -> _Reduced:
    cls = type(self)
    exported = next(each for each in cls.__mro__ if "__factory__" in vars(each))
    save, name = vars(exported).get("__getstate__"), exported.__name__
    if save is None or cls.__factory__.restore is None:
        lacking = "__getstate__" if save is None else "__setstate__"
        raise TypeError(f"cannot pickle or copy a {name}: its library exports no {name}.{lacking}")
    state = save(self)
    if not isinstance(state, tuple):
        state = (state,) if results_of(save) else ()
    # Given the class itself, cloudpickle would make another one like it.
    arguments = cls.__factory__ if cls is exported else cls, tuple(state)
    return rebuild_object, arguments, None if cls is exported else object.__getstate__(self)


def rebuild_object(cls: Any, state: tuple[Any, ...]) -> Object:
    cls = cls.cls if isinstance(cls, Factory) else cls  # `copy.copy` unpickles nothing.
    self: Object = Object.__new__(cls)
    move_object(cls.__factory__.restore(*state), self)
    return self
