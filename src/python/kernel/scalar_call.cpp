// The short way for a call that has an object and no tensors: a property, or a small constructor.
#include "python/kernel/scalar_call.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "core/tensor/device.hpp"
#include "python/cpython/gil.hpp"
#include "python/kernel/object.hpp"
#include "python/kernel/scalars.hpp"

namespace dlspan::python {
namespace {

using Values = std::array<DlsValue, 8>;

/// Whether a DlsValue holds all of it.
bool is_inline(const DlsType& type) {
  return type.kind == DLS_KIND_INTEGER || type.kind == DLS_KIND_REAL || type.kind == DLS_KIND_BOOL;
}

/// Reads the parameters from `first` on. It declines keywords, all that could run Python code, and
/// every failure. `Count` is the number of parameters, if they all go by position with no default,
/// and otherwise 0.
template <int Count>
[[gnu::always_inline]] inline bool read_scalars(const Kernel& kernel, const Arguments& arguments,
                                                int first, Values& values) {
  const bool fits =
      Count != 0 ? arguments.positional == Count : arguments.positional <= kernel.positional_count;
  if (arguments.keywords != nullptr || !fits) return false;
  const Plan& plan = kernel.plans.front();
  for (int i = first; i < (Count != 0 ? Count : kernel.parameter_count); ++i) {
    if (Count != 0 || i < arguments.positional) [[likely]] {
      if (!read_plain_scalar(arguments.values[i], plan.type(i), values[i])) return false;
    } else {
      if (!kernel.parameters[i].default_value) return false;
      values[i] = plan.defaults[i];
    }
  }
  return true;
}

int fixed_count(const Kernel& kernel) {
  const bool is_fixed = kernel.positional_count == kernel.parameter_count &&
                        (kernel.parameters.empty() || !kernel.parameters.back().default_value);
  return is_fixed ? kernel.parameter_count : 0;
}

/// The context of a function that takes none. An Invocation would make a property slower than
/// nanobind's.
class BareContext : DlsContext {
 public:
  // One by one, since the later fields are never read.
  [[gnu::always_inline]] BareContext() {
    size = offsetof(DlsContext, parallel_for);
    device = cpu;
    stream = nullptr;
    allocate = [](DlsContext*, const DlsType*, std::int32_t, const std::int64_t*) {
      return static_cast<DlsManagedTensor*>(nullptr);
    };
    reserve = reserve_for_kernel;
    report = record_failure;
  }

  [[gnu::always_inline]] void run(const KernelState& state, const DlsFunction& function,
                                  const Values& values, DlsValue& result) {
    const int status = state.release_gil.load(std::memory_order_relaxed)
                           ? call_without_gil(function, values, result)
                           : function.call(&function, this, values.data(), &result);
    if (status != DLS_OK) [[unlikely]] {
      fail_call(state.kernel, status);
    }
  }

 private:
  /// What few calls need.
  struct Extras {
    Arena arena;
    std::optional<Error> failure;
  };

  [[gnu::noinline]] int call_without_gil(const DlsFunction& function, const Values& values,
                                         DlsValue& result) {
    const GilRelease unlocked;
    return function.call(&function, this, values.data(), &result);
  }

  static Extras& extras_of(DlsContext* self) {
    auto& extras = static_cast<BareContext*>(self)->extras_;
    if (!extras) extras = std::make_unique<Extras>();
    return *extras;
  }

  static void* reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept try {
    return bytes >> 62 == 0 ? extras_of(self).arena.take<std::byte>(bytes) : nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  static void record_failure(DlsContext* self, int status, const char* message) noexcept try {
    extras_of(self).failure.emplace(status, message != nullptr ? message : unexplained);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the status still fails it
  }

  [[noreturn, gnu::cold]] void fail_call(const Kernel& kernel, int status) const {
    if (extras_ && extras_->failure) {
      fail(extras_->failure->status(), kernel.name, "(): ", extras_->failure->what());
    }
    fail(status, kernel.name, "(): ", status == DLS_MEMORY_ERROR ? "out of memory" : unexplained);
  }

  static constexpr const char* unexplained = "the function failed without saying why";
  std::unique_ptr<Extras> extras_;
};

/// Such a call runs no Python code, so nothing re-enters it and it needs no ObjectLocks.
struct Release {
  ~Release() { instance.release(share, has_gil, generation); }

  Instance& instance;
  std::uint64_t share;
  std::uint32_t generation = fork_generation;
};

template <int Count>
PyObject* call_on_object(PyObject* self, PyObject* const* objects, std::size_t count,
                         PyObject* keywords) {
  const KernelState& state = state_of(self);
  const Kernel& kernel = state.kernel;
  const Plan& plan = kernel.plans.front();
  const Arguments arguments{objects, PyVectorcall_NARGS(count), keywords};
  Instance* instance =
      arguments.positional > 0 ? find_instance(objects[0], *plan.function->classes[0]) : nullptr;
  const std::uint64_t share = users::share_of(kernel, plan, 0);
  Values values;
  if (instance == nullptr || !instance->kept.is_empty() || instance->family.has_records() ||
      !read_scalars<Count>(kernel, arguments, 1, values) || !instance->take(share, has_gil))
      [[unlikely]] {
    return call_kernel(self, objects, count, keywords);
  }
  values[0].object = instance->get();
  values[0].size = 0;
  DlsValue result{};
  try {
    const Release release{*instance, share};
    BareContext().run(state, *plan.function, values, result);
  } catch (const std::exception& error) {
    raise_current(error);
    return nullptr;
  }
  if (!plan.has_results || result.size == DLS_ABSENT) return none().release();
  return number_to_python(result, plan.results.front());
}

/// An object that the collector does not track until it keeps something, and room for its state.
struct BlankObject {
  struct Free {
    void operator()(void* memory) const { ObjectState::operator delete(memory); }
  };

  Ref object;
  std::unique_ptr<void, Free> room;
};

// The memory of the last object to go. Allocating and freeing it is a quarter of a constructor.
ObjectHead* spare = nullptr;

[[gnu::always_inline]] inline BlankObject take_blank_object(PyTypeObject* type) {
  ObjectHead* head = has_gil ? std::exchange(spare, nullptr) : nullptr;
  std::unique_ptr<void, BlankObject::Free> room(
      head != nullptr ? head->state.load(std::memory_order_relaxed)
                      : ObjectState::operator new(sizeof(ObjectState)));
  PyObject* object =
      head != nullptr ? PyObject_Init(&head->base, type) : PyObject_GC_New(PyObject, type);
  if (object == nullptr) throw_python_error();
  head = reinterpret_cast<ObjectHead*>(object);
  head->weak_references = nullptr;
  head->state.store(nullptr, std::memory_order_relaxed);
  return {Ref::steal(object), std::move(room)};
}

/// Whether its destructor would do nothing but free the C++ object.
bool is_bare(const ObjectState& state) {
  return destroys_quickly(state.type) && state.kept.is_empty() && state.family.is_unused() &&
         !state.replaced && state.gc_proxy == nullptr && state.object_streams.streams.empty();
}

/// Whether only its parameters' own types can refuse a call, and it has one result at most. Those
/// before `first` may be anything.
bool has_only_scalars(const Kernel& kernel, int first) {
  const Plan& plan = kernel.plans.front();
  const auto fits = [](const DlsType& type) {
    return is_inline(type) || type.kind == DLS_KIND_STRING;
  };
  return !kernel.overloaded && !kernel.has_relations && kernel.sizing_scalars.empty() &&
         plan.parameters.size() <= Values().size() &&
         std::all_of(plan.parameters.begin() + first, plan.parameters.end(), fits) &&
         plan.function->takes_context == 0 && plan.function->returns_tuple == 0;
}

template <int Count>
PyObject* construct_briefly(PyObject* constructor, PyTypeObject* type, PyObject* const* objects,
                            std::size_t count, PyObject* keywords) {
  const KernelState& state = state_of(constructor);
  const Kernel& kernel = state.kernel;
  Values values;
  if (!read_scalars<Count>(kernel, {objects, PyVectorcall_NARGS(count), keywords}, 0, values)) {
    return call_kernel(constructor, objects, count, keywords);
  }
  try {
    const DlsFunction& function = *kernel.plans.front().function;
    BlankObject blank = take_blank_object(type);  // First, so that a lack of memory leaks nothing.
    DlsValue result{};
    BareContext().run(state, function, values, result);
    if (result.object != nullptr) [[likely]] {
      auto* own = ::new (blank.room.release())
          ObjectState(*function.classes[kernel.parameter_count], result);
      own->object = blank.object;
      reinterpret_cast<ObjectHead*>(own->object)->state.store(own, std::memory_order_release);
      return blank.object.release();
    }
    fail(DLS_RUNTIME_ERROR, kernel.name, "(): the result: the function gave a null object");
  } catch (const std::exception& error) {
    raise_current(error);
    return nullptr;
  }
}

PyObject* construct_by_kernel(PyObject* constructor, PyTypeObject* /*type*/,
                              PyObject* const* objects, std::size_t count, PyObject* keywords) {
  return call_kernel(constructor, objects, count, keywords);
}

}  // namespace

vectorcallfunc vectorcall_for(const Kernel& kernel) {
  const bool is_brief = receiver_of(kernel) != nullptr && has_only_scalars(kernel, 1) &&
                        std::ranges::all_of(kernel.plans.front().results, is_inline);
  if (!is_brief) return call_kernel;
  const int count = fixed_count(kernel);
  return count == 1 ? call_on_object<1> : count == 2 ? call_on_object<2> : call_on_object<0>;
}

void destroy_own_object(PyObject* self) {
  auto* head = reinterpret_cast<ObjectHead*>(self);
  ObjectState* state = head->state.load(std::memory_order_relaxed);
  PyTypeObject* type = Py_TYPE(self);
  // Somebody may have given the class a `__del__`. A subclass has run that already.
  const bool is_own = type->tp_dealloc == destroy_own_object;
  if (is_own && type->tp_finalize != nullptr) [[unlikely]] {
    if (PyObject_CallFinalizerFromDealloc(self) != 0) return;
  } else if (has_gil && is_own && spare == nullptr && state != nullptr &&
             head->weak_references == nullptr && is_bare(*state)) {
    PyObject_GC_UnTrack(self);
    state->destroy();
    spare = head;
    Py_DECREF(type);
    return;
  }
  destroy_instance<ObjectHead>(self);
}

Construct* construction_for(const KernelState& state) {
  if (!has_only_scalars(state.kernel, 0) || state.fallback) return construct_by_kernel;
  const int count = fixed_count(state.kernel);
  return count == 1   ? construct_briefly<1>
         : count == 2 ? construct_briefly<2>
                      : construct_briefly<0>;
}

}  // namespace dlspan::python
