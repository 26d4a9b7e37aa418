#include "python/frameworks/jax/xla.hpp"

#include <algorithm>
#include <iterator>

#include "core/call/overloads.hpp"
#include "core/tensor/validate.hpp"
#include "python/cpython/function.hpp"
#include "python/interop/convert.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/scalars.hpp"
#include "xla/custom_call.hpp"
#include "xla/handler.hpp"

namespace dlspan::python {
namespace {

constinit const Constant kernel_class("dlspan._core", "Kernel");

const KernelState& to_kernel(PyObject* object) {
  if (Py_TYPE(object) == as_type(kernel_class)) return state_of(object);
  fail(DLS_TYPE_ERROR, "expected a dlspan.Kernel, got ", type_name(object));
}

bool has_element_type(DType dtype) {
  return std::ranges::count(xla::element_types, dtype, &xla::ElementType::dtype) > 0;
}

/// A call with shapes and dtypes for tensors, checked as the handler will check the real one.
class DryRun {
 public:
  DryRun(const Kernel& kernel, PyObject* arguments, Device device)
      : kernel_(kernel),
        arguments_(arguments),
        device_(device),
        values_(arena_.take<DlsValue>(kernel.parameters.size())) {}

  Ref operator()() {
    for (const auto* choosers : {&kernel_.tensors, &kernel_.dtypes, &kernel_.tensor_lists}) {
      for (const int i : *choosers) read(i, kernel_.overloads.front());
    }
    const Overload& overload = choose_overload(kernel_, values_);
    for (const int i : kernel_.scalars) read(i, overload);
    xla::lay_out_densely(kernel_, overload, values_);
    const Binding binding(kernel_, overload, values_, arena_);
    xla::for_each_tensor(kernel_, values_, [&](int i, const Operand& tensor) { check(i, tensor); });
    return make_tuple(to_python(&overload - kernel_.overloads.data()),
                      to_python(Extents(xla::encode(kernel_, values_))),
                      tuple_of(std::ssize(kernel_.parameters), [&](auto i) { return written(i); }));
  }

 private:
  void read(int index, const Overload& overload) {
    const Param& parameter = kernel_.parameters[index];
    PyObject* object = item_of(arguments_, index);
    DlsValue& value = values_[index];
    try {
      if (!parameter.holds_tensors()) {
        value = read_scalar(object, overload.type(index), arena_);
      } else if (parameter.output && object == Py_True) {
        value.size = to_allocate;
      } else if (parameter.optional && object == Py_None) {
        value.size = DLS_ABSENT;
      } else if (parameter.is_list()) {
        const Ref tensors = freeze_list(object, "tensors");
        const Py_ssize_t count = PyTuple_GET_SIZE(tensors.get());
        auto* items = arena_.take<DlsValue>(count);
        for (Py_ssize_t i = 0; i < count; ++i) items[i] = read_tensor(item_of(tensors, i));
        value = {.items = items, .size = count};
      } else {
        value = read_tensor(object);
      }
    } catch (const std::exception&) {
      rethrow_at(concat(kernel_.name, "(): ", parameter.name));
    }
  }

  /// Each tensor gets an address of its own, as XLA will give it, that nothing ever follows.
  DlsValue read_tensor(PyObject* object) {
    constexpr std::size_t spacing = 1 << 20;
    const std::vector<std::int64_t> shape = to_extents(attribute(object, "shape"));
    check_rank(std::ssize(shape));
    Operand& tensor = *arena_.take<Operand>();
    tensor = {
        {{nullptr, device_, 0, to_dtype(attribute(object, "dtype")), nullptr, nullptr, 0}, false},
        {}};
    make_axes(tensor, static_cast<int>(shape.size()), arena_);
    std::ranges::copy(shape, tensor.shape);
    tensor.data = align_up(reinterpret_cast<void*>(end_ + 1), spacing);
    end_ = tensor.address() + lay_out(tensor).bytes;
    return {.tensor = &tensor, .size = 0};
  }

  void check(int index, const Operand& tensor) const {
    const std::string& name = kernel_.parameters[index].name;
    if (!has_element_type(tensor.dtype)) {
      fail(DLS_TYPE_ERROR, kernel_.name, "(): ", name, " has dtype ", to_string(tensor.dtype),
           ", which XLA cannot give a kernel");
    }
    if (!is_dense(tensor)) {
      fail(DLS_VALUE_ERROR, kernel_.name, "(): ", name, " has shape ", to_string(tensor.extents()),
           ", whose rows XLA cannot pad to the alignment that the kernel needs");
    }
  }

  [[nodiscard]] Ref written(Py_ssize_t index) const {
    const Param& parameter = kernel_.parameters[index];
    const DlsValue& value = values_[index];
    const auto describe_one = [](const DlsValue& one) {
      return make_tuple(to_python(operand_of(one).extents()), to_python(one.tensor->dtype));
    };
    if (!parameter.written || value.size == DLS_ABSENT) return none();
    if (!parameter.is_list()) return describe_one(value);
    return Ref::own(PySequence_List(
        tuple_of(value.size, [&](auto i) { return describe_one(value.items[i]); })));
  }

  const Kernel& kernel_;
  PyObject* arguments_;
  Device device_;
  Arena arena_;
  DlsValue* values_;
  std::uintptr_t end_ = 0;
};

Ref dry_run(PyObject* /*module*/, const Arguments& arguments) {
  static const Parameters<3> parameters("dry_run", {"kernel", "arguments", "device"}, 3);
  const auto [kernel, values, device] = parameters(arguments);
  return DryRun(to_kernel(kernel).kernel, values, to_device(device))();
}

Ref name_arguments(PyObject* /*module*/, const Arguments& arguments) {
  if (arguments.positional == 0) fail_missing("name_arguments", "kernel");
  const KernelState& state = to_kernel(arguments.values[0]);
  const Kernel& kernel = state.kernel;
  std::vector<PyObject*> slots(state.parameter_count);
  arrange(kernel.name, std::span(state.names).first(slots.size()), kernel.positional_count,
          {arguments.values + 1, arguments.positional - 1, arguments.keywords}, slots.data());
  Ref named = Ref::own(PyDict_New());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Param& parameter = kernel.parameters[i];
    if (slots[i] != nullptr) {
      checked(PyDict_SetItem(named, state.names[i], slots[i]));
    } else if (!parameter.output && !parameter.default_value) {
      fail_missing(kernel.name, parameter.name);
    }
  }
  return named;
}

Ref enrol(PyObject* /*module*/, const Arguments& arguments) {
  static const Parameters<2> parameters("enrol", {"kernel", "identity"}, 2);
  const auto [kernel, identity] = parameters(arguments);
  return to_python(xla::enrol(to_kernel(kernel).kernel, std::string(to_text(identity))));
}

Ref has_dtype(PyObject* /*module*/, PyObject* dtype) {
  return to_python(has_element_type(to_dtype(dtype)));
}

}  // namespace

void add_xla(PyObject* module) {
  static PyMethodDef functions[] = {method<dry_run>("dry_run"),
                                    method<name_arguments>("name_arguments"),
                                    method<enrol>("enrol"),
                                    method<has_dtype>("has_dtype"),
                                    {}};
  const Ref submodule = Ref::own(PyModule_New("dlspan._xla"));
  checked(PyModule_AddFunctions(submodule, functions));
  const auto add_handler = [&](const char* name, auto* handler) {
    const Ref capsule = Ref::own(PyCapsule_New(reinterpret_cast<void*>(handler), nullptr, nullptr));
    checked(PyModule_AddObjectRef(submodule, name, capsule));
  };
  add_handler("cpu_handler", xla::handle_on_cpu);
  add_handler("cuda_handler", xla::handle_on_cuda);
  checked(PyModule_AddObjectRef(module, "_xla", submodule));
  checked(PyDict_SetItemString(PyImport_GetModuleDict(), "dlspan._xla", submodule));
}

}  // namespace dlspan::python
