"""The documentation's links, anchors and source references resolve."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL_PAGES]

CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!https?://)([^)\s]+)\)")
# A path with a capital letter, such as kinds/KIND.py, is a placeholder and does not match.
SOURCE_PATH = re.compile(r"(?<![\w/.])((?:foldwise|tests|stages|benchmarks)/[a-z0-9_/]+(?:\.py|/))(?![\w/])")
SYMBOL_IN_MODULE = re.compile(r"`(\w+)` (?:in|\|) `(foldwise/[a-z0-9_/]+\.py)`")

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def list_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(read_prose(page))]


def is_link_valid(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@for_each_page
def test_relative_links_resolve(page):
    assert [link for link in RELATIVE_LINK.findall(read_prose(page)) if not is_link_valid(page, link)] == []


@for_each_page
def test_source_paths_exist(page):
    assert [path for path in SOURCE_PATH.findall(page.read_text()) if not (ROOT / path).exists()] == []


@for_each_page
def test_symbols_are_defined_in_named_modules(page):
    for symbol, path in SYMBOL_IN_MODULE.findall(page.read_text()):
        definition = re.compile(rf"^(?:def |class )?{symbol}\b", re.MULTILINE)
        assert definition.search((ROOT / path).read_text()), f"{path} does not define {symbol}"


def test_readme_links_every_manual_page():
    links = RELATIVE_LINK.findall(read_prose(ROOT / "README.md"))
    assert [page.name for page in MANUAL_PAGES if f"docs/{page.name}" not in links] == []


def test_member_kind_example_matches_the_tested_kind():
    section = (ROOT / "docs/extending.md").read_text().partition("## Add a member kind")[2].partition("\n## ")[0]
    code_blocks = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert code_blocks
    for code in code_blocks:
        assert code in (ROOT / "tests/support/toy_kind.py").read_text()
