#include "python/kernel/adapter.hpp"

#include <array>
#include <vector>

#include "core/copy/fit.hpp"
#include "core/tensor/casts.hpp"
#include "python/kernel/numbers.hpp"
#include "python/kernel/source.hpp"
#include "python/view/element.hpp"
#include "python/view/interop.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

constinit const Constant describe_name("describe");
constinit const Constant example_name("example");
constinit const Constant dtype_name("dtype");
constinit const Constant autocast_name("autocast_dtype");
constinit const Constant cast_name("cast");
constinit const Constant narrow_name("narrow");
constinit const Constant constant_name("constant");

/// What stands in a tensor's place.
struct Input {
  explicit Input(PyObject* given) : object(Ref::borrow(given)) {}

  Ref object;
  Scalar scalar{};
  const NumberList* list = nullptr;
  bool is_ours = false;  ///< A view of an array that was made of a list.
};

Ref rounded(const Number& number, DType dtype) {
  alignas(number_bytes) std::array<std::byte, number_bytes> room;
  store_number(number, room.data(), dtype);
  return read_element(room.data(), 0, dtype);
}

class AdapterSource : public ObjectSource {
 public:
  AdapterSource(PyObject* adapter, const Kernel& kernel, Objects objects, Mode mode,
                const Framework* maker, Arena& arena)
      : ObjectSource(kernel, objects, arena),
        adapter_(adapter),
        mode_(mode),
        maker_(maker),
        arguments_(tuple_of(kernel.first_scratch, [&](auto i) {
          return objects[i] != nullptr ? Ref::borrow(objects[i]) : none();
        })) {
    inputs_.reserve(kernel.tensors.size() + kernel.dtypes.size());
  }

  [[nodiscard]] Given given(int parameter) const { return given_or_number(parameter); }

  std::int64_t open_list(int parameter) {
    const std::int64_t length = ObjectSource::open_list(parameter);
    set(parameter, -1, Ref::own(PySequence_List(list_)));
    return length;
  }

  Operand& tensor(int parameter, int index) {
    Abstract& input = inputs_.emplace_back(Abstract{.parameter = parameter, .index = index});
    auto& source = arena_.make<Input>(tensor_object(parameter, index));
    input.source = &source;
    describe(input, source);
    return unused_;
  }

  /// A symbolic one is checked by an example of its kind, and stays as it is.
  DlsValue scalar(int parameter, const DlsType& type) {
    PyObject* object = objects_.items[parameter];
    if (DlsValue value; read_plain_scalar(object, type, value)) return value;
    const Ref example =
        arena_.make<Ref>(is_plain_data(object) ? Ref::borrow(object) : ask(example_name, object));
    is_symbolic_[parameter] = example != object;
    if (example == Py_Ellipsis) return {.tensor = nullptr, .size = DLS_ABSENT};
    return read_scalar(example, kernel_.parameters[parameter], type, arena_);
  }

  const Plan& resolve(const DlsValue* values) {
    const std::size_t count = inputs_.size();
    inputs_.resize(count + kernel_.dtypes.size(), {});
    Abstract* end = describe_dtypes(kernel_, values, inputs_.data() + count);
    const Plan& plan =
        dlspan::resolve(kernel_, {inputs_.data(), end},
                        {Policy::Autocast(mode_ >> mode::autocast_shift),
                         (mode_ & mode::converts) != 0, (mode_ & mode::lacks_64_bits) == 0});
    inputs_.resize(count, {});
    return plan;
  }

  Ref carry_out(const Plan& plan, const DlsValue* values) {
    for (const auto* parameters : {&kernel_.dtypes, &kernel_.scalars}) {
      for (const int i : *parameters) {
        if (!is_symbolic_[i]) set(i, -1, plain_scalar(i, plan.type(i), values[i]));
      }
    }
    for (const Abstract& input : inputs_) {
      const auto& source = *static_cast<const Input*>(input.source);
      const bool is_placed = input.form == Abstract::Form::tensor && !source.is_ours &&
                             (!input.device || is_cuda_memory(*input.device));
      if (is_placed && beside_ == Py_None) beside_ = source.object;
    }
    for (const Abstract& input : inputs_) {
      const auto& source = *static_cast<const Input*>(input.source);
      const bool is_tensor = input.form == Abstract::Form::tensor && !source.is_ours;
      if (is_tensor && input.becomes == input.dtype) continue;
      try {
        set(input.parameter, input.index,
            is_tensor ? cast(input, source)
                      : make_constant(input, source, plan.rules[input.parameter]));
      } catch (const std::exception&) {
        rethrow_at(place_of(kernel_, input.parameter, input.index));
      }
    }
    return std::move(arguments_);
  }

 private:
  Ref ask(PyObject* name, const auto&... objects) const {
    PyObject* arguments[] = {adapter_, static_cast<PyObject*>(objects)...};
    return Ref::own(PyObject_VectorcallMethod(name, arguments, std::size(arguments), nullptr));
  }

  void describe(Abstract& input, Input& source) {
    const Param& parameter = kernel_.parameters[input.parameter];
    const bool converts = (mode_ & mode::converts) != 0 && !parameter.written;
    const bool may_be_number = converts || parameter.takes_number;
    const Reader& reader = reader_for(Py_TYPE(source.object.get()));
    // Borrowing fails for some tensors that a tracer takes, but only a plain one has a kind.
    if (TensorRef tensor; reader.adapter() == adapter_ &&
                          (maker_ != nullptr || reader.kind(source.object) != 0) &&
                          reader.borrow(source.object, tensor, arena_, false)) {
      return describe_tensor(input, tensor.dtype, tensor.device);
    }
    if (!parameter.written && read_number(source.object, source.scalar)) {
      if (may_be_number) return describe_number(source.scalar, input);
      fail(DLS_TYPE_ERROR, "expected a tensor, got ", type_name(source.object));
    }
    if (converts && is_listed(source.object)) {
      source.list = listed_ =
          &arena_.make<NumberList>(source.object, parameter.is_list() ? listed_ : nullptr);
      if (!source.list->has_dtype()) return source.list->describe(input);
      source.object = make_view(source.list->to_array());
      source.is_ours = true;
      input.dtype = view_of(source.object).tensor.dtype;
      return;
    }
    const Ref found = ask(describe_name, source.object, to_python(may_be_number));
    if (PyTuple_Check(found.get())) {
      PyObject* device = item_of(found, 1);
      return describe_tensor(input, to_dtype(item_of(found, 0)),
                             is_given(device) ? std::optional(to_device(device)) : std::nullopt);
    }
    if (!may_be_number || !read_number(found, source.scalar)) {
      fail(DLS_TYPE_ERROR, "expected a tensor, got ", type_name(source.object));
    }
    describe_number(source.scalar, input);
    input.values = {};
  }

  void describe_tensor(Abstract& input, DType dtype, std::optional<Device> device) {
    input.dtype = dtype;
    input.device = device;
    const auto policy = Policy::Autocast(mode_ >> mode::autocast_shift);
    const bool is_settled = policy == Policy::Autocast::float32 && dtype == dtype_of<float>;
    if (policy == Policy::Autocast::none || is_settled || !device) return;
    const bool on_device = is_cuda_memory(*device);
    std::optional<DType>& known = autocast_[int{on_device}];
    if (!known) {
      const Ref found =
          ask(autocast_name, to_python(on_device), to_python(policy == Policy::Autocast::lower));
      known = is_given(found) ? to_dtype(found) : DType{};
    }
    input.autocast = *known;
  }

  [[nodiscard]] Ref plain_scalar(int i, const DlsType& type, const DlsValue& value) const {
    if (value.size == DLS_ABSENT) return none();
    if (type.kind == DLS_KIND_DTYPE) return ask(dtype_name, to_python(value.dtype));
    if (type.kind != DLS_KIND_CHOICE) return scalar_to_python(value, type);
    if (objects_[i] != nullptr) return to_python(to_text(objects_[i]));
    return to_python(std::get<std::string>(kernel_.parameters[i].default_value.value_or(None{})));
  }

  [[nodiscard]] Ref cast(const Abstract& input, const Input& source) const {
    const Ref dtype = to_python(input.becomes);
    if (!may_overflow(input.dtype, input.becomes)) return ask(cast_name, source.object, dtype);
    return ask(narrow_name, source.object, dtype,
               to_python(place_of(kernel_, input.parameter, input.index)));
  }

  [[nodiscard]] Ref make_constant(const Abstract& input, const Input& source,
                                  const TensorRule& rule) const {
    const DType dtype = input.becomes;
    Ref value = source.object;
    if (source.list != nullptr) {
      const DlsType rows = plain_layout(DLS_LAYOUT_CONTIGUOUS);
      Owned made = source.is_ours ? copy_to_fit(view_of(value).tensor, dtype, rows)
                                  : source.list->to_tensor(dtype, rows);
      value = view_framework().wrap(std::move(made), {});
    } else if (!input.values.empty()) {
      TensorRef tensor{{nullptr, cpu, 0, dtype, nullptr, nullptr, 0}, false};
      const AllocationSize needed{std::size_t(itemsize(dtype)),
                                  element_alignment(*rule.type, dtype)};
      if (Ref made =
              maker_ != nullptr && !rule.on_device ? maker_->create(tensor, needed) : Ref()) {
        store_number(source.scalar.number, tensor.data, dtype);
        return made;
      }
      value = rounded(source.scalar.number, dtype);
    }
    return ask(constant_name, value, to_python(dtype), to_python(rule.on_device), beside_,
               to_python(place_of(kernel_, input.parameter, input.index)));
  }

  void set(int parameter, int index, Ref value) {
    PyObject** items = PySequence_Fast_ITEMS(arguments_.get());
    PyObject*& slot = index < 0 ? items[parameter] : PySequence_Fast_ITEMS(items[parameter])[index];
    Ref::steal(std::exchange(slot, value.release()));
  }

  PyObject* adapter_;
  Mode mode_;
  const Framework* maker_;
  Ref arguments_;
  PyObject* beside_ = Py_None;  // the first tensor that is not on the host
  std::vector<Abstract> inputs_;
  std::array<std::optional<DType>, 2> autocast_;  // on the host, and on a device
  std::array<bool, max_parameters> is_symbolic_{};
  Operand unused_;
};

/// For a number that is known only when a compiled program runs.
Ref round_number(PyObject* /*module*/, PyObject* number, PyObject* dtype, PyObject* place) {
  Scalar scalar;
  if (!read_number(number, scalar)) fail(DLS_TYPE_ERROR, "expected a number");
  try {
    return rounded(scalar.number, to_dtype(dtype));
  } catch (const std::exception&) {
    rethrow_at(std::string(to_text(place)));
  }
}

Ref check_integer(PyObject* /*module*/, PyObject* integer, PyObject* dtype) {
  check_in_range(to_number_of_int(Ref::own(PyNumber_Index(integer))), to_dtype(dtype));
  return none();
}

}  // namespace

Resolved resolve_for(PyObject* adapter, const Kernel& kernel, Objects objects, Mode mode,
                     const Framework* maker) {
  Arena arena;
  AdapterSource source(adapter, kernel, objects, mode, maker, arena);
  DlsValue* values = arena.take<DlsValue>(kernel.parameter_count);
  const Gatherer gatherer(kernel, source, values, arena);
  gatherer.read_dtypes();
  gatherer.read_tensors();
  const Plan& plan = source.resolve(values);
  gatherer.read_scalars(plan);
  return {plan, source.carry_out(plan, values)};
}

Ref resolve_method(PyObject* self, const Arguments& arguments) {
  if (arguments.positional < 2) fail_missing("_resolve", "mode");
  const KernelState& state = state_of(self);
  const Kernel& kernel = state.kernel;
  std::array<PyObject*, max_parameters> slots;
  arrange(kernel.name, std::span(state.names).first(kernel.first_scratch), kernel.positional_count,
          {arguments.values + 2, arguments.positional - 2, arguments.keywords}, slots.data());
  const auto [plan, resolved] =
      resolve_for(arguments.values[0], kernel, {slots.data(), kernel.first_scratch},
                  static_cast<Mode>(to_integer(arguments.values[1])), nullptr);
  return make_tuple(to_python(&plan - kernel.plans.data()), resolved);
}

void add_adapters(PyObject* module) {
  add_functions(module,
                {method<round_number>("round_number"), method<check_integer>("check_integer")});
}

}  // namespace dlspan::python
