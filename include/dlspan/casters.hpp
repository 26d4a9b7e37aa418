// What dlspan/nanobind.hpp and dlspan/pybind11.hpp share. Include one of those instead.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/python.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <dlspan/context.hpp>
#include <dlspan/floats.hpp>
#include <dlspan/parameter.hpp>
#include <dlspan/tensor.hpp>
#include <exception>
#include <memory>
#include <string_view>
#include <utility>

#pragma GCC visibility push(hidden)
namespace dlspan::detail {

// The binding library's header defines these two.
[[noreturn]] inline void throw_python_error();
inline void register_error_translator();

/// Runs its scope with the GIL, whether or not the thread had it.
class Gil {
 public:
  Gil() : state_(PyGILState_Ensure()) {}
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

struct DropReference {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};

using Reference = std::unique_ptr<PyObject, DropReference>;

/// Passes on the result of a C function that signals failure with null.
template <class T>
T* checked(T* result) {
  if (result == nullptr) throw_python_error();
  return result;
}

/// Makes `slot` at first use. A static local's guard could deadlock with the GIL.
template <class T, class Make>
const T& once(std::atomic<const T*>& slot, Make make) {
  const T* made = slot.load(std::memory_order_acquire);
  if (made == nullptr) [[unlikely]] {
    made = checked(make());
    slot.store(made, std::memory_order_release);
  }
  return *made;
}

inline const DlsPython& python_api() {
  static constinit std::atomic<const DlsPython*> api;
  return once(api, [] {
    const DlsPython* imported = dls_import_python();
    if (imported != nullptr) register_error_translator();
    return imported;
  });
}

/// Raises a dlspan::Error as a kernel's would be, and rethrows any other exception.
inline void translate_error(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyObject* const classes[] = {PyExc_RuntimeError, PyExc_RuntimeError, PyExc_TypeError,
                                 PyExc_ValueError,   PyExc_IndexError,   PyExc_MemoryError,
                                 PyExc_BufferError,  PyExc_OverflowError};
    const int status = error.status();
    PyErr_Format(classes[status >= 0 && status <= DLS_OVERFLOW_ERROR ? status : 0], "%s",
                 error.what());
  }
}

/// Text that is built while compiling.
struct Text {
  char chars[256]{};
  std::size_t size = 0;

  constexpr Text& operator<<(std::string_view part) {
    for (const char c : part) chars[size++] = c;
    return *this;
  }

  constexpr Text& operator<<(std::int64_t number) {
    if (number >= 10) *this << number / 10;
    chars[size++] = static_cast<char>('0' + number % 10);
    return *this;
  }
};

/// A type's name in signatures, stubs and the message for arguments that fit no overload.
constexpr Text annotation_of(const DlsType& type) {
  constexpr std::string_view kinds[] = {"int",    "uint",    "float", "opaque",
                                        "bfloat", "complex", "bool"};
  constexpr std::string_view layouts[] = {"", ", contiguous", ", column-major", ", unit stride"};
  const int code = type.dtype.code & ~DLS_PADDED;
  Text text;
  text << "typing.Annotated[typing.Any, '";
  if (type.dtype.bits != 0) {
    text << (code <= DLS_BOOL ? kinds[code] : code == DLS_BCOMPLEX ? "bcomplex" : "float");
    if (code != DLS_BOOL) text << type.dtype.bits;
    if (type.dtype.lanes > 1) text << "x" << type.dtype.lanes;
    text << " ";
  }
  text << ((type.flags & DLS_TYPE_ON_DEVICE) != 0 ? "CUDA tensor" : "tensor");
  if (type.rank != DLS_ANY_RANK) text << ", rank " << type.rank;
  text << layouts[type.layout];
  if (type.row_alignment != 0) text << ", aligned to " << type.row_alignment;
  return text << ((type.flags & DLS_TYPE_WRITABLE) != 0 ? ", writable']" : "']");
}

/// `value` is the annotation as a string literal would be.
template <class Span, class = std::make_index_sequence<annotation_of(Parameter<Span>::type).size>>
struct Annotation;

template <class Span, std::size_t... I>
struct Annotation<Span, std::index_sequence<I...>> {
  static constexpr Text text = annotation_of(Parameter<Span>::type);
  static constexpr char value[] = {text.chars[I]..., '\0'};
};

template <class Span>
const DlsSignature& signature_of() {
  static_assert(!holds_record<Span>, "only a DLSPAN_EXPORT takes a span of records");
  static constinit std::atomic<const DlsSignature*> declared;
  return once(declared, [] {
    constexpr DlsType type = Parameter<Span>::type;
    Text text;
    text << (type.rank == DLS_ANY_RANK ? "x[..." : "x[");
    for (int axis = 0; axis < type.rank; ++axis) text << (axis == 0 ? "_" : ", _");
    return python_api().declare("function", (text << "]").chars, &type, 1);
  });
}

/// A span parameter on its way from Python. The call, not this object, holds the memory and the
/// extents, since the casters of a list's items are gone before the function runs.
template <class Span>
class SpanArgument {
 public:
  /// Whether `object` fits. A tensor that is refused for more than its type throws in the binding
  /// library's last pass over the overloads, where the reason beats a list of signatures.
  bool match(PyObject* call, PyObject* object, bool last_pass) {
    call_ = call;
    const int fits = python_api().match(call, &signature_of<Span>(), &object, &tensor_);
    if (fits >= 0) return fits != 0;
    if (last_pass || PyErr_ExceptionMatches(PyExc_Exception) == 0) throw_python_error();
    PyErr_Clear();
    return false;
  }

  /// Call it with the GIL, once the overload is chosen.
  void commit() {
    if (tensor_ == nullptr) return;
    if (python_api().commit(call_, tensor_) != 0) throw_python_error();
    span = Parameter<Span>::from({.tensor = std::exchange(tensor_, nullptr), .size = 0});
  }

  Span span;

 private:
  PyObject* call_ = nullptr;
  const DlsTensor* tensor_ = nullptr;
};

}  // namespace dlspan::detail
#pragma GCC visibility pop

namespace dlspan {

/// A kernel's Context for a bound function: declare one in its body. It allocates from the
/// framework of the function's tensors, and has their stream and threads. It takes the GIL where it
/// must, so only the thread that made it may allocate.
class DLSPAN_HIDDEN PythonContext : private DlsContext, public Context {
 public:
  PythonContext()
      : DlsContext{sizeof(DlsContext),
                   {DLS_CPU, 0},
                   nullptr,
                   allocate_tensor,
                   nullptr,
                   nullptr,
                   share_loop,
                   check_for_stop,
                   &never,
                   0,
                   nullptr,
                   refuse_to_keep,
                   warn_at_once},
        Context(this) {
    const detail::Gil gil;
    const DlsPython& api = detail::python_api();
    PyObject* current = api.current();
    Py_IncRef(current);
    call_.reset(current != nullptr ? current : detail::checked(api.begin(0)));
    update_stream();
  }

  PythonContext(const PythonContext&) = delete;
  PythonContext& operator=(const PythonContext&) = delete;

  ~PythonContext() {
    const detail::Gil gil;
    call_.reset();
  }

  using Context::allocate;
  using Context::check_interrupt;
  using Context::device;
  using Context::keep;
  using Context::parallel_for;
  using Context::stream;
  using Context::warn;

 private:
  // Only C++ in this module calls it, so it may throw.
  static DlsManagedTensor* allocate_tensor(DlsContext* self, const DlsType* type, std::int32_t rank,
                                           const std::int64_t* shape) {
    auto& context = *static_cast<PythonContext*>(self);
    if (PyThread_get_thread_ident() != context.thread_) {
      fail(DLS_VALUE_ERROR, "only the thread that made a PythonContext can allocate from it; ",
           "allocate before the parallel loop");
    }
    const detail::Gil gil;
    DlsManagedTensor* tensor =
        detail::checked(detail::python_api().allocate(context.call_.get(), type, rank, shape));
    context.update_stream();
    return tensor;
  }

  static DlsManagedTensor* refuse_to_keep(DlsContext* /*self*/, const DlsType* /*type*/,
                                          const DlsTensor* /*part*/) {
    fail(DLS_TYPE_ERROR,
         "a bound function cannot keep() a span; hold its object in a dlspan::Held");
  }

  static void warn_at_once(DlsContext* self, const char* message) {
    if (PyThread_get_thread_ident() != static_cast<PythonContext*>(self)->thread_) {
      fail(DLS_VALUE_ERROR, "only the thread that made a PythonContext can warn through it; ",
           "warn after the parallel loop");
    }
    const detail::Gil gil;
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", message) < 0) detail::throw_python_error();
  }

  static int share_loop(DlsContext* self, std::int64_t count, std::int64_t grain, DlsLoopBody body,
                        void* data) {
    PyObject* call = static_cast<PythonContext*>(self)->call_.get();
    return unless_raised(detail::python_api().parallel_for(call, count, grain, body, data));
  }

  static int check_for_stop(DlsContext* self) {
    PyObject* call = static_cast<PythonContext*>(self)->call_.get();
    return unless_raised(detail::python_api().check_interrupt(call));
  }

  static int unless_raised(int status) {
    if (status >= 0) return status;
    const detail::Gil gil;
    detail::throw_python_error();
  }

  void update_stream() {
    DlsContext& raw = *this;
    detail::python_api().stream(call_.get(), &raw.device, &raw.stream);
  }

  static constexpr std::uint32_t never = 1;  // The call has the real clock.
  unsigned long thread_ = PyThread_get_thread_ident();
  detail::Reference call_;
};

/// A span over any tensor, which holds the memory for as long as it lives, in a bound function or
/// outside of one. Make and destroy it with the GIL. It throws what a kernel call would raise.
template <class Span>
class DLSPAN_HIDDEN Held {
 public:
  explicit Held(PyObject* object)
      : call_(detail::checked(detail::python_api().begin(DLS_CALL_PINS))) {
    const DlsSignature& signature = detail::signature_of<Span>();
    const DlsTensor* tensor = nullptr;
    if (detail::python_api().read(call_.get(), &signature, &object, &tensor) != 0) {
      detail::throw_python_error();
    }
    span_ = Parameter<Span>::from({.tensor = tensor, .size = 0});
    DlsDevice device{};
    detail::python_api().stream(call_.get(), &device, &stream_);
  }

  const Span& operator*() const& { return span_; }
  const Span* operator->() const { return &span_; }
  void operator*() const&& = delete;  // The span would outlive its memory.

  /// Where to queue work on a DeviceSpan.
  [[nodiscard]] void* stream() const { return stream_; }

 private:
  detail::Reference call_;
  Span span_;
  void* stream_ = nullptr;
};

/// A tensor to return from a bound function, and who gets it. See `to`.
template <class Tensor>
struct ForFramework {
  Tensor tensor;
  const char* name;
  PyObject* like;
};

/// Return this to give a tensor to "numpy", "torch", "jax", "cupy" or "dlspan", for a view.
template <class T, int Rank, class Layout, Memory Where>
auto to(BasicTensor<T, Rank, Layout, Where> tensor, const char* framework) {
  return ForFramework<decltype(tensor)>{std::move(tensor), framework, nullptr};
}

/// The same for what a kernel takes as `like=`, which must outlive the return, as an argument does.
template <class T, int Rank, class Layout, Memory Where>
auto to(BasicTensor<T, Rank, Layout, Where> tensor, PyObject* like) {
  return ForFramework<decltype(tensor)>{std::move(tensor), nullptr, like};
}

namespace detail {

/// The Python object for a result. `call` may be null.
template <class Tensor>
DLSPAN_HIDDEN PyObject* wrap_result(PyObject* call, ForFramework<Tensor> result) {
  const DlsPython& api = python_api();
  if (result.tensor.get() == nullptr) {
    PyErr_SetString(PyExc_RuntimeError, "returned a Tensor that owns nothing");
    throw_python_error();
  }
  const Reference name(result.name ? checked(PyUnicode_FromString(result.name)) : nullptr);
  return checked(api.wrap(call, result.tensor.release(), name ? name.get() : result.like));
}

}  // namespace detail
}  // namespace dlspan

#include <dlspan/macros/end.h>
