"""The manual's links lead somewhere, and it has every option of every command."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from torchlint.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(page for each in ("docs", "rules", "examples") for page in (ROOT / each).rglob("*.md"))]
MANUALS = {
    "check": "usage.md",
    "diagnose": "diagnose.md",
    "memory": "memory.md",
    "run": "run-and-verify.md",
    "verify": "run-and-verify.md",
}


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [each.attrs.get("href") or each.attrs["src"] for each in inline if each.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    titles = (found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and (not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target))):
            yield link


def test_links_lead_to_a_file_and_a_heading():
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# What can't `run`?\n\n[a](#what-cant-run) [b](a.md#gone) [c](gone.md) `[d](code)` [e](https://example.com)\n"
    )
    assert list(broken_links(page)) == ["a.md#gone", "gone.md"]


@pytest.mark.parametrize("name", MANUALS)
def test_manual_has_every_option(name):
    shown = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", (ROOT / "docs" / MANUALS[name]).read_text(encoding="utf-8")))
    options = [each for each in main.get_command(click.Context(main), name).params if isinstance(each, click.Option)]
    assert [each.opts for each in options if shown.isdisjoint([*each.opts, *each.secondary_opts])] == []
