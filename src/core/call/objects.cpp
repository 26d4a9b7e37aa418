#include "core/call/objects.hpp"

#include <dlspan/error.hpp>

#include "core/call/gather.hpp"

namespace dlspan {

void fail_class(const DlsClass& wanted, const Instance* given, std::string_view type_name) {
  const std::string name = name_of(wanted);
  if (given != nullptr && name_of(given->type) == name) {
    fail(DLS_TYPE_ERROR, "this ", name, " is from another library, or another build of this one; ",
         "make it anew with this library");
  }
  fail(DLS_TYPE_ERROR, "expected a ", name, ", got ",
       given != nullptr ? name_of(given->type) : std::string(type_name));
}

void ObjectLocks::check_distinct(const Kernel& kernel, const Held* wanted) const {
  for (const Held* later = begin_; later != wanted; ++later) {
    for (const Held* first = begin_; first != later; ++first) {
      if (first->instance != later->instance || !(first->changes() || later->changes())) continue;
      fail(DLS_VALUE_ERROR, place_of(kernel, later->parameter, -1), " is the same ",
           name_of(later->instance->type), " as ", kernel.parameters[first->parameter].name,
           ", and the kernel changes it; pass another");
    }
  }
}

}  // namespace dlspan
