#include <dlspan/dlspan.hpp>

#include "../launch.h"

template <class T, int Rank = dlspan::any_rank>
using Any = dlspan::DeviceSpan<T, Rank>;

template <class T>
void product(dlspan::Context& ctx, Any<const T> /*a*/, Any<const T> /*b*/, Any<T> /*y*/) {
  idle_launch(ctx.stream());
}

#include "../sweep.hpp"
