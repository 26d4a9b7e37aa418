"""The reference leaves out no public name, and no token of a signature."""

import inspect
import re

from manual import ROOT, blocks
from public_names import MODULES

REFERENCE = ROOT / "docs/reference"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if not name.startswith("__")
}
# These have a descriptor in place of `__doc__`, and their docstring in the source or the stub.
DOCUMENTED_ELSEWHERE = {
    "dlspan.Kernel",
    *(f"dlspan.DType.{x}" for x in PUBLIC["dlspan.DType"].__slots__),
}


def test_python_page_lists_every_public_name():
    listed = re.findall(r"(?m)^::: (.*)", (REFERENCE / "python.md").read_text())
    assert sorted(listed) == sorted(PUBLIC)


def test_every_public_name_has_a_docstring():
    members = {
        f"{name}.{member}": getattr(value, member)
        for name, value in PUBLIC.items()
        if inspect.isclass(value)
        for member in vars(value)
        if not member.startswith("_")
    }
    docstrings = {name: value.__doc__ for name, value in (PUBLIC | members).items()}
    lacking = {name for name, text in docstrings.items() if not text or not isinstance(text, str)}
    assert lacking == DOCUMENTED_ELSEWHERE


def declared_in(header):
    """The names that start at the left margin, outside `detail`."""
    text = re.sub(
        r"(?ms)^namespace ((?:dlspan::)?detail\S*|std\S*) \{.*?^\}  // namespace \1$",
        "",
        header.read_text(),
    )
    text = re.sub(r"//.*|\[\[.*?\]\] |__attribute__\(\(.*\)\) ", "", text)
    for pattern in (
        r"(?:class|struct|enum class|using|concept) (?:DLSPAN_HIDDEN )?(\w+)(?: [=:{])",
        r"#define (DLSPAN_\w+)",
        r"(?!template)\w[\w<>:*&, ]* (\w+)\(",
        r"(?:DLSPAN_HIDDEN )?(?:inline|static) constexpr \S+ (\w+)",
    ):
        yield from re.findall(f"(?m)^{pattern}", text)


def test_cpp_page_has_every_public_name():
    names = {
        name for header in (ROOT / "include/dlspan").glob("*.hpp") for name in declared_in(header)
    }
    assert {"Span", "DLSPAN_EXPORT", "for_each", "pure", "make_span", "Placement"} <= names
    private = re.compile(r"Dlspan|dlspan_|DLSPAN_(DETAIL_|HIDDEN|HOST_NOINLINE)")
    code = " ".join(re.findall(r"(?s)`+(.*?)`+", (REFERENCE / "cpp.md").read_text()))
    assert {name for name in names if not private.match(name)} - set(
        re.findall(r"\w+", code)
    ) == set()


def test_grammar_has_every_token_that_the_parser_takes():
    (grammar,) = blocks(REFERENCE / "signatures.md", "ebnf")
    folder = ROOT / "src/core/signature"
    source = "".join((folder / f"{name}.cpp").read_text() for name in ("parser", "expression"))
    token = r'(?:accept\(|accept_word\(|expect\(|said == |called == |\{)"([^" ]+)"(?!, start)'
    taken = set(re.findall(token, source))
    assert {"->", "where", "//", "<=", "cdiv", "aligned"} <= taken
    assert taken - set(re.findall(r'"([^" ]+)"', grammar)) == set()
