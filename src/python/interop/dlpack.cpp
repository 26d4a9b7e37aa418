// `__dlpack__` and raw capsules.
#include <string_view>

#include "core/tensor/validate.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"
#include "python/interop/table_framework.hpp"

namespace dlspan::python {
namespace {

constinit const Constant dlpack_name("__dlpack__");
constinit const Constant version_keyword("max_version");
constinit const Constant stream_keyword("stream");

/// Marks a capsule as used, so that its destructor leaves the tensor to us.
template <class Managed>
Managed* consume(PyObject* capsule, const char* name, const char* used_name) {
  void* managed = PyCapsule_GetPointer(capsule, name);
  if (managed == nullptr) throw_python_error();
  checked(PyCapsule_SetName(capsule, used_name));
  return static_cast<Managed*>(managed);
}

Owned take_capsule(PyObject* capsule) {
  if (!PyCapsule_CheckExact(capsule)) {
    fail(DLS_BUFFER_ERROR, "__dlpack__ returned ", type_name(capsule), ", not a capsule");
  }
  const ObjectLock lock(capsule);
  const char* name = PyCapsule_GetName(capsule);
  const std::string_view kind = name != nullptr ? name : "";
  if (kind == "dltensor_versioned") {
    return Owned(consume<DlsManagedTensor>(capsule, name, "used_dltensor_versioned"));
  }
  if (kind == "dltensor") {
    return from_legacy(OwnedLegacy(consume<DlsLegacyTensor>(capsule, name, "used_dltensor")));
  }
  if (kind.starts_with("used_dltensor")) {
    fail(DLS_BUFFER_ERROR, "this DLPack capsule was already used; each can be consumed once");
  }
  fail(DLS_BUFFER_ERROR, "a capsule named '", kind, "' holds no DLPack tensor");
}

/// `stream` may be null.
Ref call_dlpack(PyObject* object, PyObject* stream) {
  const auto attempt = [&](PyObject* version) {
    PyObject* values[] = {object, stream != nullptr ? stream : version, version};
    Ref keywords;
    if (stream != nullptr && version != nullptr) {
      keywords = make_tuple(stream_keyword, version_keyword);
    } else if (stream != nullptr || version != nullptr) {
      keywords = make_tuple(stream != nullptr ? stream_keyword : version_keyword);
    }
    return PyObject_VectorcallMethod(dlpack_name, values, 1, keywords);
  };
  const Ref version = make_tuple(to_python(dlpack_version.major), to_python(dlpack_version.minor));
  if (Ref capsule = Ref::steal(attempt(version))) return capsule;
  // A producer from before DLPack 1.0 does not know the keyword. A subclass of TypeError, such as
  // Arrow's, is a real refusal, and so is one that recurs.
  if (PyErr_Occurred() != PyExc_TypeError) throw_python_error();
  PyErr_Clear();
  return Ref::own(attempt(nullptr));
}

/// What to pass as `stream`, or null. Host producers refuse every value.
Ref stream_argument(PyObject* object, const StreamRef* requested, Home& home) {
  const Ref ask = find_attribute(object, "__dlpack_device__");
  if (!ask) return {};
  const Ref pair = Ref::own(PySequence_Tuple(call(ask)));
  const Device device{static_cast<std::int32_t>(to_integer(item_of(pair, 0))),
                      static_cast<std::int32_t>(to_integer(item_of(pair, 1)))};
  const bool passed_on = device.type == DLS_ROCM && requested != nullptr;
  if (!is_cuda_memory(device) && !passed_on) return {};
  const StreamRef stream = requested != nullptr ? *requested : current_stream(device.id);
  if (!stream.handle) return to_python(-1);
  if (passed_on) return to_python(*stream.handle);
  home = {stream, true};
  return protocol_number(*stream.handle);
}

class DlpackReader final : public Reader {
 public:
  DlpackReader(const char* reader_name, const Framework* owner, bool immutable) noexcept
      : Reader(reader_name, owner), immutable_(immutable) {}

  void read(PyObject* object, TensorRef& tensor, Claim& claim,
            const Request& request) const override {
    read_dlpack(object, tensor, claim, request);
    tensor.readonly |= immutable_;
  }

 private:
  bool immutable_;
};

class CapsuleReader final : public Reader {
 public:
  constexpr CapsuleReader() noexcept : Reader("DLPack capsule") {}

  void read(PyObject* object, TensorRef& tensor, Claim& claim,
            const Request& request) const override {
    read_capsule(object, tensor, claim.keep, request.arena);
    if (request.writes) check_not_copied(claim.keep);
    if (!is_cuda_memory(tensor.device)) return;
    // Whoever made the capsule chose its stream, and ours is the only one that they could mean.
    claim.home = {request.stream != nullptr ? *request.stream : current_stream(tensor.device.id),
                  true};
  }
};

}  // namespace

void read_managed(Owned managed, TensorRef& tensor, Keep& keep, Arena& arena) {
  if (!managed) fail(DLS_BUFFER_ERROR, "the producer gave a null tensor");
  keep.managed = std::move(managed);
  import_managed(*keep.managed, tensor, arena);
}

void read_capsule(PyObject* capsule, TensorRef& tensor, Keep& keep, Arena& arena) {
  read_managed(take_capsule(capsule), tensor, keep, arena);
}

void read_dlpack(PyObject* object, TensorRef& tensor, Claim& claim, const Request& request) {
  const Ref stream = stream_argument(object, request.stream, claim.home);
  read_capsule(call_dlpack(object, stream), tensor, claim.keep, request.arena);
  if (request.writes) check_not_copied(claim.keep);
}

void check_not_copied(const Keep& keep) {
  if ((keep.managed->flags & DLS_FLAG_IS_COPIED) == 0) return;
  fail(DLS_BUFFER_ERROR, "the producer exported a copy, so writes to it would be lost");
}

const Reader* dlpack_reader(PyTypeObject* type) {
  if (!is_given(find_attribute(as_object(type), "__dlpack__"))) return nullptr;
  // A subclass that overrides __dlpack__ still gets results in its base's framework.
  const DlsExchangeTable* table = inherited_table(type);
  return &plain_dlpack_reader("__dlpack__", table != nullptr ? &table_framework(*table) : nullptr);
}

const Reader& plain_dlpack_reader(const char* name, const Framework* owner, bool immutable) {
  return interned<DlpackReader>(name, owner, immutable);
}

const Reader* capsule_reader(PyTypeObject* type) {
  static constexpr CapsuleReader reader;
  return type == &PyCapsule_Type ? &reader : nullptr;
}

}  // namespace dlspan::python
