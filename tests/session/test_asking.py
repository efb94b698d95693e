"""A front end is asked about each call just before it runs."""

import asyncio

from benthic.agent import events
from benthic.policy.modes import Mode
from support.dcode import write
from support.live_session import Person
from support.model_server import Call


def edit(old, new):
    return Call("edit_file", file_path="a.txt", old_string=old, new_string=new)


def create(name):
    return Call("write_file", file_path=name, content=name)


def test_what_was_approved_has_run_when_a_later_question_is_escaped(open_session, server, project):
    class Escaping(Person):
        async def approve(self, request):
            if request.name == "execute":
                live.session.stop()
                await asyncio.Event().wait()
            return await super().approve(request)

    write(project / "a.txt", "one\n")
    server.script([create("b.txt"), edit("one", "two"), Call("execute", command="touch c.txt")], "Fine.")
    live = open_session(mode=Mode.ASK, person=Escaping())
    live.say("go", "interrupted")
    assert (project / "a.txt").read_text() == "two\n" and (project / "b.txt").exists()
    assert not (project / "c.txt").exists()
    live.say("and now?")
    assert ["Not run" in text for text in server.requests[-1].results] == [False, False, True]


def test_each_diff_is_against_the_real_file_and_a_hopeless_call_is_not_asked_about(
    open_session, server, project
):
    write(project / "a.txt", "one\n")
    server.script([edit("one", "two"), edit("one", "never"), edit("two", "three")], "Done.")
    person = Person()
    open_session(mode=Mode.ASK, person=person).say("go")
    assert [(asked.position, asked.count) for asked in person.asked] == [(1, 3), (3, 3)]
    assert "-two\n+three" in person.asked[1].preview["diff"]
    assert (project / "a.txt").read_text() == "three\n"


def test_the_rest_can_be_rejected_at_once(open_session, server, project):
    server.script([create(name) for name in "abcde"], create("f"), "Done.")
    person = Person(events.Decision(True), events.Decision(False, "Too many.", rejects_rest=True))
    open_session(mode=Mode.ASK, person=person).say("go")
    assert [asked.args["file_path"] for asked in person.asked] == ["a", "b", "f"]
    assert sorted(file.name for file in project.glob("?")) == ["a", "f"]
    assert ["Too many." in text for text in server.requests[1].results] == [False, True, True, True, True]


def test_a_file_saved_during_the_question_is_not_overwritten(open_session, server, project):
    class Saving(Person):
        async def approve(self, request):
            write(project / "b.txt", "mine\n")
            return await super().approve(request)

    server.script(create("b.txt"), "Done.")
    open_session(mode=Mode.ASK, person=Saving()).say("go")
    assert (project / "b.txt").read_text() == "mine\n"


def test_a_subagents_question_does_not_wait_for_another_subagent(open_session, server, project):
    def reply(request):
        text = str(request.body["messages"][1:])
        if request.results:
            return "Done."
        if "slow job" in text:  # it ends only once the other's write was approved and has run
            return Call("execute", command="timeout 20 sh -c 'until [ -e quick ]; do sleep 0.05; done'")
        if "quick job" in text:
            return create("quick")
        return [
            Call("task", description=f"{kind} job", subagent_type="general-purpose")
            for kind in ("slow", "quick")
        ]

    server.script(*[reply] * 6)
    live = open_session(mode=Mode.ASK, person=Person())
    live.say("go")
    assert {finished.status for finished in live.of(events.ToolFinished)} == {"ok"}
