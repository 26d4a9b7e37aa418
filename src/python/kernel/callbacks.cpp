#include "python/kernel/callbacks.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <optional>
#include <vector>

#include "core/call/kernel_callback.hpp"
#include "core/signature/callback_plan.hpp"
#include "core/tensor/limits.hpp"
#include "python/cpython/entered.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/lent_arrays.hpp"
#include "python/kernel/scalars.hpp"
#include "python/kernel/source.hpp"

namespace dlspan::python {
namespace {

/// A builtin would never see Ctrl-C.
PyObject* call_after_signals(PyObject* callable, PyObject* const* objects, std::size_t count,
                             PyObject* keywords) {
  if (PyErr_CheckSignals() != 0) return nullptr;
  return PyObject_Vectorcall(callable, objects, count, keywords);
}

/// The arguments of one call of a Python callable, with the free place that a bound method wants.
class CallableArguments {
 public:
  CallableArguments() = default;
  CallableArguments(const CallableArguments&) = delete;
  CallableArguments& operator=(const CallableArguments&) = delete;
  ~CallableArguments() {
    for (std::size_t i = 1; i <= count_; ++i) Py_DECREF(objects_[i]);
  }

  void add(Ref object) { objects_[++count_] = object.release(); }

  /// Null if it raises.
  [[gnu::always_inline]] PyObject* pass_to(PyObject* callable) {
    objects_[0] = nullptr;
    // A function written in Python needs none of the general way's checks.
    const vectorcallfunc enter = PyFunction_Check(callable)
                                     ? reinterpret_cast<PyFunctionObject*>(callable)->vectorcall
                                     : call_after_signals;
    return enter(callable, &objects_[1], count_ | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr);
  }

 private:
  std::size_t count_ = 0;
  std::array<PyObject*, max_parameters + 1> objects_;
};

/// A reduction of PyTorch or JAX gives a tensor of rank 0, and NumPy's gives a scalar.
Ref number_returned(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  const Framework* framework = reader_for(type).framework;
  const bool is_tensor = framework != nullptr && framework != &PythonCaller::find_numpy();
  if (is_tensor && framework->is_recorded(object)) {
    fail(DLS_VALUE_ERROR, "autograd is recording the tensor, and would not see the kernel use it; ",
         "return x.item() if it needs no gradient through the kernel");
  }
  const Ref item = is_tensor ? find_attribute(object, "item") : Ref();
  if (!item) return Ref::borrow(object);
  if (const std::int64_t rank = to_integer(attribute(object, "ndim")); rank != 0)
    fail(DLS_TYPE_ERROR, "expected a number, got ", type_name(object), " of rank ", rank);
  return call(item);
}

/// The two kinds are apart, so that one of numbers saves no registers for the other.
template <bool TakesSpans>
class PythonCallback final : public CallbackTarget {
 public:
  PythonCallback(PyObject* callable, const Plan::Callback& declared, PythonCaller& caller,
                 bool releases_gil)
      : callable_(callable),
        type_(declared.type),
        name_(caller.current_call().kernel.parameters[declared.parameter].name),
        caller_(caller),
        lent_(*caller.environment->lent_arrays),
        releases_gil_(releases_gil),
        framework_(caller.framework_for(false)),
        thread_modes_(releases_gil ? framework_.thread_modes() : Ref()),
        loans_(TakesSpans ? type_.parameters.size() : 0) {}

  void call(const DlsValue* arguments, DlsValue& result) override {
    if (this_thread() != calling_thread_) return call_on_other_thread(arguments, result);
    const GilResume gil(thread_state_);
    try {
      call_with_gil(arguments, result);
    } catch (const PythonError&) {
      throw_detached();
    }
    if (caller_.work) caller_.work->reenter();
  }

 private:
  using Loan = LentArrays::Loan;

  [[gnu::noinline]] void call_on_other_thread(const DlsValue* arguments, DlsValue& result) {
    if (!releases_gil_) {
      fail(DLS_RUNTIME_ERROR, name_, " was called on a thread of the kernel's own, which would ",
           "wait for ever for the GIL that the kernel keeps; set its release_gil to True");
    }
    with_gil([&] {
      std::optional<Entered> modes;
      if (Ref manager = framework_.in_modes(thread_modes_)) modes.emplace(std::move(manager));
      call_with_gil(arguments, result);
    });
  }

  [[gnu::always_inline]] void call_with_gil(const DlsValue* arguments, DlsValue& result) {
    if (!TakesSpans) return call_with(arguments, result, nullptr);
    // Another thread may be in the callable, or the callable may have come back here.
    if (!has_gil || are_loans_out_) [[unlikely]] {
      return call_with_own_loans(arguments, result);
    }
    // After an exception they stay out, and no callback runs again.
    are_loans_out_ = true;
    call_with(arguments, result, loans_.data());
    are_loans_out_ = false;
  }

  [[gnu::noinline]] void call_with_own_loans(const DlsValue* arguments, DlsValue& result) const {
    std::vector<Loan> own(loans_.size());
    call_with(arguments, result, own.data());
  }

  [[gnu::always_inline]] void call_with(const DlsValue* arguments, DlsValue& result,
                                        Loan* loans) const {
    has_versions_ ? pass_and_bump(arguments, result, loans) : pass(arguments, result, loans);
  }

  [[gnu::noinline]] void pass_and_bump(const DlsValue* arguments, DlsValue& result,
                                       Loan* loans) const {
    lent_.enter_callable();
    try {
      pass(arguments, result, loans);
    } catch (const std::exception&) {
      const ExceptionScope pending;
      lent_.leave_callable({loans, loans_.size()});
      throw;
    }
    lent_.leave_callable({loans, loans_.size()});
  }

  [[gnu::always_inline]] void pass(const DlsValue* arguments, DlsValue& result, Loan* loans) const {
    const Ref returned = TakesSpans ? pass_spans(arguments, loans) : pass_numbers(arguments);
    if (!type_.results.empty() && !read_plain_result(returned, result)) {
      read_result(returned, result);
    }
  }

  [[gnu::always_inline]] Ref pass_numbers(const DlsValue* arguments) const {
    CallableArguments objects;
    for (const DlsType& type : type_.parameters) objects.add(pass_number(*arguments++, type));
    return Ref::own(objects.pass_to(callable_));
  }

  [[gnu::always_inline]] static Ref pass_number(const DlsValue& value, const DlsType& type) {
    if (type.kind == DLS_KIND_COMPLEX) return scalar_to_python(value, type);
    return Ref::own(number_to_python(value, type));
  }

  [[gnu::always_inline]] Ref pass_spans(const DlsValue* arguments, Loan* loans) const {
    const std::size_t count = type_.parameters.size();
    CallableArguments objects;
    bool writes = false;
    for (std::size_t i = 0; i < count; ++i) {
      const DlsType& type = type_.parameters[i];
      if (type.kind != DLS_KIND_TENSOR) {
        objects.add(pass_number(arguments[i], type));
        continue;
      }
      try {
        lent_.lend(passed_tensor(arguments[i], type), loans[i]);
      } catch (const std::exception&) {
        rethrow_at_argument(i);
      }
      objects.add(loans[i].array);
      writes |= has(type, DLS_TYPE_WRITABLE);
    }
    Ref returned = Ref::own(objects.pass_to(callable_));
    if (writes) take_back(arguments, loans);
    return returned;
  }

  [[gnu::noinline]] void take_back(const DlsValue* arguments, const Loan* loans) const {
    for (std::size_t i = 0; i < type_.parameters.size(); ++i) {
      if (!has(type_.parameters[i], DLS_TYPE_WRITABLE)) continue;
      try {
        LentArrays::take_back(passed_tensor(arguments[i], type_.parameters[i]), loans[i]);
      } catch (const std::exception&) {
        rethrow_at_argument(i);
      }
    }
  }

  [[noreturn, gnu::cold]] void rethrow_at_argument(std::size_t index) const {
    rethrow_at(concat(name_, ": argument ", index + 1));
  }

  [[gnu::always_inline]] bool read_plain_result(PyObject* returned, DlsValue& result) const {
    const DlsType& type = type_.results[0];
    if (type.kind == DLS_KIND_REAL && PyFloat_CheckExact(returned)) [[likely]] {
      result.real = PyFloat_AS_DOUBLE(returned);
      return true;
    }
    return type.kind != DLS_KIND_COMPLEX && read_plain_scalar(returned, type, result);
  }

  [[gnu::noinline]] void read_result(PyObject* returned, DlsValue& result) const try {
    const DlsType& type = type_.results[0];
    if (type.kind != DLS_KIND_COMPLEX && read_known_scalar(returned, type, result)) return;
    Param parameter;
    parameter.kind = type.kind;
    Arena arena;
    widen(read_scalar(number_returned(returned), parameter, type, arena), type, result, type);
  } catch (const std::exception&) {
    rethrow_at(name_ + ": the result");
  }

  PyObject* callable_;
  const Plan& type_;
  const std::string& name_;
  PythonCaller& caller_;
  LentArrays& lent_;
  const bool has_versions_ = lent_.has_versions();
  const void* const calling_thread_ = this_thread();
  PyThreadState* const thread_state_ = PyThreadState_Get();
  const bool releases_gil_;
  const Framework& framework_;
  const Ref thread_modes_;
  bool are_loans_out_ = false;
  std::vector<Loan> loans_;  // by parameter
};

/// The kernel behind a callable, if it can run with no Python in between. One that converts may
/// need Python for that.
const Kernel* kernel_to_call_back(PyObject* callable, const Plan& type) {
  if (!is_kernel(callable)) return nullptr;
  const Kernel& kernel = state_of(callable).kernel;
  if (!can_be_called_back(kernel)) return nullptr;
  const bool converts = (state_of(callable).mode & mode::copies) != 0;
  if (fits_callback(kernel, type, converts)) return &kernel;
  if (converts || std::ranges::any_of(kernel.parameters, &Param::takes_number)) return nullptr;
  fail_callback_type(type, kernel);
}

CallbackTarget& target_for(const Plan::Callback& declared, PythonCaller& caller,
                           bool releases_gil) {
  const Call& call = caller.current_call();
  auto* callable = static_cast<PyObject*>(call.values[declared.parameter].object);
  try {
    if (PyCallable_Check(callable) == 0) fail_callback_type(declared.type, type_name(callable));
    if (const Kernel* kernel = kernel_to_call_back(callable, declared.type)) {
      return call.arena.make<KernelCallback>(*kernel, declared.type, caller);
    }
  } catch (const Error&) {
    rethrow_at(place_of(call.kernel, declared.parameter, -1));
  }
  CallEnvironment& environment = *caller.environment;
  if (environment.lent_arrays == nullptr)
    environment.lent_arrays = &call.arena.make<LentArrays>(caller);
  environment.stays_on_thread = !releases_gil;
  if (std::ranges::any_of(declared.type.parameters, holds_tensors))
    return call.arena.make<PythonCallback<true>>(callable, declared, caller, releases_gil);
  return call.arena.make<PythonCallback<false>>(callable, declared, caller, releases_gil);
}

}  // namespace

DlsValue* run_with_callbacks(PythonCaller& caller, bool releases_gil) {
  const Call& call = caller.current_call();
  LentCallbacks callbacks(caller);
  for (const Plan::Callback& each : call.plan.callbacks) {
    if (call.values[each.parameter].size == DLS_ABSENT) continue;
    callbacks.lend(each.parameter, target_for(each, caller, releases_gil));
  }
  if (caller.work) caller.work->reenter();
  const auto close = [&] { callbacks.close(); };
  return releases_gil ? caller.run<GilRelease>(close) : caller.run(close);
}

}  // namespace dlspan::python
