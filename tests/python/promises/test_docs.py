"""The manual's examples run, and its links lead somewhere.

The `python` blocks of a page run in order, in one namespace and an empty folder. A block whose
first line is `// NAME` or `# NAME` is written to that file first.
"""

import re
import runpy

import pytest

from manual import FENCE, blocks, write_files
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(page, tmp_path)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path("page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        text = target.read_text() if anchor and target.exists() else ""
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(f"{path}#{anchor}")
    assert broken == []
