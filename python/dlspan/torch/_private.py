"""The private names of PyTorch's that the adapter uses, bar those that `_probe` confirms.

Whatever a view or a direct call needs has a fallback. Any other name that is missing raises when
it is used.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import pkgutil
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import torch
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx
from torch.utils.dlpack import from_dlpack


def find(path: str, fallback: Any = None) -> Any:
    """`path` is an attribute of torch, or else "module:attribute" for a module within it."""
    try:
        return pkgutil.resolve_name(f"torch.{path}" if ":" in path else f"torch:{path}")
    except (ImportError, AttributeError):
        return functools.partial(_lacks, path) if fallback is None else fallback


def _need(path: str) -> Any:
    """The same for a value that is used at once."""
    return _lacks(path) if (found := find(path, ...)) is ... else found


def _lacks(path: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        f"for this dlspan needs PyTorch 2.8 to 2.16: PyTorch {torch.__version__} has no "
        f"torch.{path.replace(':', '.')}; views and direct calls work without it"
    )


def _excluding(*names: str) -> Any:
    """Makes a context without these dispatch keys."""
    try:
        sets = [torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, each)) for each in names]
        keys = functools.reduce(type(sets[0]).__or__, sets)
    except AttributeError:
        return functools.partial(_lacks, f"_C.DispatchKeySet of {names[0]}")
    return functools.partial(find("_C._ExcludeDispatchKeyGuard"), keys)


def _is_tracing() -> bool:
    with contextlib.suppress(AttributeError):  # It has gone with the tracer.
        return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]
    return False


def _write_nothing(tensors: tuple[torch.Tensor, ...]) -> None:
    with no_modes():
        for each in tensors:
            if not each.is_inference():
                each.detach().as_strided((0,), (1,)).view(torch.uint8).zero_()


# For views and direct calls. A mode that cannot be asked about is taken to be active.
_perhaps = functools.partial(bool, 1)
mode_count = find("_C._len_torch_dispatch_stack", _perhaps)
has_function_mode = find("_C._is_torch_function_mode_enabled", _perhaps)
is_autocasting = find("_C._is_any_autocast_enabled", _perhaps)
is_tracing = find("_C._is_tracing", _is_tracing)
increment_version = find("_C._increment_version", _write_nothing)
from_capsule = find("_C._from_dlpack", from_dlpack)
raw_stream = find(
    "_C._cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream
)
set_grad_enabled = find("_C._set_grad_enabled", torch.set_grad_enabled)
inference_mode = find("_C._InferenceMode", torch.inference_mode)
view_base = find("Tensor._base.__get__", lambda tensor: None)
use_count = find("Tensor._use_count", lambda tensor: 2)
lazy_clone = find("Tensor._lazy_clone", False)
is_copy_on_write = (lazy_clone and find("_C._is_cow_tensor", False)) or (lambda tensor: False)
is_transforming = find("_C._are_functorch_transforms_active", bool)
is_transformed = find("_C._functorch.is_functorch_wrapped_tensor", lambda tensor: False)
profile = find(
    "_C._profiler._RecordFunctionFast", lambda name, args: torch.profiler.record_function(name)
)
_no_functions = find("_C.DisableTorchFunction", contextlib.nullcontext)
no_hooks = find("_C.DisableTorchFunctionSubclass", _no_functions)
_no_dispatch = find("_C._DisableTorchDispatch", contextlib.nullcontext)
_no_transforms = find("_C._DisableFuncTorch", contextlib.nullcontext)
_transforms = find("_C._functorch.get_interpreter_stack", tuple)
NO_DUAL_LEVEL = -1


@contextlib.contextmanager
def no_modes() -> Iterator[None]:
    with _no_functions(), _no_dispatch(), _no_transforms():
        yield


def in_grad_transform() -> bool:
    """Whether `torch.func` is saving tensors for a backward pass."""
    return is_transforming() and any(each.key().name == "Grad" for each in _transforms() or ())


def in_dual_level() -> bool:
    return getattr(forward_ad, "_current_level", 0) != NO_DUAL_LEVEL


# For autograd.
_Function = find("autograd.function._SingleLevelFunction", torch.autograd.Function)
single_level = find("_functorch.utils:enable_single_level_autograd_function")
save = find("_C._FunctionBase.to_save.__set__", lambda ctx, each: ctx.save_for_backward(*each))
materialize = find("_C._FunctionBase.materialize_grads.__set__", FunctionCtx.set_materialize_grads)
any_requires_grad = find("_C._any_requires_grad", _perhaps)
below_autograd = find("_C._AutoDispatchBelowAutograd")
_is_zeros = find("Tensor._is_zerotensor", lambda tensor: False)
_creation = find("_C._autograd._get_creation_meta", False)


class SingleLevelFunction(_Function):  # type: ignore[misc, valid-type]
    # Compiled autograd asks every node for it, and PyTorch's class of this name has none.
    _compiled_autograd_key = staticmethod(find("autograd.Function._compiled_autograd_key"))


def can_follow(view: torch.Tensor) -> bool:
    """Whether autograd can record a write to it. If that is unknown, it refuses after the write."""
    return not _creation or _creation(view).name == "DEFAULT"


def with_memory(tensor: torch.Tensor) -> torch.Tensor:
    """Autograd's own zeros have none, and would reach an operator as one expanded element."""
    return tensor.clone() if _is_zeros(tensor) else tensor


# For operators.
if TYPE_CHECKING:
    OpOverload: TypeAlias = torch._ops.OpOverload
else:
    OpOverload = type(torch.ops.aten.add.Tensor)
no_autocast = _excluding("AutocastCPU", "AutocastCUDA")
no_batching = _excluding("FuncTorchBatched")
_after_versions = find("_C._after_ADInplaceOrView_keyset")
current_level = find("_C._functorch.current_level")
unwrap_batched = find("_C._functorch._unwrap_batched")
add_batch_dim = find("_C._functorch._add_batch_dim")
check_value = find("_check_value")
destroy = find("library.Library._destroy")


def below_versions(keys: Any) -> Any:
    """A guard would also hide the key from what the kernel asks of PyTorch, which needs it."""
    return keys & _after_versions


def order_effects(overload: Any, library: Any) -> None:
    """The public function that wraps this would import Dynamo."""
    kinds = find("_library.effects:EffectType", False)
    if kinds:
        entry = find("_library.simple_registry:singleton.find")(overload.name())
        library._registration_handles.append(entry.effect.register(kinds.ORDERED))
    else:  # before 2.10
        ordered = _need("_higher_order_ops.effects:_EffectType.ORDERED")
        find("_higher_order_ops.effects:_register_effectful_op")(overload, ordered)


@functools.cache
def name_for_export(named_tuple: type) -> None:
    """Lets `torch.export` save a program that returns one."""
    if register := find("utils._pytree:_register_namedtuple", False):
        name = f"{named_tuple.__module__}.{named_tuple.__qualname__}"
        register(named_tuple, serialized_type_name=name)


def new_symbol(kind: str) -> Any:
    """In a fake implementation, whose context offers only sizes."""
    context: Any = torch.library.get_ctx()
    symbols = context._shape_env
    if symbols is None or not symbols.allow_scalar_outputs:
        raise find("_subclasses.fake_tensor:DataDependentOutputException")(context._op)
    return getattr(symbols, f"create_unbacked_sym{kind}")()


def symbols_with_floats() -> Any:
    """The symbols of the graph that is being traced, if one of them is a real number."""
    context = find("_guards:TracingContext.try_get")()
    symbols = context.fake_mode.shape_env if context and context.fake_mode else None
    if symbols is None:
        return None
    is_a, real = find("utils._sympy.symbol:symbol_is_type"), _need("utils._sympy.symbol:SymT.FLOAT")
    return symbols if any(is_a(each, real) for each in symbols.var_to_range) else None


def mark_caches(entries: dict[str, str]) -> None:
    """Puts them in a setting of Inductor that exists to be part of every key."""
    known = _need("_inductor.config:unsafe_marked_cacheable_functions")
    if not entries.items() <= known.items():
        marks = dict(sorted((known | entries).items()))
        _need("_inductor.config:").unsafe_marked_cacheable_functions = marks


def turn_off_autograd_cache() -> bool:
    """For the whole process. Returns False if the environment forces it on."""
    config = _need("_functorch.config:")
    config.enable_autograd_cache = config.enable_remote_autograd_cache = False
    return not config.enable_autograd_cache


def keep_out_of_cuda_graphs(name: str) -> None:
    """PyTorch 2.11 overlooks the tag `cudagraph_unsafe` on an operator whose effects it orders."""
    known = find("_inductor.config:custom_should_partition_ops", [name])
    if name not in known:
        _need("_inductor.config:").custom_should_partition_ops = [*known, name]


def replicates_implicitly() -> bool:
    path = "distributed.tensor:DTensor._op_dispatcher._allow_implicit_replication"
    return bool(find(path, False))


def leave_to_dtensor(overload: OpOverload, args: Any, kwargs: Any) -> Any:
    """What a rule of `register_torch_dispatch` returns, for DTensor's own dispatch to serve."""
    # Given NotImplemented, a PyTorch that dispatches in Python would ask the rule again.
    in_python = getattr(_need("distributed.tensor:DTensor._op_dispatcher"), "dispatch", None)
    return in_python(overload, args, kwargs) if in_python else NotImplemented


def has_sharding_rule(overload: OpOverload) -> bool:
    return _is_among_rules(overload, sum(map(len, _sharding_tables())))


@functools.lru_cache(maxsize=1024)
def _is_among_rules(overload: OpOverload, rule_count: int) -> bool:
    """The answer holds until a rule is added."""
    return any(overload in each for each in _sharding_tables())


@functools.cache
def _sharding_tables() -> list[dict[Any, Any]]:
    dispatcher = _need("distributed.tensor:DTensor._op_dispatcher")
    tables = [*vars(dispatcher).values(), *vars(dispatcher.sharding_propagator).values()]
    return [each for each in tables if isinstance(each, dict)]


def spreading_like(dtensor: Any) -> Callable[[torch.Tensor], Any]:
    """Makes more such DTensors of their local parts, in a tenth of the time of `from_local`."""
    cls, spec = dtensor.__class__, dtensor._spec
    return lambda local: cls.__new__(cls, local, spec, requires_grad=False)


# Unlike `to_local`, it adds no node to a graph.
local_part = operator.attrgetter("_local_tensor")
