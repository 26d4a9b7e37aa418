"""All the Python that the extension calls. A `Hook` in C++ is an attribute of this module."""

import importlib
import operator

from dlspan._frames import hide_from_dynamo, hide_module

# A module is imported when one of its hooks is first needed.
HOOKS = {
    "prototype_of": "_interop.array_api:Prototype.of",
    "hand_over": "_interop.array_api:hand_over",
    "ask_for_array": "_interop.array_likes:ask_for_array",
    "check_shared": "_interop.array_likes:check_shared",
    "array_of_list": "_interop.copies:array_of_list",
    "cast_on_device": "_interop.copies:cast_on_device",
    "check_integers": "_interop.copies:check_integers",
    "readable_copy": "_interop.copies:readable_copy",
    "cupy_argument_base": "_interop.cupy:argument_base",
    "cupy_offsets": "_interop.cupy:offsets",
    "check_labels": "_interop.labels:check",
    "argument_parts": "_interop.launch:argument_parts",
    "kernel_handle": "_interop.launch:kernel_handle",
    "Buffer": "_interop.memory:Buffer",
    "DeviceMemoryResource": "_interop.memory:DeviceMemoryResource",
    "HostMemoryResource": "_interop.memory:HostMemoryResource",
    "NativeResource": "_interop.memory:NativeResource",
    "Region": "_interop.memory:Region",
    "active_on": "_interop.memory:active_on",
    "active_resources": "_interop.memory:active_resources",
    "allocate_buffer": "_interop.memory:allocate",
    "check_resource": "_interop.memory:check_resource",
    "default_on": "_interop.memory:default_on",
    "region_of": "_interop.memory:region_of",
    "bits_of_descr": "_interop.records:bits_of_descr",
    "read_record": "_interop.records:read_record",
    "records_as_lists": "_interop.records:as_lists",
    "record_bits": "_interop.records:record_bits",
    "record_dtype": "_interop.records:record_dtype",
    "chosen_streams": "_interop.streams:chosen_streams",
    "stream_handle": "_interop.streams:handle_of",
    "Device": "_interop.types:Device",
    "as_in_torch": "_interop.types:as_in_torch",
    "device_pair": "_interop.types:device_pair",
    "dtype_bits": "_interop.types:dtype_bits",
    "dtype_from_bits": "_interop.types:dtype_from_bits",
    "is_dtype": "_interop.types:is_dtype",
    "copy_by_pickling": "_interop.view_pickles:copy_by_pickling",
    "reduce_view": "_interop.view_pickles:reduce_view",
    "reduce_kernel": "_kernel.library:reduce_kernel",
    "RECORDS": "_kernel.signature:RECORDS",
    "as_function": "_kernel.signature:as_function",
    "docstring": "_kernel.signature:docstring",
    "python_signature": "_kernel.signature:python_signature",
    "result_type": "_kernel.signature:result_type",
    "warn": "_kernel.warning:warn",
    "tvm_ffi_exception": "_kernel.wrap:exception_for",
    "jax_check_dtype": "jax._exchange:check_dtype",
    "jax_host_export": "jax._exchange:host_export",
    "jax_from_host_capsule": "jax._exchange:from_host_capsule",
    "jax_from_view": "jax._exchange:from_view",
    "jax_has_host_devices": "jax._exchange:has_host_devices",
    "jax_lacks_64_bits": "jax._exchange:lacks_64_bits",
    "jax_host_device_of": "jax._exchange:host_device_of",
    "jax_compute_stream": "jax._streams:compute_stream",
    "jax_export_in_order": "jax._streams:export_in_order",
    "jax_adapter": "jax._intercepted:ADAPTER",
    "torch_current_modes": "torch._thread_modes:current",
    "torch_in_modes": "torch._thread_modes:entered",
    "torch_base_of": "torch._exchange:base_of",
    "torch_detach": "torch._exchange:detach",
    "torch_empty": "torch._exchange:empty",
    "torch_explain": "torch._exchange:explain",
    "torch_find_dtype": "torch._exchange:find_dtype",
    "torch_has_tangent": "torch._exchange:has_tangent",
    "torch_objection_to_write": "torch._exchange:objection_to_write",
    "torch_share_version": "torch._exchange:share_version",
    "torch_storage_to_hold": "torch._exchange:storage_to_hold",
    "torch_to_capsule": "torch._exchange:to_capsule",
    "torch_no_dual_level": "torch._private:NO_DUAL_LEVEL",
    "torch_from_capsule": "torch._private:from_capsule",
    "torch_has_function_mode": "torch._private:has_function_mode",
    "torch_in_grad_transform": "torch._private:in_grad_transform",
    "torch_increment_version": "torch._private:increment_version",
    "torch_inference_mode": "torch._private:inference_mode",
    "torch_is_autocasting": "torch._private:is_autocasting",
    "torch_is_tracing": "torch._private:is_tracing",
    "torch_is_transforming": "torch._private:is_transforming",
    "torch_mode_count": "torch._private:mode_count",
    "torch_no_hooks": "torch._private:no_hooks",
    "torch_no_modes": "torch._private:no_modes",
    "torch_set_grad_enabled": "torch._private:set_grad_enabled",
    "torch_raw_stream": "torch._private:raw_stream",
    "torch_use_count": "torch._private:use_count",
    "torch_dispatch_keys": "torch._probe:dispatch_keys",
    "torch_raw_keys": "torch._probe:raw_keys",
    "torch_ordinary_keys": "torch._probe:ORDINARY_KEYS",
    "torch_empty_strided_cpu": "torch._probe:empty_strided_cpu",
    "torch_empty_strided_cuda": "torch._probe:empty_strided_cuda",
    "torch_offsets": "torch._probe:offsets",
    "torch_bridge_of": "torch._intercepted:bridge_of",
    "torch_adapter": "torch._intercepted:ADAPTER",
}


def __getattr__(name: str) -> object:
    if name not in HOOKS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Each time, since PyTorch may have been imported since the last.
    return hide_from_dynamo(_find)(*HOOKS[name].split(":"))


def _find(home: str, path: str) -> object:
    module = importlib.import_module(f"dlspan.{home}")
    hide_module(module)
    return operator.attrgetter(path)(module)
