#include "python/c_api/signature.hpp"

#include <dlspan/error.hpp>

namespace dlspan::python {
namespace {

std::vector<DlsType> complete(std::span<const DlsType> given) {
  std::vector<DlsType> types(given.begin(), given.end());
  for (DlsType& type : types) {
    check_tensor_type(type);
    if (type.alignment == 0 && type.dtype != DType{}) {
      type.alignment = natural_alignment(type.dtype);
    }
  }
  return types;
}

Kernel compile(const char* name, const char* text, const DlsFunction* function) {
  const DlsExport entry{sizeof(DlsExport), 0,         nullptr, name, text,
                        nullptr,           "declare", 1,       1,    &function};
  const DlsExport* entries[] = {&entry};
  try {
    return {name, entries};
  } catch (const Error& error) {
    // There is no file and line to point at.
    const std::string_view message = error.what();
    fail(DLS_VALUE_ERROR, message.substr(message.find(' ') + 1));
  }
}

}  // namespace

void check_tensor_type(const DlsType& type) {
  const auto is_alignment = [](std::uint32_t bytes) { return (bytes & (bytes - 1)) == 0; };
  if (type.kind != DLS_KIND_TENSOR || type.layout > DLS_LAYOUT_UNIT_STRIDE ||
      type.rank < DLS_ANY_RANK || type.rank > DLS_MAX_RANK ||
      (type.dtype != DType{} && !is_known(type.dtype)) || !is_alignment(type.alignment) ||
      !is_alignment(type.row_alignment)) {
    fail(DLS_VALUE_ERROR, "a DlsType does not describe a tensor; make it with dls_tensor_type()");
  }
}

}  // namespace dlspan::python

DlsSignature::DlsSignature(const char* name, const char* text,
                           std::span<const DlsType> tensor_types)
    : types(dlspan::python::complete(tensor_types)),
      function{sizeof(DlsFunction),
               static_cast<std::uint16_t>(types.size()),
               0,
               0,
               0,
               types.data(),
               nullptr,
               nullptr,
               nullptr},
      kernel(dlspan::python::compile(name, text, &function)) {}
