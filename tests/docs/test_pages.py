"""Every link of the manual leads somewhere, and every example in it has a test."""

import os
import re
from urllib.parse import unquote, urlsplit

import pytest

from app.connectors.shopify.streams import STREAMS
from tests.support.curl_pages import has_curl
from tests.support.manual import PAGES, ROOT, examples, parsed

SNIPPETS, COMMANDS = "tests/docs/test_snippets.py", "tests/docs/test_commands.py"
CLI, MAKE = "tests/cli/test_manual.py", "tests/docs/test_make.py"

# The file that runs a page's examples, by how they begin: the language, then the first line.
# tests/test_examples.py finds the curl examples by itself.
RUN_BY = {
    ("README.md", "sh make demo"): MAKE,
    ("docs/alerts.md", "python"): SNIPPETS,
    ("docs/alerts.md", 'sh echo "whsec_'): COMMANDS,
    ("docs/api.md", "json"): SNIPPETS,
    ("docs/brevo.md", "json"): SNIPPETS,
    ("docs/cli.md", "sh syncward"): CLI,
    ("docs/connectors.md", ""): "tests/contract/test_example.py",
    ("docs/console.md", "sh CONSOLE_SCREENSHOTS"): MAKE,
    ("docs/csv.md", "json"): SNIPPETS,
    ("docs/engineer-guide.md", "sh syncward"): CLI,
    ("docs/engineer-guide.md", "yaml"): CLI,
    ("docs/http.md", "json"): SNIPPETS,
    ("docs/http.md", "yaml"): "tests/support/rest_api.py",
    ("docs/live-check.md", "sh export LIVE_"): "tests/test_livecheck.py",
    ("docs/monitoring.md", "yaml scrape_configs"): "tests/api/test_metrics.py",
    ("docs/mysql.md", "json"): SNIPPETS,
    ("docs/mysql.md", "sql"): SNIPPETS,
    ("docs/operations.md", "sh"): COMMANDS,
    ("docs/performance.md", "text make bench"): MAKE,
    ("docs/postgres.md", "json"): SNIPPETS,
    ("docs/push.md", "json"): SNIPPETS,
    ("docs/rules.md", "json"): SNIPPETS,
    ("docs/runs.md", "json"): SNIPPETS,
    ("docs/sandbox.md", "python"): SNIPPETS,
    ("docs/sandbox.md", "sh python -m app.sandbox"): COMMANDS,
    ("docs/settings.md", "sh psql"): COMMANDS,
    ("docs/setup.md", "sh syncward"): CLI,
    ("docs/setup.md", "yaml"): CLI,
    ("docs/shopify.md", "json"): SNIPPETS,
    ("docs/snowflake.md", "json"): SNIPPETS,
    ("docs/sql.md", "json"): SNIPPETS,
    ("docs/walkthrough.md", "sh LIST_ID="): MAKE,
    ("docs/walkthrough.md", "sh URL="): MAKE,
    ("docs/walkthrough.md", "sh make serve"): MAKE,
    ("examples/README.md", "sh"): "tests/test_examples.py",
}


def untested(name, text):
    beginnings = tuple(beginning for page, beginning in RUN_BY if page == name)
    return [
        code
        for language, code in examples(text)
        if language != "mermaid"
        and not (language == "sh" and has_curl(code))
        and not f"{language} {code}".startswith(beginnings)
    ]


def links(text):
    inline = (child for token in parsed(text) for child in token.children or ())
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(text):
    """As GitHub makes them of headings."""
    tokens = parsed(text)
    titles = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken(name, text):
    def leads_somewhere(url):
        path = (ROOT / name).parent / unquote(url.path) if url.path else ROOT / name
        page = PAGES.get(os.path.relpath(path, ROOT), "")
        return path.exists() and (not url.fragment or url.fragment in anchors(page))

    return [link for link in links(text) if not (url := urlsplit(link)).scheme and not leads_somewhere(url)]


def test_every_relative_link_and_anchor_leads_somewhere():
    assert {name: found for name, text in PAGES.items() if (found := broken(name, text))} == {}


def test_a_broken_link_is_noticed():
    text = "| [a](gone.md) | [b](runs.md#gone) |\n|-|-|\n\n[c](#gone) ![d](gone.png) [e](runs.md#plans)"
    assert broken("docs/api.md", text) == ["gone.md", "runs.md#gone", "#gone", "gone.png"]


def test_the_readme_lists_every_page():
    listed = links(PAGES["README.md"].split("## Documentation")[1])
    assert PAGES.keys() - set(listed) == {"README.md"}


def test_every_example_has_a_test():
    assert {name: found for name, text in PAGES.items() if (found := untested(name, text))} == {}


@pytest.mark.parametrize("text", ["```sh\nls\n```", "```toml\nls\n```", "    ls", "- ```\n  ls\n  ```"])
def test_an_example_without_a_test_is_noticed(text):
    assert untested("docs/cli.md", text) == ["ls\n"]


def test_the_lists_of_examples_are_true():
    for page, beginning in RUN_BY:
        assert any(" ".join(example).startswith(beginning) for example in examples(PAGES[page])), page
    for (page, _), file in RUN_BY.items():
        assert os.path.basename(page) in (ROOT / file).read_text(), page


def test_every_make_command_exists():
    named = {target for text in PAGES.values() for target in re.findall(r"(?:`|^)make ([a-z-]+)", text, re.M)}
    assert (
        {"demo", "serve"} <= named <= set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))
    )


def test_shopifys_fields_and_their_fixed_values_are_listed():
    page = PAGES["docs/shopify.md"]
    for column in (column for stream in STREAMS.values() for column in stream.columns):
        assert f"`{column.name}`" in page
        if column.choices and column.name != "country_code":
            assert f"`{column.name}` | {', '.join(f'`{value}`' for value in column.choices)} |" in page
