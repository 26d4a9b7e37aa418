"""The first release's sources with today's headers, and its binaries beside today's."""

import os
import subprocess

import jax
import numpy as np
import pytest

import dlspan
from cuda_headers import HOST_FLAGS
from extensions import PYTHON, import_file
from support import ROOT, kernels

COMPAT = ROOT / "tests/compat"
FROZEN = f"-I{COMPAT / 'include'}"
CXX = [os.environ.get("CXX", "c++"), "-std=c++20"]

# Every addition that needs no feature bit: promises, threads, interrupts, and the debug build's
# question of which outputs are new.
USES_ADDITIONS = """
    #include <dlspan/dlspan.hpp>
    void twice(dlspan::Context& ctx, dlspan::Span<const float, 1> x, dlspan::Span<float, 1> y) {
      ctx.parallel_for(x.size(), 1, [&](std::int64_t begin, std::int64_t end) {
        ctx.check_interrupt();
        for (std::int64_t i = begin; i < end; ++i) y[i] = 2 * x[i];
      });
    }
    DLSPAN_EXPORT_AS("twice_backward", "grad_y[n] -> grad_x[n]", twice);
    DLSPAN_EXPORT(twice, "x[n] -> y[n]", dlspan::backward("twice_backward"),
                  dlspan::autocast("float32"));
"""


@pytest.mark.parametrize("source", sorted(COMPAT.glob("first_tests/*.cpp")), ids=lambda p: p.stem)
def test_its_test_kernels_compile_with_no_warning(source):
    today = f"-I{dlspan.include_dir()}"
    subprocess.run([*CXX, *HOST_FLAGS, today, "-fsyntax-only", source], check=True)


@pytest.fixture(scope="module")
def first_caller(tmp_path_factory):
    caller = tmp_path_factory.mktemp("first") / "caller"
    subprocess.run([*CXX, FROZEN, COMPAT / "caller.cpp", "-ldl", "-o", caller], check=True)
    return lambda library: subprocess.run([caller, library], stdout=subprocess.PIPE, text=True)


def test_it_can_call_a_library_that_uses_the_optional_additions(first_caller):
    ran = first_caller(dlspan.build(USES_ADDITIONS, debug=True))
    assert (ran.returncode, ran.stdout) == (0, "2 4 6\n")


def test_it_refuses_a_library_with_objects_instead_of_misreading_it(first_caller):
    assert first_caller(kernels("objects")).stdout == "too new\n"


def test_its_library_makes_no_promise(tmp_path):
    source, path = COMPAT / "first_tests/shipping.cpp", tmp_path / "old.so"
    subprocess.run([*CXX, FROZEN, "-shared", "-fPIC", source, "-o", path], check=True)
    with pytest.raises(TypeError, match="dlspan::pure"):
        jax.jit(dlspan.load(path).scale)(np.float32([1, 2]))


@pytest.mark.parametrize("headers", [FROZEN, f"-I{dlspan.include_dir()}"], ids=["then", "now"])
def test_its_c_extension_runs(headers, tmp_path, mutable_framework):
    source, path = COMPAT / "first_tests/with_c.c", tmp_path / "with_c.so"
    flags = ["-std=c11", "-shared", "-fPIC", headers, PYTHON]
    subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", path], check=True)
    module, x = import_file("with_c", path), mutable_framework.array(np.float32([1, 2]))
    module.add(x, module.negate(x[:]), x, 0)
    assert x.tolist() == [0, 0]
    assert module.view_bytes(b"abc").nbytes == 3
