"""Read the manual's Markdown: its sections, its Python and its tables."""

import re

from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def python_of(text):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def without_code_blocks(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


def sections(text):
    """What stands under each second-level heading. The opening has the heading ""."""
    opening, *rest = re.split(r"^## (.*)\n", text, flags=re.MULTILINE)
    return {"": opening} | dict(zip(rest[::2], rest[1::2], strict=True))


def named_rows(text):
    """The table rows that begin with a name in code, as that name and the other cells."""
    rows = re.findall(r"^\| \[?`([\w-]+)`[^|]*\| (.*) \|$", text, re.MULTILINE)
    return {name: cells.split(" | ") for name, cells in rows}
