// The module dlspan._diagnostics: what `python -m dlspan info` cannot learn in Python.
#pragma once

namespace dlspan::python {

/// Puts the module in `sys.modules`.
void add_diagnostics();

}  // namespace dlspan::python
