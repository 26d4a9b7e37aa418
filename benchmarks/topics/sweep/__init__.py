"""The sweep: every feature, through every interface and in every mode

Nanoseconds a call, with default settings, on tensors of 21, 200,000 and 2 million elements. A
feature's kernel multiplies two tensors, and its peer does so as a user would without dlspan:
with the framework's own operator, in the same mode. Under autograd that is inside an
`autograd.Function`. Under `torch.compile`, `torch.vmap` and DTensor it is a custom operator, as any
new kernel would be. For a call from C++ the peer is the same call from Python. CUDA rows are host
costs over an idle driver. A statement on a view is beside the nearest one on an array.
"""

from . import calls, statements

CASES = [*calls.CASES, *statements.CASES]
#: Only the worst rows are printed.
RANKED = True
