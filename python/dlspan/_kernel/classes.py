"""The Python classes of a library's objects.

cloudpickle copies a class that it cannot import, member by member, and in the same process writes
those members back. So each member must come out of a pickle as what it was.
"""

from __future__ import annotations

import abc
import copy
import copyreg
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from dlspan._core import ClassBase, Kernel, Object, PropertyBase, move_object, set_constructor
from dlspan._kernel.protocols import as_method
from dlspan._kernel.signature import inputs_of, results_of, with_declaration
from dlspan._pickling import named_by_pickles

_Reduced = tuple[Any, ...]
Declaration = tuple[str, str, int]
"""What a library says of a class: its name, its docstring and its address."""
Reducer = Callable[["Class"], _Reduced]


class Factory:
    """The exports that make a class's objects. It pickles as a reference to that class."""

    cls: Class

    def __init__(self, name: str, kernels: Mapping[str, Kernel], reduce: Reducer) -> None:
        self.name = name
        self.kernels = {key: each for key, each in kernels.items() if key.startswith(f"{name}.")}
        self.constructor = kernels.get(name)
        self.save = kernels.get(f"{name}.__getstate__")
        self.restore = kernels.get(f"{name}.__setstate__", self.constructor)
        self.duplicate = kernels.get(f"{name}.__copy__")
        self.duplicate_deeply = kernels.get(f"{name}.__deepcopy__")
        self.reduce = reduce

    def __reduce__(self) -> _Reduced:
        return rebuild_factory, self.reduce(self.cls)

    def __deepcopy__(self, memo: object) -> Factory:
        return self


if TYPE_CHECKING:
    _ProtocolType = abc.ABCMeta
else:
    _ProtocolType = type(Protocol)


@named_by_pickles
class Class(_ProtocolType, ClassBase):
    """The type of a library's classes, through which they pickle as kernels do.

    With these bases, a subclass may also derive from an abstract class or a protocol.
    """

    __factory__: Factory
    __instancecheck__ = abc.ABCMeta.__instancecheck__
    __subclasscheck__ = abc.ABCMeta.__subclasscheck__


@named_by_pickles
class Property(PropertyBase):
    """A `property` that is faster where its functions are kernels."""

    def __init__(self, fget: Any, fset: Any, fdel: Any, doc: str | None) -> None:
        super().__init__(fget, fset, fdel, doc)
        self.__doc__ = doc

    def __reduce__(self) -> _Reduced:
        return Property, (self.fget, self.fset, self.fdel, self.__doc__)


def _is_exported(cls: type) -> bool:
    """False for a subclass in Python."""
    return "__factory__" in vars(cls)


def _reduce_class(cls: Class) -> _Reduced | str:
    return cls.__factory__.reduce(cls) if _is_exported(cls) else cls.__qualname__


copyreg.pickle(Class, _reduce_class)


def make_class(
    name: str, doc: str, kernels: Mapping[str, Kernel], module: str | None, reduce: Reducer
) -> Class:
    """`kernels` are a library's, by their exported names."""
    factory = Factory(name, kernels, reduce)
    doc = inspect.cleandoc(doc)
    if (constructor := factory.constructor) is not None:
        docs = doc, inspect.cleandoc(constructor._description.doc)
        doc = with_declaration("\n\n".join(filter(None, docs)), constructor)
    members: dict[str, object] = {
        "__slots__": (),
        "__module__": module or "dlspan",
        "__doc__": doc or None,
        "__factory__": factory,
        "__init__": _initialiser(factory),
        "__reduce__": _reduce_object,
    }
    for key, kernel in factory.kernels.items():
        # `__setstate__` makes an object, and so is not what pickle would take it for.
        if key.count(".") == 1 and kernel is not factory.restore:
            members[kernel.__name__] = _member(kernel, factory)
    if factory.restore is not None and factory.save is not None:
        members["__setstate__"] = _InheritedSetState()
    if factory.duplicate is not None:
        members["__copy__"] = _copy_object
    # `__copy__` may share what the object owns, so a deep copy prefers the state.
    has_state = factory.save is not None and factory.restore is not None
    if factory.duplicate_deeply is not None or (factory.duplicate is not None and not has_state):
        members["__deepcopy__"] = _copy_object
    factory.cls = Class(name, (Object,), members)
    if constructor is not None:
        set_constructor(factory.cls, constructor)
    return factory.cls


def is_method(kernel: Kernel) -> bool:
    """False for a static one."""
    first = next(iter(inputs_of(kernel).values()), None)
    owner = kernel.__qualname__.partition(".")[0]
    takes_owner = first is not None and first.class_name == owner
    return takes_owner and not kernel._description.parameters[0].keyword_only


def _member(kernel: Kernel, factory: Factory) -> object:
    if kernel._is_getter:
        setter = factory.kernels.get(f"{kernel.__qualname__}.fset")
        return Property(kernel, setter, None, inspect.cleandoc(kernel._description.doc))
    return as_method(kernel) if is_method(kernel) else staticmethod(kernel)


def _initialiser(factory: Factory) -> Callable[..., None]:
    def __init__(self: Object, /, *args: Any, **kwargs: Any) -> None:
        if factory.constructor is None:
            raise TypeError(
                f"{factory.name} has no constructor; its objects come from the library's functions"
            )
        move_object(factory.constructor(*args, **kwargs), self, False)

    __init__.__qualname__ = f"{factory.name}.__init__"
    if (constructor := factory.constructor) is not None:
        parameters = constructor.__signature__.parameters
        own_name = "_self" if "self" in parameters else "self"
        own = inspect.Parameter(own_name, inspect.Parameter.POSITIONAL_ONLY)
        vars(__init__)["__signature__"] = inspect.Signature([own, *parameters.values()])
        __init__.__doc__ = constructor.__doc__
    return __init__


@named_by_pickles
def _reduce_object(self: Any) -> _Reduced:
    cls, factory = type(self), self.__factory__
    if factory.save is None or factory.restore is None:
        if hasattr(cls, "__setstate__"):  # A subclass's, which must call `__init__`.
            return _blank_object, (cls,), _attributes(self)
        name, lacking = factory.name, "__getstate__" if factory.save is None else "__setstate__"
        raise TypeError(f"cannot pickle or copy a {name}: its library exports no {name}.{lacking}")
    try:
        state = factory.save(self)
    except BufferError:
        if factory.save._results is None:
            raise
        state = factory.save(self, like="dlspan")  # Its library's `results=` cannot hold it.
    # Given the class itself, cloudpickle would make another one like it.
    maker = factory if _is_exported(cls) else cls
    return rebuild_object, (maker, _values(factory.save, state)), _attributes(self)


@named_by_pickles
class _InheritedSetState:
    """The `__setstate__` that a subclass's own finds through `super()`.

    It hides from pickle, which would pass it a subclass's attributes. It yields to a mixin's.
    """

    def __get__(self, instance: Any, cls: Any) -> Any:
        owner = next(each for each in cls.__mro__ if vars(each).get("__setstate__") is self)
        later: Any = super(owner, cls if instance is None else instance)
        if hasattr(later, "__setstate__") or inspect.getattr_static(cls, "__setstate__") is self:
            return later.__setstate__
        save, restore = cls.__factory__.save, cls.__factory__.restore
        return lambda state: move_object(restore(*_values(save, state)), instance, False)


def _values(save: Kernel, state: object) -> tuple[Any, ...]:
    """Of what the library's `__getstate__` returned."""
    if isinstance(state, tuple):
        return tuple(state)
    return (state,) if results_of(save) else ()


@named_by_pickles
def _copy_object(self: Any, memo: dict[int, object] | None = None) -> Any:
    # Only a deep copy has a `memo`. The attributes are set as for any other class.
    factory = self.__factory__
    duplicate = (memo is not None and factory.duplicate_deeply) or factory.duplicate
    make = functools.partial(_as_instance, type(self), duplicate(self))
    return copy._reconstruct(self, memo, make, (), _attributes(self))  # type: ignore[attr-defined]


def _attributes(self: Object) -> object:
    """The state that a subclass in Python adds."""
    save = type(self).__getstate__
    return object.__getstate__(self) if isinstance(save, Kernel) else save(self)


@named_by_pickles
def _blank_object(cls: type[Object]) -> Object:
    return Object.__new__(cls)


def _as_instance(cls: Any, made: Object) -> Object:
    self = _blank_object(cls)
    # A subclass's `__setstate__` may use the object as it is, or call `__init__`.
    move_object(made, self, hasattr(cls, "__setstate__"))
    return self


@named_by_pickles
def rebuild_factory(rebuild: Callable[..., Class], arguments: tuple[Any, ...]) -> Factory:
    return rebuild(*arguments).__factory__


@named_by_pickles
def rebuild_object(maker: Any, state: tuple[Any, ...]) -> Object:
    """`maker` is a Factory, or a subclass in Python."""
    cls: Any = maker.cls if isinstance(maker, Factory) else maker
    return _as_instance(cls, cls.__factory__.restore(*state))
