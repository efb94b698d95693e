"""What every conversation pays for before its first word."""

import subprocess

import pytest

from benthic.policy.modes import Mode
from support.file_conversation import make_files
from support.live_session import MODELS, Person

LIMIT = 10_000
LONG_NAME = "chapter-{:02}-on-a-subject-that-has-a-long-name.md"


@pytest.fixture
def busy_project(project):
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-qb", "topic"], cwd=project, check=True)
    for _ in range(3):
        subprocess.run([*git, "commit", "-qm", "Explain " * 20, "--allow-empty"], cwd=project, check=True)
    make_files(project, {LONG_NAME.format(number): "" for number in range(60)})
    return project


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("person", [None, Person()], ids=["headless", "terminal"])
def test_it_stays_small_in_a_busy_project(
    open_session, server, home, busy_project, monkeypatch, wire, person
):
    monkeypatch.setenv("TAVILY_API_KEY", "offered-only")
    server.script("Hello.")
    open_session(wire, person=person, mode=Mode.ASK if person else Mode.HEADLESS).say("hi")
    body = server.requests[0].raw.decode()
    body = body.replace(str(busy_project), "/home/someone/code/project").replace(str(home), "/home/someone")
    assert len(body.encode()) <= LIMIT


def test_it_names_files_whole_and_counts_the_rest(open_session, server, busy_project):
    make_files(busy_project, {"Makefile": "", "src/a.py": ""})
    server.script("Hello.")
    open_session().say("hi")
    system = server.requests[0].system
    assert f"## topic\n?? Makefile\n?? {LONG_NAME.format(0)}\n" in system and "\nand 58 more\n" in system
    assert f"held: Makefile, {LONG_NAME.format(0)}, " in system and ", src/, and 57 more\n" in system
