"""The choice of a default, which the first approval offers."""

import asyncio

import pytest

from benthic.agent.events import Decision
from benthic.policy.modes import Mode
from benthic.policy.saved import Default, SavedDefault
from benthic.settings.paths import UserPaths
from support.confined import needs_bubblewrap
from support.live_session import LiveSession, Person
from support.model_server import Call


class Chooser(Person):
    def __init__(self, default):
        super().__init__()
        self.default = default

    async def approve(self, request):
        self.asked.append(request)
        return Decision(
            True, offer=next((each for each in request.offers if each.default == self.default), None)
        )


@pytest.fixture
def run(server, project):
    def run(person, *commands, cwd=project, mode=Mode.ASK, **options):
        server.script(*(Call("execute", command=command) for command in commands), "Done.")
        with asyncio.Runner() as runner:
            live = LiveSession(runner, server, cwd, mode=mode, person=person, **options)
            with live.session:
                live.say("go")
        return live

    return run


def test_a_plain_yes_ends_the_offer(run):
    run(person := Chooser(None), "ls", "pwd")
    run(person, "ls")
    assert [bool(request.offers) for request in person.asked] == [True, False, False]


def test_reading_freely_holds_in_other_projects_but_not_headless(run, server, tmp_path):
    run(person := Chooser(Default.READS), "ls", "ls | wc -l")
    run(person, "python3 --version", "touch a", cwd=tmp_path)
    assert [request.subject for request in person.asked] == ["ls", "touch a"]
    run(None, "ls", mode=Mode.HEADLESS)
    assert server.requests[-1].results[0].startswith("Refused.")


@needs_bubblewrap
def test_confined_by_default_gives_way_to_a_chosen_mode_and_to_a_folder_that_is_unfit(run, home):
    SavedDefault(UserPaths(home)).save(Default.CONFINED)
    assert run(Person(), mode_is_default=True).session.gate.mode is Mode.CONFINED
    assert run(Person()).session.gate.mode is Mode.ASK
    at_home = run(Person(), cwd=home, mode_is_default=True)
    assert at_home.session.gate.mode is Mode.ASK and "whole home folder" in at_home.notices
