#include "python/support/gil.hpp"

#include <unistd.h>

#include "python/support/errors.hpp"

namespace dlspan::python {
namespace {

// Before 3.14, a daemon thread that asks for the GIL during exit is unwound by pthread_exit. That
// would run our destructors without the GIL, or abort at a noexcept frame. So stop here for good,
// as newer Pythons do.
template <class Take>
void take_gil_or_hang(Take take) noexcept {
  try {
    take();
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

GilRelease::~GilRelease() {
  take_gil_or_hang([this] { PyEval_RestoreThread(state_); });
}

GilAcquire::GilAcquire() {
  take_gil_or_hang([this] { state_ = PyGILState_Ensure(); });
}

bool can_take_gil() noexcept {
  if (Py_IsInitialized() != 0) return true;
  // Finalisation has begun, or ended. The exiting thread has the GIL until its state is deleted.
  PyThreadState* own = PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030D0000
  return own != nullptr && own == PyThreadState_GetUnchecked();
#else
  return own != nullptr && own == _PyThreadState_UncheckedGet();
#endif
}

void DetachedRef::drop(void* object) noexcept {
  if (!can_take_gil()) return;
  const GilAcquire gil;
  const ExceptionScope pending;
  Ref::steal(static_cast<PyObject*>(object));
}

}  // namespace dlspan::python
