#include "core/call/results.hpp"

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "core/call/gather.hpp"
#include "core/tensor/validate.hpp"

namespace dlspan {
namespace {

constexpr std::size_t least_resource = offsetof(DlsResource, deallocate) + sizeof(void*);

/// A copy of a string's or a list's items, with one zero after them.
template <class Item>
Item* copy_items(const Item* items, std::int64_t size, Arena& arena) {
  if (size < 0 || size >> 56 != 0 || (size > 0 && items == nullptr)) {
    fail(DLS_RUNTIME_ERROR, "the function gave ", size, " items",
         items == nullptr ? " at null" : "");
  }
  Item* copy = arena.take<Item>(size + 1);
  *std::copy_n(items, size, copy) = {};
  return copy;
}

void take_value(const DlsType& type, DlsValue& value, Arena& arena) {
  switch (type.kind) {
    case DLS_KIND_STRING: value.text = copy_items(value.text, value.size, arena); break;
    case DLS_KIND_INTEGER_LIST:
      value.integers = copy_items(value.integers, value.size, arena);
      break;
    case DLS_KIND_REAL_LIST: value.reals = copy_items(value.reals, value.size, arena); break;
    case DLS_KIND_COMPLEX: value = {.reals = copy_items(value.reals, 2, arena), .size = 2}; break;
    case DLS_KIND_TENSOR_LIST: value.items = copy_items(value.items, value.size, arena); break;
    case DLS_KIND_STRING_LIST: {
      DlsValue* items = copy_items(value.items, value.size, arena);
      for (DlsValue& item : std::span(items, value.size)) {
        item.text = copy_items(item.text, item.size, arena);
      }
      value.items = items;
      break;
    }
    case DLS_KIND_OBJECT:
      if (value.object == nullptr) fail(DLS_RUNTIME_ERROR, "the function gave a null object");
      value.size = 0;
      break;
    case DLS_KIND_RESOURCE:
      if (const DlsResource* resource = value.resource;
          resource == nullptr || resource->size < least_resource || resource->allocate == nullptr ||
          resource->deallocate == nullptr) {
        fail(DLS_RUNTIME_ERROR, "the function gave a DlsResource that is null or incomplete");
      }
      [[fallthrough]];
    default: value.size = 0;
  }
}

/// Finds the results whose owner has other holders than the results.
class SharedResults {
 public:
  /// Null unless the tensor is a DlsSharedTensor. It clears the flag that says so.
  static const DlsSharedTensor* take_flag(DlsManagedTensor* tensor) {
    if (tensor == nullptr || (tensor->flags & DLS_FLAG_SHARED_OWNER) == 0) return nullptr;
    tensor->flags &= ~DLS_FLAG_SHARED_OWNER;
    return tensor->manager == tensor ? static_cast<DlsSharedTensor*>(tensor->manager) : nullptr;
  }

  void add(const DlsSharedTensor& tensor, ReturnedTensor& result) {
    items_.push_back({&tensor, &result});
  }

  void mark() {
    const auto identity = [](const Item& item) { return item.tensor->identity; };
    std::ranges::sort(items_, {}, identity);
    for (const Item& item : items_) {
      const auto results = std::ranges::upper_bound(items_, identity(item), {}, identity) -
                           std::ranges::lower_bound(items_, identity(item), {}, identity);
      item.result->is_shared = item.tensor->count_holders(item.tensor) > results;
    }
  }

 private:
  struct Item {
    const DlsSharedTensor* tensor;
    ReturnedTensor* result;
  };

  std::vector<Item> items_;
};

/// The parameter whose object a result refers to.
int lender_of(const Call& call, int result, const DlsValue& value) {
  const DlsFunction& function = *call.plan.function;
  for (const int i : call.kernel.objects) {
    if (call.values[i].size != DLS_ABSENT && call.values[i].object == value.object &&
        function.classes[i] == function.classes[function.parameter_count + result]) {
      return i;
    }
  }
  fail(DLS_RUNTIME_ERROR, "the function returned a reference to an object that is none of its ",
       "arguments, and so has no owner; return a copy");
}

}  // namespace

DlsValue* blank_results(const Call& call) {
  DlsValue* results = call.arena.take<DlsValue>(call.plan.results.size());
  std::fill_n(results, call.plan.results.size(), DlsValue{});
  return results;
}

void take_results(const Call& call, DlsValue* results) {
  const Plan& plan = call.plan;
  std::int64_t taken = 0;
  try {
    for (std::size_t i = 0; i < plan.results.size(); ++i) {
      if (results[i].size == DLS_ABSENT) continue;
      take_value(plan.results[i], results[i], call.arena);
      if (has(plan.results[i], DLS_TYPE_BORROWED))
        results[i].integer = lender_of(call, int(i), results[i]);
    }
    SharedResults shared_results;
    for_each_tensor(plan.results, results, [&](int index, DlsValue& value) {
      Owned tensor(value.owned);
      ++taken;
      // The struct is the ABI's own, so a library need not say which version it is.
      if (tensor && tensor->version.major == 0) tensor->version = dlpack_version;
      // The library cannot name its record as this caller does.
      if (const DType declared = plan.results[index].dtype;
          is_record(declared) && tensor && is_record(tensor->tensor.dtype) &&
          tensor->tensor.dtype.lanes == declared.lanes) {
        tensor->tensor.dtype = declared;
      }
      const DlsSharedTensor* shared = SharedResults::take_flag(tensor.get());
      auto& result = call.arena.make<ReturnedTensor>(normalise(std::move(tensor)));
      value = {.tensor = &result, .size = 0};
      if (shared != nullptr && plan.has_objects) shared_results.add(*shared, result);
    });
    if (plan.has_objects) shared_results.mark();
  } catch (const std::exception&) {
    for_each_tensor(plan.results, results, [&](int, const DlsValue& value) {
      if (--taken < 0) Owned{value.owned};
    });
    rethrow_error_at(call.kernel.name + "(): the result");
  }
}

}  // namespace dlspan
