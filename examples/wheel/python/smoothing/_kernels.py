"""The kernels. The build writes this module's stub, which so hides none of the package's Python."""

import dlspan

globals().update(vars(dlspan.load("libkernels.so", module=__package__)))
