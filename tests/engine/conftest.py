import pytest

from app.engine.run.plan import Planner


@pytest.fixture
def planned(monkeypatch):
    """The ids of the records that were planned."""
    ids, plan, copy = [], Planner.plan, Planner.copy

    def copy_and_note(self, records):
        plans = copy(self, records)
        ids.extend(plan.record.id for plan in plans or ())
        return plans

    monkeypatch.setattr(Planner, "copy", copy_and_note)
    monkeypatch.setattr(Planner, "plan", lambda self, record: ids.append(record.id) or plan(self, record))
    return ids
