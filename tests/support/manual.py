"""The manual's pages, and the examples in them."""

import json
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for folder in (ROOT, ROOT / "docs", ROOT / "examples")
    for page in sorted(folder.glob("*.md"))
    # What `make test-live` leaves behind.
    if page.name != "live-report.md"
}


def parsed(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def examples(text):
    """The language and the text of each code block, fenced or indented."""
    return [(token.info, token.content) for token in parsed(text) if token.type in ("fence", "code_block")]


def blocks(page, language):
    """Unpack them all, so that the test fails when the page gains one."""
    return [text for its_language, text in examples(PAGES[page]) if its_language == language]


def json_blocks(page):
    return [json.loads(text) for text in blocks(page, "json")]
