import pytest

from app.engine.run.plan import Planner


@pytest.fixture
def planned(monkeypatch):
    """The ids of the records that were planned."""
    ids, plan = [], Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda self, record: ids.append(record.id) or plan(self, record))
    return ids
