#include "python/cpython/module_switch.hpp"

namespace dlspan::python {

#if PY_VERSION_HEX < 0x030C0000

bool ModuleSwitch::look_up() const {
  PyObject* variables = variables_;
  PyObject* off = off_;
  if (PyDict_GetItemWithError(variables, name_) != off) return true;
  version_ = &reinterpret_cast<PyDictObject*>(variables)->ma_version_tag;
  version_when_off_ = *version_;
  return false;
}

#else

bool ModuleSwitch::look_up() const {
  PyObject* variables = variables_;
  PyObject* name = name_;
  PyObject* off = off_;
  if (is_listed_.exchange(true)) return PyDict_GetItemWithError(variables, name) != off;
  next_ = watched_.load();
  while (!watched_.compare_exchange_weak(next_, this)) {
  }
  // An interpreter has only a few watchers to give. Without one, every call looks the name up.
  static std::atomic<int> watcher = -1;
  if (watcher < 0) watcher = PyDict_AddWatcher(on_change);
  const bool is_watched = watcher >= 0 && PyDict_Watch(watcher, variables) == 0;
  if (!is_watched) PyErr_Clear();
  const ObjectLock lock(variables);
  const bool is_off = PyDict_GetItemWithError(variables, name) == off;
  is_off_ = is_watched && is_off;
  return !is_off;
}

int ModuleSwitch::on_change(PyDict_WatchEvent /*event*/, PyObject* dict, PyObject* key,
                            PyObject* value) {
  for (const ModuleSwitch* each = watched_; each != nullptr; each = each->next_) {
    if (each->variables_ != dict) continue;
    // A change to the whole dict comes with no name.
    const bool is_named = key != nullptr && PyUnicode_Check(key);
    if (!is_named || PyUnicode_Compare(key, each->name_) == 0) {
      each->is_off_ = is_named && value == each->off_;
    }
  }
  return 0;
}

#endif

}  // namespace dlspan::python
