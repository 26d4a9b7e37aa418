"""tests/extensions/allocations.cpp, watching the extension."""

import dlspan
from extensions import PYTHON, SOURCES, WARNINGS, import_file

allocations = import_file(
    "allocations",
    dlspan.build(
        SOURCES / "allocations.cpp", flags=["-O0", *WARNINGS, PYTHON], link_flags=["-Wl,-z,undefs"]
    ),
)
for library in (dlspan._core.__file__, "libstdc++.so.6"):
    allocations.watch(library)
