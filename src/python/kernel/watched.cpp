#include "python/kernel/watched.hpp"

#include <algorithm>

#include "python/interop/registry.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/scalars.hpp"

namespace dlspan::python {

Sighting find_watchers(const Kernel& kernel, Objects objects, Watchers heeded) {
  Sighting sighting;
  const Reader* first = nullptr;
  bool is_mixed = false;
  const auto ask = [&](std::span<PyObject* const> run) {
    const Reader& reader = reader_for(Py_TYPE(run.front()));
    sighting.watchers |= reader.watchers(run, heeded);
    if (sighting.watchers != 0 && sighting.reader == nullptr) sighting.reader = &reader;
    if (first == nullptr) first = &reader;
    is_mixed |= reader.framework != first->framework;
  };
  for (const int i : kernel.tensors) {
    PyObject* object = objects[i];
    if (!is_given(object) || PyBool_Check(object)) continue;
    if (kernel.parameters[i].takes_number && is_number(object)) continue;
    if (!kernel.parameters[i].is_list()) {
      ask({&object, 1});
    } else if (PyList_Check(object) || PyTuple_Check(object)) {
      const Ref items =
          PyList_Check(object) ? Ref::own(PyList_AsTuple(object)) : Ref::borrow(object);
      std::span<PyObject* const> rest(PySequence_Fast_ITEMS(items.get()), Py_SIZE(items.get()));
      while (!rest.empty()) {
        const auto differs = [&](PyObject* item) { return Py_TYPE(item) != Py_TYPE(rest.front()); };
        const auto length = std::ranges::find_if(rest, differs) - rest.begin();
        ask(rest.first(length));
        rest = rest.subspan(length);
      }
    }
  }
  if (sighting.watchers != 0 && is_mixed) sighting.watchers |= watcher::mixed;
  return sighting;
}

Ref call_watched(PyObject* kernel, Sighting sighting, Objects objects, PyObject* like) {
  const KernelState& state = state_of(kernel);
  Py_ssize_t positional = 0;
  while (positional < state.kernel.positional_count && objects[positional] != nullptr) ++positional;
  const auto argument = [&](auto i) {
    return without_array(objects[i], state.kernel.parameters[i]);
  };
  const Ref args = tuple_of(positional, argument);
  const Ref kwargs = Ref::own(PyDict_New());
  for (Py_ssize_t i = positional; i < objects.count; ++i) {
    if (objects[i] != nullptr) checked(PyDict_SetItem(kwargs, state.names[i], argument(i)));
  }
  if (like != nullptr) checked(PyDict_SetItem(kwargs, state.names.back(), like));
  return call(sighting.reader->watched_call(), kernel, to_python(sighting.watchers), args, kwargs);
}

}  // namespace dlspan::python
