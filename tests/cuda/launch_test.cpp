#include "cuda/launch.hpp"

#include <numeric>

#include "core/tensor/mdspan_bytes.hpp"
#include "fixture.hpp"

namespace dlspan::cuda {
namespace {

using Launch = StandinTest;

Kernel kernel_named(const char* name) { return {standin_function(name), HandleKind::function, 0}; }

template <class T>
Argument argument(const T& value) {
  return {&value, sizeof(T)};
}

Argument argument(const MdspanBytes& span) { return {span.bytes().data(), span.bytes().size()}; }

TEST_F(Launch, EveryKindOfHandleRunsInStreamOrderOnCopiedArguments) {
  void* function = standin_function("fill");
  void* kernel = standin_kernel("fill");
  for (const auto& [handle, kind] : {std::pair{function, HandleKind::function},
                                     {function, HandleKind::unknown},
                                     {kernel, HandleKind::kernel},
                                     {kernel, HandleKind::unknown}}) {
    auto* data = allocate<float>(3);
    const std::int64_t count = 2;
    float value = 1.5F;
    Kernel(handle, kind, 0).launch(work, {}, {{argument(data), argument(count), argument(value)}});
    value = -1;
    EXPECT_EQ(data[0], 0);
    finish(work);
    EXPECT_EQ(std::vector(data, data + 3), (std::vector{1.5F, 1.5F, 0.F}));
  }
}

TEST_F(Launch, KernelIndexesReversedAndBroadcastMdspans) {
  auto* x = allocate<float>(3);
  auto* y = allocate<float>(6);
  std::iota(x, x + 3, 1.F);
  const auto relaxed = [](const TensorRef& tensor) {
    return MdspanBytes(tensor, MdspanLayout::relaxed, MdspanIndex::int32);
  };
  kernel_named("scale_relaxed_int32")
      .launch(work, {},
              {{argument(relaxed(tensor_of(x + 2, {2, 3}, {0, -1}))), argument(10.F),
                argument(relaxed(tensor_of(y, {2, 3}, {1, 2})))}});
  finish(work);
  EXPECT_EQ(std::vector(y, y + 6), (std::vector<float>{30, 30, 20, 20, 10, 10}));
}

TEST_F(Launch, WrongArgumentsAreATypeErrorAndLaunchNothing) {
  const Kernel fill = kernel_named("fill");
  const Calls launches("cuLaunchKernelEx");
  const double eight = 0;
  EXPECT_TRUE(fails(DLS_TYPE_ERROR, "fill takes 3 arguments, but got 1",
                    [&] { fill.launch(work, {}, {{argument(eight)}}); }));
  EXPECT_TRUE(fails(DLS_TYPE_ERROR, "fill takes 4 bytes as argument 3, but got 8",
                    [&] { fill.launch(work, {}, std::vector(3, argument(eight))); }));
  EXPECT_EQ(launches.count(), 0);
}

TEST_F(Launch, BadHandlesAreRefused) {
  int other = 0;
  EXPECT_TRUE(fails(DLS_VALUE_ERROR, "null", [] { Kernel(nullptr, HandleKind::unknown, 0); }));
  EXPECT_TRUE(
      fails(DLS_RUNTIME_ERROR, "INVALID_HANDLE", [&] { Kernel(&other, HandleKind::unknown, 0); }));
}

TEST_F(Launch, TakesManyArguments) {
  static int sum = 0;
  const std::vector<std::size_t> sizes(100, sizeof(int));
  const auto add_up = [](void** arguments) {
    for (int i = 0; i < 100; ++i) sum += *static_cast<int*>(arguments[i]);
  };
  standin_add_kernel("add_up", add_up, sizes.data(), sizes.size());
  kernel_named("add_up").launch(work, {}, std::vector(100, argument(3)));
  finish(work);
  EXPECT_EQ(sum, 300);
}

TEST_F(Launch, PlainConfigHasNoAttributesAndRunsOnTheStreamsDevice) {
  const Kernel nothing = kernel_named("nothing");
  const Calls queries("cuFuncGetParamInfo");
  nothing.launch({1, nullptr}, {.grid = {2, 3, 4}, .block = {5, 6, 7}, .shmem_size = 64}, {});
  const StandinLaunch got = standin_last_launch();
  EXPECT_EQ(got.device, 1);
  EXPECT_EQ(std::to_array(got.grid), (Dim3{2, 3, 4}));
  EXPECT_EQ(std::to_array(got.block), (Dim3{5, 6, 7}));
  EXPECT_EQ(got.shared_bytes, 64U);
  for (const int absent : {got.cluster[0], got.cooperative, got.programmatic_serialization,
                           got.cluster_scheduling, got.priority}) {
    EXPECT_EQ(absent, -1);
  }
  EXPECT_EQ(queries.count(), 0);
}

TEST_F(Launch, GridCountsClustersAndEveryAttributeArrives) {
  const LaunchConfig config{
      .grid = {3, 2, 1},
      .cluster = Dim3{2, 4, 1},
      .is_cooperative = true,
      .programmatic_stream_serialization = true,
      .cluster_scheduling_policy_preference = ClusterScheduling::load_balancing,
      .priority = -3};
  kernel_named("nothing").launch(work, config, {});
  const StandinLaunch got = standin_last_launch();
  EXPECT_EQ(std::to_array(got.grid), (Dim3{6, 8, 1}));
  EXPECT_EQ(std::to_array(got.cluster), (std::array{2, 4, 1}));
  EXPECT_EQ(got.cooperative, 1);
  EXPECT_EQ(got.programmatic_serialization, 1);
  EXPECT_EQ(got.cluster_scheduling, CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING);
  EXPECT_EQ(got.priority, -3);
}

TEST_F(Launch, ImpossibleConfigIsAValueError) {
  for (const LaunchConfig& config :
       {LaunchConfig{.grid = {0, 1, 1}}, LaunchConfig{.block = {2048, 1, 1}},
        LaunchConfig{.grid = {(1U << 31) + 1, 1, 1}, .cluster = Dim3{2, 1, 1}}}) {
    EXPECT_TRUE(fails(DLS_VALUE_ERROR, "cannot launch nothing with grid (",
                      [&] { kernel_named("nothing").launch(work, config, {}); }));
  }
}

}  // namespace
}  // namespace dlspan::cuda
