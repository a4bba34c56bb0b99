"""Links lead to files and headings that exist, and the README leads to every page."""

import pytest

from manual.pages import PAGES, ROOT, anchors, links


def leads_somewhere(link, page):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_no_link_is_broken(page):
    assert [link for link in links(page) if "://" not in link and not leads_somewhere(link, page)] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert set(others) - {ROOT / link for link in links(readme)} == set()
