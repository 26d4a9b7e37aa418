"""The headers' NEON, from each compiler. The core's tests cover it under GCC in more modes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dlspan
from support import STRICT

SOURCE = """
    #include <dlspan/dlspan.hpp>
    using dlspan::half, dlspan::Span;

    template <class From, class To>
    void convert(Span<const From, 1> x, Span<To, 1> in_bulk, Span<To, 1> singly) {
      DLSPAN_CHECK(dlspan::detail::best_instructions() == dlspan::detail::Instructions::neon);
      dlspan::cast(x, in_bulk);
      for (std::int64_t i = 0; i < x.size(); ++i) singly[i] = x[i];
    }
    DLSPAN_EXPORT_AS("convert", "x[n] -> in_bulk[n], singly[n]", convert<half, float>,
                     convert<float, half>);
"""
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FLOATS = np.random.default_rng(0).integers(1 << 32, size=1 << 18, dtype=np.uint32).view(np.float32)


@pytest.mark.filterwarnings("ignore:.*encountered in cast")
@pytest.mark.parametrize("compiler", [None, "clang++ --target=aarch64-linux-gnu"])
@pytest.mark.parametrize("x", [HALVES, FLOATS], ids=["widen", "narrow"])
def test_cast_gives_the_bits_of_scalar_code_and_the_values_of_numpy(compiler, x):
    in_bulk, singly = dlspan.compile(SOURCE, compiler=compiler, flags=STRICT).convert(x)
    assert in_bulk.tobytes() == singly.tobytes()
    assert_array_equal(in_bulk, x.astype(in_bulk.dtype))
