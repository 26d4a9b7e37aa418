// The methods that describe a view's memory in another way.
#include "core/tensor/layout.hpp"

#include "core/tensor/record.hpp"
#include "python/view/methods.hpp"

namespace dlspan::python {
namespace {

/// NumPy's two spellings: f(2, 3) and f((2, 3)).
std::vector<std::int64_t> spread_extents(const char* function, const Arguments& arguments) {
  if (arguments.keywords != nullptr) {
    fail(DLS_TYPE_ERROR, function, "() takes no keyword arguments");
  }
  if (arguments.positional == 1) return to_extents(arguments.values[0]);
  return to_extents(
      tuple_of(arguments.positional, [&](auto i) { return Ref::borrow(arguments.values[i]); }));
}

/// An integer, which may count from the end.
std::int64_t to_position(PyObject* entry, std::int64_t extent, int axis) {
  // To NumPy, a bool and an array are masks and lists of indices.
  if (PyBool_Check(entry) || std::string_view(type_name(entry)).starts_with("numpy.bool") ||
      PyIndex_Check(entry) == 0 || PySequence_Check(entry) != 0) {
    fail(DLS_INDEX_ERROR, "a view takes integers, slices, ... and None as indices, not ",
         type_name(entry), ", which would need a copy");
  }
  const Py_ssize_t index = PyNumber_AsSsize_t(entry, PyExc_IndexError);
  if (index == -1 && PyErr_Occurred() != nullptr) throw_python_error();
  if (index < -extent || index >= extent) {
    fail(DLS_INDEX_ERROR, "index ", index, " is out of bounds for axis ", axis, " with size ",
         extent);
  }
  return index < 0 ? index + extent : index;
}

/// Gives `result` a slice of an axis, and returns the position where that starts.
std::int64_t append_slice(TensorLayout& result, PyObject* slice, std::int64_t extent,
                          std::int64_t stride) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  checked(PySlice_Unpack(slice, &start, &stop, &step));
  const Py_ssize_t count = PySlice_AdjustIndices(extent, &start, &stop, step);
  std::int64_t scaled = 0;
  const bool overflows = __builtin_mul_overflow(stride, step, &scaled);
  result.append(count, count > 1 && !overflows ? scaled : stride);
  return start;
}

Py_ssize_t length(PyObject* self) {
  if (view_of(self).tensor.rank == 0) fail(DLS_TYPE_ERROR, "a view of rank 0 has no length");
  return view_of(self).tensor.shape[0];
}

Ref iterate(PyObject* self) {
  static constinit const Constant map("builtins", "map");
  static constinit const Constant range("builtins", "range");
  static PyMethodDef row = method<index_view>("__getitem__");
  // A subclass may have its own __getitem__.
  const Ref get = Py_IS_TYPE(self, view_type) ? Ref::own(PyCFunction_New(&row, self))
                                              : attribute(self, "__getitem__");
  return call(map, get, call(range, to_python(length(self))));
}

Ref reshape_view(PyObject* self, const Arguments& arguments) {
  if (arguments.positional == 0) fail_missing("reshape", "shape");
  return derive_view(self, reshape(view_of(self).tensor, spread_extents("reshape", arguments)));
}

Ref transposed(PyObject* self) { return derive_view(self, transpose(view_of(self).tensor)); }

Ref transpose_view(PyObject* self, const Arguments& arguments) {
  const bool reversed =
      arguments.positional == 0 || (arguments.positional == 1 && arguments.values[0] == Py_None);
  if (reversed && arguments.keywords == nullptr) return transposed(self);
  return derive_view(self, transpose(view_of(self).tensor, spread_extents("transpose", arguments)));
}

Ref squeeze_view(PyObject* self, const Arguments& arguments) {
  static const Parameters parse("squeeze", {"axis"}, 0);
  const auto [axis] = parse(arguments);
  const TensorRef& tensor = view_of(self).tensor;
  return derive_view(self, is_given(axis) ? squeeze(tensor, to_extents(axis)) : squeeze(tensor));
}

Ref broadcast_view(PyObject* self, const Arguments& arguments) {
  static const Parameters parse("broadcast_to", {"shape"}, 1);
  const auto [shape] = parse(arguments);
  return derive_view(self, broadcast_to(view_of(self).tensor, to_extents(shape)));
}

Ref reinterpret_view(PyObject* self, const Arguments& arguments) {
  static const Parameters parse("view", {"dtype"}, 0);
  const auto [dtype] = parse(arguments);
  const TensorRef& tensor = view_of(self).tensor;
  return derive_view(self, reinterpret(tensor, is_given(dtype) ? to_dtype(dtype) : tensor.dtype));
}

}  // namespace

Ref index_view(PyObject* self, PyObject* key) {
  const TensorRef& tensor = view_of(self).tensor;
  if (is_record(tensor.dtype) && PyUnicode_Check(key))
    return derive_view(self, field_of(tensor, to_text(key)));
  const std::span entries = PyTuple_Check(key)
                                ? std::span(PySequence_Fast_ITEMS(key), PyTuple_GET_SIZE(key))
                                : std::span(&key, 1);
  const auto ellipses = std::ranges::count(entries, Py_Ellipsis);
  const auto indexed = std::ssize(entries) - ellipses - std::ranges::count(entries, Py_None);
  if (ellipses > 1) fail(DLS_INDEX_ERROR, "an index has at most one ...");
  if (indexed > tensor.rank) {
    fail(DLS_INDEX_ERROR, indexed, " indices are too many for a view of rank ", tensor.rank);
  }
  const auto added = std::ranges::count(entries, Py_None) +
                     std::ranges::count(entries, &PySlice_Type, &PyObject::ob_type);
  if (tensor.rank - indexed + added > DLS_MAX_RANK) {
    fail(DLS_INDEX_ERROR, "the result would have more than ", DLS_MAX_RANK, " axes");
  }
  TensorLayout result = TensorLayout::origin_of(tensor);
  std::uint64_t offset = 0;  // Unsigned, since nothing bounds the strides of an empty tensor.
  int axis = 0;
  const auto keep_axes = [&](std::int64_t end) {
    for (; axis < end; ++axis) result.append(tensor.shape[axis], tensor.strides[axis]);
  };
  for (PyObject* entry : entries) {
    if (entry == Py_None) {
      result.append(1, 0);
    } else if (entry == Py_Ellipsis) {
      keep_axes(axis + tensor.rank - indexed);
    } else {
      const std::uint64_t first =
          PySlice_Check(entry)
              ? append_slice(result, entry, tensor.shape[axis], tensor.strides[axis])
              : to_position(entry, tensor.shape[axis], axis);
      offset += first * tensor.strides[axis++];
    }
  }
  keep_axes(tensor.rank);
  if (result.size() != 0) advance(result, static_cast<std::int64_t>(offset));
  return derive_view(self, result);
}

void add_layout_methods(TypeParts& parts) {
  parts.add(
      method<reshape_view>("reshape($self, /, *shape)",
                           "The same elements in another shape. ValueError if that needs a copy."),
      method<transpose_view>("transpose($self, /, *axes)",
                             "Permutes the axes, by default reversing them."),
      method<squeeze_view>("squeeze($self, /, axis=None)", "Drops axes of extent 1."),
      method<broadcast_view>("broadcast_to($self, /, shape)",
                             "Repeats the view to fill a shape. The result is read-only."),
      method<reinterpret_view>("view($self, /, dtype=None)",
                               "The same bytes as another dtype, by NumPy's rules.\n\n"
                               "ValueError if a stride would split an element."),
      property<transposed>("T", "The view with its axes reversed."),
      slot(Py_mp_subscript, entry_point<index_view>), slot(Py_mp_length, entry_point<length>),
      slot(Py_tp_iter, entry_point<iterate>));
}

}  // namespace dlspan::python
