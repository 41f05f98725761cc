"""Finds the curl examples of a Markdown page, and makes one script of them.

They go in fenced `sh` blocks, which run in order in one shell, and name their server by a variable.
A page may also call `api`, which the walk-through defines.
"""

import re
from dataclasses import dataclass

from tests.support.manual import PAGES

_COMMAND = re.compile(r"""(?<![\w-])curl(?=\s+(?:[-"'$\\]|[a-z][\w-]*[:/.][\w/]))""")
_BLOCK = re.compile(r"^```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_USES_AN_ANSWER = re.compile(r"""\bapi "?/|^jq """, re.MULTILINE)
_FORBIDDEN = re.compile(r"\w+://|localhost|\d+\.\d+\.\d+\.\d+|\b(?:make|docker|syncward serve)\b")

# Each call is logged, so that a failure shows even where the page's own shell would swallow it.
_PRELUDE = """set -euo pipefail
curl_on_line() {
    local line=$1 status=0
    shift
    case " $*" in
        *" $URL/"* | *" $SANDBOX/"*) curl --disable --noproxy '*' --fail-with-body "$@" || status=$? ;;
        *) status=3 ;;
    esac
    echo "$line $status" >>calls
    [ $status = 0 ] || kill $$
    return $status
}
"""
_API = re.search(r"^api\(\) \{\n.*?^\}\n", PAGES["docs/walkthrough.md"], re.MULTILINE | re.DOTALL)[0]
_PRELUDE += _COMMAND.sub("curl_on_line 0", _API)


class Unrunnable(Exception):
    pass


@dataclass(frozen=True)
class Script:
    text: str
    # The lines of the page on which a curl command begins.
    lines: frozenset[int]


def has_curl(text):
    """Whether a page or a block calls curl or `api`, or reads an answer."""
    return bool(_COMMAND.search(text) or _USES_AN_ANSWER.search(text))


def script_of(page):
    def line(offset):
        return page.count("\n", 0, offset) + 1

    numbered = _COMMAND.sub(lambda command: f"curl_on_line {line(command.start())}", page)
    blocks = [
        block
        for block in _BLOCK.findall(numbered)
        if "curl_on_line" in block or _USES_AN_ANSWER.search(block)
    ]
    text = "".join(blocks)
    lines = frozenset(line(command.start()) for command in _COMMAND.finditer(page))
    if outside := lines - {int(number) for number in re.findall(r"curl_on_line (\d+)", text)}:
        raise Unrunnable(f"The curl command on line {min(outside)} is not in a fenced sh block.")
    if forbidden := _FORBIDDEN.search(text):
        raise Unrunnable(f"A block with curl has `{forbidden[0]}`. Use $URL or $W, and start nothing there.")
    return Script(_PRELUDE + text, lines)


def faults(script, log):
    """What went wrong, given the `calls` file that the script wrote."""
    calls = [tuple(map(int, entry.split())) for entry in log.splitlines()]
    failed = [f"curl on line {line} exited with {status}" for line, status in calls if status]
    return failed + [f"curl on line {line} never ran" for line in sorted(script.lines - dict(calls).keys())]
