import pytest

from benthic.undo import recorder, tracker
from support.session_fixtures import configure, open_session
from support.turns import Turns

__all__ = ["configure", "open_session"]


@pytest.fixture
def start():
    started = []

    def start(cwd, thread="one", added=()):
        started.append(Turns(cwd, thread, added))
        return started[-1]

    yield start
    for turns in started:
        turns.recorder.close()


@pytest.fixture
def slow_scans(monkeypatch):
    """As in a project too large to scan around every command."""
    monkeypatch.setattr(recorder, "FREE_SCAN_SECONDS", -1)
    monkeypatch.setattr(recorder, "_SETTLE_DELAY_SECONDS", 60)
    monkeypatch.setattr(tracker, "FREE_SCAN_SECONDS", -1)
    monkeypatch.setattr(tracker, "_IDLE_PER_SCAN", 10**9)
