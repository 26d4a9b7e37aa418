#include "python/kernel/object.hpp"

#include "python/cpython/function.hpp"
#include "python/cpython/gil.hpp"
#include "python/kernel/scalar_call.hpp"

namespace dlspan::python {
namespace {

ObjectHead& head_of(PyObject* object) { return *reinterpret_cast<ObjectHead*>(object); }

bool is_object(PyObject* object) { return PyObject_TypeCheck(object, object_type) != 0; }

// Only a subclass has a state, and only a subclass takes part in collection. It calls this.
int traverse_object(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const ObjectState* state = head_of(self).state;
  if (state != nullptr) Py_VISIT(state->gc_proxy.load());
  return 0;
}

/// As `object.__new__`, which refuses an abstract class, but for any arguments.
PyObject* new_instance(PyTypeObject* type, PyObject* /*positional*/, PyObject* /*keywords*/) {
  return guarded([&] { return Ref::own(PyBaseObject_Type.tp_new(type, make_tuple(), nullptr)); });
}

/// The end of `__init__`: `made` is what the constructor returned, and nobody else has it.
Ref move_object(PyObject* /*module*/, PyObject* made, PyObject* into, PyObject* may_be_replaced) {
  if (!is_object(made) || !is_object(into) || head_of(made).state == nullptr) {
    fail(DLS_TYPE_ERROR, "expected a dlspan.Object, got ",
         type_name(is_object(made) ? into : made));
  }
  std::unique_ptr<ObjectState> state(head_of(made).state.exchange(nullptr));
  state->object = into;
  state->may_be_replaced = may_be_replaced == Py_True;
  ObjectState* before = nullptr;
  {
    const ObjectLock lock(into);
    before = head_of(into).state;
    if (before != nullptr && !(before->may_be_replaced && before->retire())) {
      fail(DLS_TYPE_ERROR, "a ", type_name(into), " cannot be initialised twice");
    }
    state->replaced.reset(before);
    head_of(into).state = state.release();
  }
  if (before != nullptr) before->close();
  return none();
}

}  // namespace

PyTypeObject* object_type = nullptr;

// The destructor may wait for a thread of its own that needs the GIL to let go of a tensor. It runs
// before the streams go, since its memory is freed on them.
void ObjectState::close() noexcept {
  if (gc_proxy.load(std::memory_order_acquire) != nullptr) detach_gc_proxy(*this);
  if (destroys_quickly(type)) return destroy();
  const GilRelease unlocked;
  destroy();
}

void fail_object(PyObject* object, const DlsClass& wanted) {
  const ObjectState* state = is_object(object) ? head_of(object).state.load() : nullptr;
  if (is_object(object) && state == nullptr) {
    fail(DLS_TYPE_ERROR, "this ", type_name(object), " is not initialised; its __init__ and its ",
         "__setstate__ must call super().__init__(), and no __del__ may bring it back from the ",
         "collector");
  }
  fail_class(wanted, state, type_name(object));
}

Ref new_object(PyTypeObject* type, std::unique_ptr<ObjectState> state) {
  Ref object = Ref::own(type->tp_alloc(type, 0));
  state->object = object;
  head_of(object).state.store(state.release(), std::memory_order_release);
  return object;
}

void add_objects(PyObject* module) {
  const TypeParts parts(slot(Py_tp_doc, "The base of every class that a kernel library exports."),
                        slot(Py_tp_new, new_instance), slot(Py_tp_dealloc, destroy_own_object),
                        slot(Py_tp_traverse, traverse_object),
                        FieldOffset{"__weaklistoffset__", offsetof(ObjectHead, weak_references)});
  object_type = parts.make("dlspan.Object", sizeof(ObjectHead), Py_TPFLAGS_BASETYPE);
  checked(PyModule_AddType(module, object_type));
  make_gc_proxy_type();
  add_class_base(module);
  add_property_base(module);
  add_functions(module, {method<move_object>("move_object")});
}

}  // namespace dlspan::python
