import ast
import asyncio
import shutil
from types import SimpleNamespace

import pytest

from chaos import database, report
from chaos.checker.evidence import Span
from chaos.lab import FAULTS, run_round, schedule
from chaos.mutations import MUTATIONS, ROOT
from chaos.rounds import ROUNDS


async def test_a_short_round_breaks_no_promise(tmp_path):
    result = await run_round(ROUNDS["short"], seed=1, logs=tmp_path)
    assert not result.findings, "\n".join(report.failures(result))
    assert result.faults.total() == ROUNDS["short"].faults
    assert all(trace.writes for trace in result.evidence.traces)


async def test_a_statement_that_waits_is_a_stall_though_others_are_answered(monkeypatch):
    now, accepted = 100, asyncio.Queue()
    monkeypatch.setattr(database, "time", SimpleNamespace(time=lambda: now))
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), "127.0.0.1", 0)
    wire = database.Wire(server.sockets[0].getsockname()[1])
    await wire.open()

    async def ask():
        answers, questions = await asyncio.open_connection("127.0.0.1", wire.port)
        questions.write(b"?")
        asked, reply = await accepted.get()
        await asked.readexactly(1)
        return answers, questions, reply

    async def answer(answers, questions, reply):
        reply.write(b"!")
        await answers.readexactly(1)
        questions.close()
        reply.close()

    waiting = await ask()
    for _ in range(3):
        prompt = await ask()
        now += 1
        await answer(*prompt)
    await answer(*waiting)
    wire.close()
    server.close()
    assert wire.stalls == [Span("stall", 100, 103)]


def test_the_full_round_has_its_size_for_any_seed():
    kinds = schedule(ROUNDS["full"], seed=7)
    assert (len(kinds), set(kinds)) == (1000, set(ROUNDS["full"].mix))
    assert kinds.count("kill") + kinds.count("freeze") >= 200
    assert kinds == schedule(ROUNDS["full"], seed=7) != schedule(ROUNDS["full"], seed=8)


def test_every_round_names_faults_that_exist():
    assert {kind for plan in ROUNDS.values() for kind in plan.mix} == set(FAULTS)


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
