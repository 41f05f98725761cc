import ast
import shutil

import pytest

from chaos import report
from chaos.lab import run_round, schedule
from chaos.mutations import MUTATIONS, ROOT
from chaos.rounds import ROUNDS


async def test_a_short_round_breaks_no_promise(tmp_path):
    result = await run_round(ROUNDS["short"], seed=1, logs=tmp_path)
    assert not result.findings, "\n".join(report.failures(result))
    assert result.faults.total() == ROUNDS["short"].faults
    assert all(trace.writes for trace in result.evidence.traces)


def test_the_full_round_has_its_size_for_any_seed():
    kinds = schedule(ROUNDS["full"], seed=7)
    assert (len(kinds), set(kinds)) == (1000, set(ROUNDS["full"].mix))
    assert kinds.count("kill") + kinds.count("freeze") >= 200
    assert kinds == schedule(ROUNDS["full"], seed=7) != schedule(ROUNDS["full"], seed=8)


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_still_applies(name, tmp_path):
    mutation = MUTATIONS[name]
    copy = tmp_path / mutation.path
    copy.parent.mkdir(parents=True)
    shutil.copy(ROOT / mutation.path, copy)
    mutation.apply(tmp_path)
    assert ast.dump(ast.parse(copy.read_text())) != ast.dump(ast.parse((ROOT / mutation.path).read_text()))
    assert name in ROUNDS and mutation.breach in report.BREACHES


def test_the_checker_shares_no_code_with_the_service():
    for path in (ROOT / "chaos" / "checker").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                assert name.startswith("chaos.checker") or name.split(".")[0] not in ("app", "chaos"), path
