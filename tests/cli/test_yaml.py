import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.cli.failure import Failure
from app.cli.files import syncfile, yamlfile

START = "name: Café\nrule:\n"
BOMB = "  a0: &a0 [x, x]\n" + "".join(f"  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 28))
MERGES = "  a0: &a0 {}\n" + "".join(f"  a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 28))


def read(folder, content):
    path = folder / "sync.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return syncfile.read(path)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    text = f"%YAML 1.2\n---\n{START}  filter: |\n    a\n    or b\n".replace("\n", newline)
    body = read(tmp_path, text.encode(encoding))
    assert (body["name"], body["rule"]) == ("Café", {"filter": "a\nor b\n"})


def test_values_are_what_they_look_like(tmp_path):
    text = """
name: 1.10
rule:
  source: &base {a: no, on: on, at: 12:30, since: 2024-01-31, n: 010, flag: false}
  destination: {<<: *base, n: 7, 2024: =}
  mapping: {NO: no, VIP: true, SCORE: 1.50}
"""
    base = {"a": "no", "on": "on", "at": "12:30", "since": "2024-01-31", "n": 10, "flag": False}
    body = read(tmp_path, text)
    assert body["name"] == "1.10"
    assert body["rule"] == {
        "source": base,
        "destination": base | {"n": 7, "2024": "="},
        "mapping": {"NO": "no", "VIP": "true", "SCORE": "1.50"},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (START + "\tfilter: a\n", ":3: There is a tab"),
        (START + "  filter: a\n  filter: b\n", ":4: `filter` is repeated. It is first on line 3"),
        (START + "  filter: 'a\n", ":4: It is not valid YAML: .* from line 3"),
        (START + "  filter: *nothing\n", ":3: .*undefined alias"),
        (START + "  filter: {{ a }}\n", ":3: A key must be text"),
        (START + "  filter: !vip\n", ":3: The tag !vip"),
        (START + "  filter: ! vip\n", ":3: YAML reads `!` as a tag"),
        (START + "  filter: 'vip' in tags\n", ":3: .*in double quotes"),
        (START + "  filter: [a, b] | join\n", ":3: .*in double quotes"),
        (START + "  cron: */5 * * * *\n", ":3: .*in double quotes"),
        (START + "  filter: !!python/name:len\n", ":3: The tag"),
        (START + "  filter: a\x00\n", ":3: .*control character"),
        (START + '  filter: "\\UFFFFFFFF"\n', ":3: It is not valid YAML"),
        ("%YAML 1.9\n---\n" + START, ":1: It is not valid YAML"),
        (START + "  a: .nan\n", ":3: .*not a usable number"),
        (START + "  a: " + "9" * 5000, ":3: .*not a usable number"),
        (START + "  a: 1\n---\nname: b\n", ":4: A second document"),
        (START + "  a: &a [*a]\n", ":3: .*alias contain itself"),
        (START + "  a: " + "[" * 5000, ":3: It is nested"),
        (START + BOMB, r":\d+: With its aliases"),
        (START + MERGES, r":\d+: With its aliases"),
        (("\n" + START).encode("cp1252"), ":2: .*UTF-8"),
        ("#" * 300_000, ": A file may have at most"),
        ("", ":1: rule: A sync needs"),
        ("- a\n", ":1: rule: A sync needs"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_a_bad_file_is_refused_by_name_and_line(tmp_path, content, message):
    with pytest.raises(Failure, match=r"sync\.yaml" + message):
        read(tmp_path, content)


PIECES = [*"\n\t :-?[]{},#&*!|>'\"%a1.", "\n  ", ": ", "<<", "!!int ", "!!bool ", "---", "0x", "_", "\\"]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_file_is_read_or_refused_with_a_line(tmp_path_factory, pieces):
    try:
        assert read(tmp_path_factory.getbasetemp(), START + "  a: " + "".join(pieces))["name"] == "Café"
    except Failure as failure:
        assert str(failure).partition("sync.yaml:")[2][0].isdigit()


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.text() | st.sampled_from(["no", "1e3", "0o7", "null", "<<", "2024-01-31", "a\x85b"]))
def test_what_is_written_reads_back(tmp_path_factory, text):
    body = {"name": "a", "rule": {"source": {"query": text}}, "policy": {}}
    assert read(tmp_path_factory.getbasetemp(), yamlfile.dump(body)) == body
