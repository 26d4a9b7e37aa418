"""The macros of `defines=`."""

from __future__ import annotations

import re
from typing import NamedTuple

# Names that may configure a header of the system or of a library. The rest are the kernel's own.
_SETTING = re.compile(r"_\w*|NDEBUG|Py_\w+|[A-Z0-9]+_[A-Z0-9_]*")

_TOKEN = re.compile(
    r"""(?P<text> R"(?P<mark>[^\s()\\]*)\(.*?\)(?P=mark)" | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])')
      | (?P<comment> //[^\n]* | /\*.*?\*/)
      | (?P<directive> ^[ \t]*\#[ \t]*(?:pragma|define|undef|include|if\w*|el\w+|endif)\b)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


class Define(NamedTuple):
    head: str
    """The name, with any parameters."""
    value: str | None

    @classmethod
    def of(cls, head: str, value: object) -> Define:
        if value is None:
            return cls(head, None)
        return cls(head, _one_line(head, f"{int(value) if isinstance(value, bool) else value}"))

    @property
    def option(self) -> str:
        return f"-D{self.head}" if self.value is None else f"-D{self.head}={self.value}"

    @property
    def directive(self) -> str:
        head, equals, value = self.option.removeprefix("-D").partition("=")
        return f"#define {head} {value if equals else 1}\n"

    @property
    def own_name(self) -> str | None:
        """The name, if it is for the kernel alone, so that other headers are best kept from it."""
        name = re.split(r"[(=]", self.head)[0]
        return name if name.isidentifier() and not _SETTING.fullmatch(name) else None


def hiding_headers(defines: tuple[Define, ...]) -> dict[str, str]:
    """What dlspan's headers include first and last. See tools/hide_macros.cmake."""
    names = [each.own_name for each in defines if each.own_name]
    if not names:
        return {}
    return {
        "dlspan_hide_defines.h": "".join(f'#pragma push_macro("{n}")\n#undef {n}\n' for n in names),
        "dlspan_restore_defines.h": "".join(f'#pragma pop_macro("{n}")\n' for n in names),
    }


def _one_line(name: str, value: str) -> str:
    """A compiler would drop all but the first line."""
    if "\n" not in value and "\r" not in value:
        return value

    def keep(token: re.Match[str]) -> str:
        if token["directive"]:
            raise ValueError(
                f"the value of the macro {name} holds the directive {token[0].strip()}, which a "
                'macro cannot; for a pragma, write _Pragma("...")'
            )
        if "\n" in (token["text"] or ""):
            raise ValueError(
                f"the value of the macro {name} has a line break inside quotes; write it as \\n"
            )
        return token["text"] or " "

    lines = re.sub(r"\r\n?", "\n", value).replace("\\\n", "")
    return _TOKEN.sub(keep, lines).replace("\n", " ")
