"""A kernel's macros may have any name and any number of lines."""

import re
import subprocess
import sysconfig

import numpy as np
import pytest

import dlspan
from builds import answer, compilers, source
from dlspan import build

# Names that dlspan's headers use, and then names that only the standard's headers do.
OURS = "M K T R U I Rank Layout Bias Index axis dtype width value count first detail fail Export"
STANDARD = "length base npos quot"


def kernel(names, *first_lines):
    return (
        "\n".join(first_lines)
        + f"""
        #include <dlspan/dlspan.hpp>
        #include <dlspan/mdspan.hpp>
        int total(dlspan::Span<const float, 2> x) {{
          DLSPAN_CHECK(x.row(0).size() == 2);
          return {" + ".join(names.split())};
        }}
        DLSPAN_EXPORT(total, "x[m, n]");
    """
    )


@compilers
def test_defines_may_have_the_names_that_headers_use(compiler):
    names = f"{OURS} {STANDARD}"
    defines = {name: number for number, name in enumerate(names.split())}
    flags = ["-O0", "-Wall", "-Werror"]
    lib = dlspan.compile(kernel(names), defines=defines, flags=flags, compiler=compiler)
    assert lib.total(np.ones((1, 2), "f")) == sum(defines.values())


def test_so_may_macros_in_the_source_or_in_flags():
    lines = [f"#define {name} 1" for name in OURS.split()[1:]]
    lib = dlspan.compile(kernel(OURS, *lines), flags=["-O0", "-DM=100"])
    assert lib.total(np.ones((1, 2), "f")) == 100 + len(lines)


def test_every_header_sets_macros_aside_and_puts_them_back():
    folder = dlspan.include_dir() / "dlspan"
    for path in set(folder.glob("*.h*")) - {folder / "config.hpp"}:
        includes = re.findall(r"^#include <(.*)>", path.read_text(), re.M)
        assert (includes[0], includes[-1]) == ("dlspan/macros/begin.h", "dlspan/macros/end.h"), path


def test_c_headers_set_macros_aside_too():
    text = '#include <dlspan/python.h>\n_Static_assert(rank + lanes == 3, "");'
    folders = [f"-I{dlspan.include_dir()}", f"-I{sysconfig.get_path('include')}"]
    command = ["cc", "-std=c11", "-fsyntax-only", "-Drank=1", "-Dlanes=2", *folders, "-xc", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_value_may_span_lines_and_hold_comments():
    defines = {"SUM(x)": 'x // one\r\n + 20 /* two\n */ + \\\n sizeof("//")\n', "LAST": "\n300"}
    assert answer(build(source("SUM(100) + LAST"), defines=defines)) == 423


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('R"(a\nb)"', "line break inside quotes"),
        ("1\n#pragma unroll", "directive #pragma.*_Pragma"),
    ],
)
def test_value_that_no_macro_can_have_is_refused(value, message):
    with pytest.raises(ValueError, match=f"macro BODY .*{message}"):
        build("", defines={"BODY": value})
