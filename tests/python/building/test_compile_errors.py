"""Each mistake in an export is one error, which names its cause."""

import os
import re
import shlex
import subprocess

import pytest

import dlspan

PRELUDE = """#include <dlspan/dlspan.hpp>
#include <vector>
using dlspan::Context, dlspan::Span;
struct Options {};
struct Element {};
struct Columns : std::vector<float> { enum { IsRowMajor = 0, IsVectorAtCompileTime = 0 }; };
struct Cube : std::vector<float> { int* shape(); };
enum class Mode { fast };
struct Named { const char* name; };
"""
MISTAKES = {
    "a kernel takes spans": 'void a(Span<float, 1>, Options) {} DLSPAN_EXPORT(a, "x[n], k");',
    "a kernel returns": 'Options b() { return {}; } DLSPAN_EXPORT(b, "");',
    "by value or by const reference": 'void c(float&) {} DLSPAN_EXPORT(c, "x");',
    "no element type": 'void d(Span<const Element, 1>) {} DLSPAN_EXPORT(d, "x[n]");',
    "no auto parameters": 'DLSPAN_EXPORT_AS("e", "x", [](auto) {});',
    "reads by rows": "auto f(Context& ctx) { return ctx.adopt(Columns{}, 2, 3); }",
    "does not tell": "auto g(Context& ctx) { return ctx.adopt(Cube{}, 2, 3, 4); }",
    "a record's field is": "DLSPAN_RECORD(Named, name); auto h = dlspan::dtype_of<Named>;",
    "in the enum's own namespace": "namespace other { DLSPAN_ENUM(Mode, fast); }",
    "takes_safe_or_same_kind": 'auto i = dlspan::convert("unsafe");',
}


@pytest.fixture(scope="module")
def errors():
    """With the headers as the system's, which is how CMake passes them, and hides warnings."""
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only", "-xc++"]
    source = PRELUDE + "\n".join(MISTAKES.values())
    result = subprocess.run(
        [*command, f"-isystem{dlspan.include_dir()}", "-"],
        input=source,
        capture_output=True,
        text=True,
        check=False,
    )
    return result.stderr


@pytest.mark.parametrize("cause", MISTAKES)
def test_the_cause_is_named(errors, cause):
    assert cause in errors


def test_no_error_follows_from_another(errors):
    assert len(re.findall(r"(?m)^\S+ error: ", errors)) == len(MISTAKES), errors
