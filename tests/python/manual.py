"""The fenced blocks of the manual's pages."""

import re

FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for info, text in FENCE.findall(page.read_text()) if info == language]


def write_files(page, folder):
    """Writes each block whose first line is a comment with only a file's name."""
    for _, text in FENCE.findall(page.read_text()):
        if name := re.match(r"(?://|#) ([\w/]+\.\w+)\n", text):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(text)
