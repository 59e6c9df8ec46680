"""Every link within the manual leads somewhere. Links to other hosts are not followed."""

import re

import pytest
from conftest import ROOT
from pages import PAGES, without_code_blocks


def prose(page):
    return without_code_blocks(page.read_text("utf-8"))


def links(page):
    """Each local link's file, and its anchor or ""."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_lists_every_page_and_every_picture_is_shown():
    readme, *others = PAGES
    assert {page.resolve() for page in others} <= {path for path, _ in links(readme)}
    pictures = {path.resolve() for path in ROOT.glob("docs/**/*.png")}
    assert pictures <= {path for page in PAGES for path, _ in links(page)}
