// Views as a framework like any other.
#pragma once

#include "python/interop/framework.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

const Reader* view_reader(PyTypeObject* type);
[[gnu::const]] const Framework& view_framework();

}  // namespace dlspan::python
