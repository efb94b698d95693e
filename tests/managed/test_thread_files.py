import pytest

from benthic.base.errors import BenthicError
from benthic.managed import mounts


@pytest.fixture
def files(monkeypatch):
    monkeypatch.setattr(mounts, "MAX_FILES", 2)
    return mounts.ThreadFiles(mounts.StepWrites({}))


@pytest.mark.parametrize("start", ["/", "/large_tool_results/", "/large_tool_results_"])
def test_no_name_escapes_a_threads_limits(files, start):
    for name in "ab":
        files.update(start + name, lambda _: b"x")
    with pytest.raises(BenthicError, match="at most 2 files"):
        files.update(f"{start}c", lambda _: b"x")


def test_kept_results_leave_the_agent_its_room(files):
    for name in "abc":
        files.keep(name, b"x")
    files.update("/own", lambda _: b"y")
    assert files.contents()["/own"] == "y"
