import datetime
import json
import re
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from benthic.agent import events, prompt
from benthic.session.command import Prompt
from benthic.session.commands.knowledge import typed_prompt
from benthic.session.launch import LATEST
from support.dcode import write
from support.long_work import history_of, is_summary, reads, working
from support.model_server import WIRES, Call, Failure, Reply

TODOS = [{"content": "Port the parser", "status": "in_progress"}]
HISTORY_KEYS = {"responses": "input", "chat": "messages", "anthropic": "messages", "gemini": "contents"}


def assert_each_extends_the_last(requests):
    for before, after in pairwise(requests):
        key = HISTORY_KEYS[before.wire]
        assert json.dumps(after.body | {key: None}) == json.dumps(before.body | {key: None})
        assert history_of(after).startswith(history_of(before))


@pytest.mark.parametrize("wire", WIRES)
def test_each_request_extends_the_last_across_a_memory_edit_midnight_and_a_resume(
    open_session, server, project, wire, monkeypatch
):
    memory = write(project / "AGENTS.md", "Use tabs.\n")
    Image.new("RGB", (9, 9)).save(project / "dot.png")
    look = Reply(
        "Looking.", calls=[Call("ls", path="."), Call("read_file", file_path="dot.png")], reasoning="Hm."
    )
    server.script(
        look, "One.", Call("write_file", file_path="new.md", content="x"), "Two.", "Three.", "Four."
    )
    live = open_session(wire)
    live.say("first")
    memory.write_text("Use spaces.\n")
    live.say("second")
    tomorrow = datetime.date.today() + datetime.timedelta(days=1)
    monkeypatch.setattr(prompt, "datetime", SimpleNamespace(date=SimpleNamespace(today=lambda: tomorrow)))
    live = open_session(wire, resume=LATEST)
    live.say("third")
    live.say("fourth")

    assert_each_extends_the_last(server.requests)
    last = server.requests[-1]
    assert (
        "Use tabs." in last.system
        and last.text.count("+Use spaces.") == 1
        and last.text.count(str(tomorrow)) == 1
    )
    hint = {"responses": b'"prompt_cache_key"', "anthropic": b'"cache_control"'}.get(wire, b"")
    assert hint in last.raw


@pytest.mark.parametrize(
    "summary", ["The parser is half ported.", " ", Failure(400, "No."), Failure(400, "prompt is too long")]
)
def test_compaction_keeps_the_task_whatever_becomes_of_the_summary(
    open_session, server, project, configure, summary
):
    configure("[models.providers.openai.profile]\nmax_input_tokens = 16000")
    server.context_window = 16_000
    write(project / "skill" / "SKILL.md", "Always port tests first.\n")
    start = [
        Call("write_todos", todos=TODOS),
        Call("read_file", file_path="skill/SKILL.md"),
        Call("write_file", file_path="notes.md", content="x"),
    ]
    working(server, [start, "Started.", *reads(project, 20, 6000), "Done."], summary)
    live = open_session()
    live.say("Never touch vendor/.")
    live.say("Now read everything.")

    assert len(live.of(events.Compacted)) >= 2 and not server.rejections
    text = server.requests[-1].text
    for kept in (
        "Never touch vendor/.",
        "Now read everything.",
        "Port the parser",
        "port tests first",
        "notes.md",
        "marker-19",
    ):
        assert kept in text
    assert ("half ported" in text) == (summary == "The parser is half ported.")
    archive = Path(re.search(r"is in (\S+),", text)[1]).read_text()
    assert "marker-0\n" in archive and "marker-9\n" in archive
    assert (
        len([event for event in live.wait(live.session.history()) if isinstance(event, events.ToolFinished)])
        == 23
    )


@pytest.mark.parametrize("wire", WIRES)
def test_an_overflow_teaches_the_window_and_no_call_loses_its_result(open_session, server, project, wire):
    server.context_window = 8000
    working(
        server,
        [Reply(calls=reads(project, 15, 12_000), reasoning="All at once."), Call("ls", path="."), "Done."],
        "Read them.",
    )
    live = open_session(wire)
    live.say("read all")

    after = next(request for request in server.requests[1:] if not is_summary(request))
    assert [f"marker-{n}\n" in result for n, result in enumerate(after.results)] == [True] * 15
    assert all(
        re.search("context|too long|token count", rejection.message) for rejection in server.rejections
    )
    assert len(server.rejections) <= 6


def test_a_window_too_small_for_the_prompt_is_a_clear_error(open_session, server):
    server.context_window = 1000
    server.respond = lambda _: "Summary."
    assert "Even a compacted conversation" in open_session().say("hi", "error").error


def test_a_skill_file_in_lower_case_outlasts_a_compaction_too(open_session, server, project):
    write(project / "port/skill.md", "Always port tests first.\n")
    steps = [Call("read_file", file_path="port/skill.md"), *reads(project, 4, 8000), "Read.", "Second."]
    working(server, steps, "Four parts were read.")
    live = open_session()
    live.say("go")
    live.wait(live.session.compact())
    live.say("second")
    assert "port tests first" in server.requests[-1].text and "marker-0" not in server.requests[-1].text


def test_a_command_files_words_outlast_a_compaction(open_session, server, project):
    write(project / ".claude/commands/port.md", "Port the tests first.\n")
    working(server, [*reads(project, 4, 8000), "Read.", "Second."], "Four parts were read.")
    live = open_session()
    live.say(typed_prompt(live.session.settings, "/port", "", print))
    live.wait(live.session.compact())
    live.say("second")
    assert "Port the tests first" in server.requests[-1].text and "marker-0" not in server.requests[-1].text


def test_compact_on_request_lasts_through_a_resume_and_a_rewind_undoes_it(open_session, server, project):
    working(
        server, [*reads(project, 4, 8000), "Read.", "Second.", "Third.", "Other."], "Four parts were read."
    )
    live = open_session()
    live.say(Prompt("/skill:port go", context=["From port/SKILL.md: keep the names."]))
    live.say("second")
    before = live.wait(live.session.context_breakdown())
    live.wait(live.session.compact())
    after = live.wait(live.session.context_breakdown())
    assert after["Summary"] and after.get("Tool results", 0) < before["Tool results"] / 2

    live = open_session(resume=LATEST)
    live.say("third")
    text = server.requests[-1].text
    assert "Four parts were read." in text and "keep the names" in text and "marker-0" not in text

    live.wait(live.session.rewind_conversation(live.wait(live.session.turns())[1].id))
    live.say("instead")
    assert "marker-0" in server.requests[-1].text and server.requests[-1].user_texts[1:] == ["instead"]


def test_a_server_that_drops_input_is_reported_once(open_session, server, project, monkeypatch):
    monkeypatch.setattr("support.model_server.Request.input_tokens", 2050)
    server.script(*reads(project, 2, 30_000), "Done.")
    live = open_session()
    live.say("read")
    assert live.notices.count("read 2,050 tokens") == 1


def test_a_compaction_keeps_the_files_that_a_subagent_changed(open_session, server, project):
    change = Call("write_file", file_path="by-subagent.txt", content="x")
    report = "Reported. " * 500
    server.script(Call("task", description="job"), change, report, "Done.", "A summary.", "Next.")
    live = open_session()
    live.say("go")
    live.wait(live.session.compact())
    live.say("more")
    assert f"Files that you changed\n{project / 'by-subagent.txt'}" in "".join(server.requests[-1].user_texts)
