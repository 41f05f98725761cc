"""What `docs/architecture.md` says of the source, where import-linter cannot hold it."""

import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

APP = Path(__file__).parents[1] / "app"
FILES = [path for path in APP.rglob("*.py") if path.name != "__init__.py"]


def test_no_file_imports_itself_by_way_of_others():
    graph = grimp.build_graph("app", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > len(FILES)


def test_no_folder_has_many_files_side_by_side():
    assert {
        folder: count for folder, count in Counter(path.parent for path in FILES).items() if count > 15
    } == {}


@pytest.mark.parametrize(("table", "owner"), [("ledger", "ledger"), ("runs", "queue"), ("syncs", "queue")])
def test_one_folder_writes_each_table(table, owner):
    writes = re.compile(rf'(INSERT INTO|UPDATE|DELETE FROM) {table}\b|delete_in_steps\(\s*\w+,\s*"{table}"')
    writers = [path for path in FILES if writes.search(path.read_text())]
    assert writers and all(path.is_relative_to(APP / "engine" / owner) for path in writers), writers
