// Functions in tvm-ffi's convention, which know nothing of dlspan.
#include <dlfcn.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <csignal>
#include <functional>
#include <thread>

// tvm-ffi's functions take its objects by value.
// NOLINTBEGIN(performance-unnecessary-value-param)
namespace {

namespace ffi = tvm::ffi;
using ffi::Tensor;
using ffi::TensorView;

template <class T = float>
T* data(const TensorView& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

Tensor new_tensor(ffi::Shape shape, const TensorView& like) {
  return Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, shape, like.dtype(), like.device());
}

void* stream_of(const TensorView& x) {
  return TVMFFIEnvGetStream(x.device().device_type, x.device().device_id);
}

/// Runs `work` now, or on the environment's stream if `x` is in CUDA memory.
void run_for(const TensorView& x, std::function<void()> work) {
  if (x.device().device_type == kDLCPU) return work();
  const auto launch = reinterpret_cast<int (*)(void*, void (*)(void*), void*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "cuLaunchHostFunc"));
  const auto run = [](void* queued) {
    (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(queued)))();
  };
  TVM_FFI_ICHECK_EQ(launch(stream_of(x), run, new std::function<void()>(std::move(work))), 0);
}

template <class T>
void axpy_of(TensorView out, TensorView x, TensorView y, double a) {
  run_for(x, [n = out.numel(), z = data<T>(out), xs = data<T>(x), ys = data<T>(y), a] {
    for (int64_t i = 0; i < n; ++i) z[i] = T(a) * xs[i] + ys[i];
  });
}

void axpy(TensorView out, TensorView x, TensorView y, double a) {
  (out.dtype().bits == 32 ? axpy_of<float> : axpy_of<double>)(out, x, y, a);
}

void square(Tensor x, Tensor y) {
  for (int64_t i = 0; i < x.numel(); ++i) data(y)[i] = data(x)[i] * data(x)[i];
}

void square_backward(TensorView x, TensorView grad_y, TensorView grad_x) {
  for (int64_t i = 0; i < x.numel(); ++i) data(grad_x)[i] = 2 * data(x)[i] * data(grad_y)[i];
}

void add_to(TensorView x, ffi::Optional<TensorView> bias) {
  for (int64_t i = 0; i < x.numel(); ++i) data(x)[i] += bias ? data(*bias)[i] : 1;
}

double total(TensorView x) {
  double sum = 0;
  for (int64_t i = 0; i < x.numel(); ++i) sum += data(x)[i];
  return sum;
}

int64_t square_and_count(Tensor x, Tensor y) {
  square(x, y);
  return x.numel();
}

Tensor square_and_return(Tensor x, Tensor y) {
  square(x, y);
  return y;
}

Tensor doubled(TensorView x) {
  Tensor y = new_tensor(x.shape(), x);
  axpy(y, x, x, 1);
  return y;
}

ffi::Array<Tensor> all_doubled(ffi::Array<Tensor> xs) {
  return xs.Map([](const Tensor& x) { return doubled(x); });
}

Tensor allocate(TensorView like, ffi::Shape shape) { return new_tensor(shape, like); }

Tensor allocate_on(int32_t type, int32_t id) {
  return Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, {4}, {kDLFloat, 32, 1},
                              {DLDeviceType(type), id});
}

void allocate_then_fail(TensorView x) {
  const Tensor scratch = new_tensor({1024}, x);
  TVM_FFI_THROW(ValueError) << "failed after allocating";
}

ffi::Shape strides_of(TensorView x) { return x.strides(); }

ffi::Array<int64_t> where(TensorView x, void* stream) {
  return {x.device().device_type, x.device().device_id, int64_t(stream_of(x)), int64_t(stream)};
}

ffi::Map<int64_t, int64_t> make_map() { return {}; }

void fail(TensorView, ffi::String kind, ffi::String message) {
  throw ffi::Error(kind, message, "");
}

void interrupt() {
  std::raise(SIGINT);
  if (TVMFFIEnvCheckSignals() != 0) throw ffi::EnvErrorAlreadySet();
}

ffi::Optional<Tensor>& kept() {
  static auto* slot = new ffi::Optional<Tensor>;
  return *slot;
}

void keep(Tensor x) { kept() = x; }

void keep_then_fail(Tensor x) {
  keep(x);
  TVM_FFI_THROW(ValueError) << "failed after keeping";
}

void keep_then_interrupt(Tensor x) {
  keep(x);
  interrupt();
}

void square_and_keep(Tensor x, Tensor y) {
  square(x, y);
  keep(y);
}

void use_scratch(TensorView like, bool keeps) {
  const Tensor scratch = new_tensor({4}, like);
  if (keeps) keep(scratch);
  data<int64_t>(like)[0] = int64_t(stream_of(like));
  data<int64_t>(like)[1] = int64_t(scratch.data_ptr());
}

double total_kept() {
  const Tensor x = kept().value();
  return total(x);
}

void drop_kept() {
  std::thread([] { kept() = std::nullopt; }).join();
}

}  // namespace
// NOLINTEND(performance-unnecessary-value-param)

/// Gives back its one argument, or an array of all.
// NOLINTNEXTLINE(bugprone-reserved-identifier): tvm-ffi looks for this name
extern "C" TVM_FFI_DLL_EXPORT int __tvm_ffi_echo(void*, const TVMFFIAny* arguments, int32_t count,
                                                 TVMFFIAny* result) {
  TVM_FFI_SAFE_CALL_BEGIN();
  const auto* first = reinterpret_cast<const ffi::AnyView*>(arguments);
  *reinterpret_cast<ffi::Any*>(result) =
      count == 1 ? ffi::Any(*first) : ffi::Any(ffi::Array<ffi::Any>(first, first + count));
  TVM_FFI_SAFE_CALL_END();
}

#define EXPORT(name) TVM_FFI_DLL_EXPORT_TYPED_FUNC(name, name)
EXPORT(axpy);
EXPORT(square);
EXPORT(square_backward);
EXPORT(add_to);
EXPORT(total);
EXPORT(square_and_count);
EXPORT(square_and_return);
EXPORT(doubled);
EXPORT(all_doubled);
EXPORT(allocate);
EXPORT(allocate_on);
EXPORT(allocate_then_fail);
EXPORT(strides_of);
EXPORT(where);
EXPORT(make_map);
EXPORT(fail);
EXPORT(interrupt);
EXPORT(keep);
EXPORT(keep_then_fail);
EXPORT(keep_then_interrupt);
EXPORT(square_and_keep);
EXPORT(use_scratch);
EXPORT(total_kept);
EXPORT(drop_kept);
