"""Old steps leave the context, and nothing that the agent needs goes with them."""

import json
import random
import re
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from benthic.agent import events
from benthic.agent.context import clearing, manager, tokens
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from benthic.session.command import Prompt
from benthic.session.launch import LATEST
from support.dcode import write
from support.live_session import Person
from support.long_work import address_in, clear_eagerly, history_of, is_summary, reads, working
from support.model_server import WIRES, Call, Failure, Reply

TODOS = [{"content": "Port the parser", "status": "in_progress"}]


def thinking(calls, words=""):
    return [Reply(words, calls=[call], reasoning="Next part.") for call in calls]


def rewrites(requests):
    """The requests that don't start with the whole of the one before."""
    return [
        after for before, after in pairwise(requests) if not history_of(after).startswith(history_of(before))
    ]


@pytest.fixture
def eager_clearing(monkeypatch):
    clear_eagerly(monkeypatch)


def test_a_long_turn_is_cleared_in_batches_and_keeps_its_newest_steps_whole(open_session, server, project):
    server.script(*reads(project, 60, 8000), "Done.")
    live = open_session()
    live.say("read everything")

    changed = rewrites(server.requests)
    assert 1 <= len(changed) <= 4 and server.requests.index(changed[0]) > 20
    assert all(sum(map(tokens.count_text, request.results)) >= 20_000 for request in changed)
    assert (
        "marker-0\n" not in server.requests[-1].text and "read_file part0.txt (501 lines)" in changed[0].text
    )
    history = live.wait(live.session.history())
    assert (
        sum("some words" in event.text for event in history if isinstance(event, events.ToolFinished)) == 60
    )
    saved = live.wait(live.session.context_savings())
    assert saved.spared > 12 * saved.rewritten > 0


@pytest.mark.parametrize("setting", ["config", "variable"])
def test_one_setting_turns_it_off(
    open_session, server, project, configure, monkeypatch, eager_clearing, setting
):
    if setting == "config":
        configure("[context]\nclear = false")
    else:
        monkeypatch.setenv("BENTHIC_CONTEXT_CLEAR", "False")
    server.script(*reads(project, 12, 3000), "Done.")
    open_session().say("read everything")
    assert not rewrites(server.requests)


@pytest.mark.parametrize(
    ("wire", "model"),
    [
        *((wire, None) for wire in WIRES),
        ("responses", "gpt-6.1-terra"),
        ("deepseek", "deepseek:deepseek-v4-pro"),
    ],
)
def test_what_must_stay_outlasts_clearing_and_folding_and_no_provider_objects(
    open_session, server, project, monkeypatch, eager_clearing, wire, model
):
    monkeypatch.setattr(clearing, "FOLD_AT", 400)
    write(project / "skill/SKILL.md", "Always port tests first.\n")
    write(project / "lib/AGENTS.md", "Never use floats here.\n")
    write(project / "lib/a.txt", "a\n")
    parts = reads(project, 22, 3000)
    start = [Call("write_todos", todos=TODOS), parts[0], Call("read_file", file_path="skill/SKILL.md")]
    first = [Reply(calls=start, reasoning="Plan."), *thinking([Call("read_file", file_path="lib/a.txt")])]
    rejected = thinking([Call("write_file", file_path="no.md", content="x")])
    work = thinking(parts[1:], "On to the next one. " * 10)
    working(server, [*first, *rejected, "Started.", *work, "Done."], "The parser is half ported.")
    person = Person(events.Decision(approved=False, message="Leave the docs alone."))
    live = open_session(wire, Mode.ASK, person, model)
    live.say("Never touch vendor/.")
    live.say(Prompt("Now read everything.", context=["From port/SKILL.md: keep the names."]))

    assert not server.rejections and live.of(events.Compacted)
    steps = [request for request in server.requests if not is_summary(request)]
    for kept in (
        "Never touch vendor/.",
        "Now read everything.",
        "keep the names",
        "Port the parser",
        "port tests first",
        "Never use floats",
        "Leave the docs alone",
    ):
        assert all(kept in request.text for request in steps[4:]), kept
    assert "half ported" in steps[-1].text and "marker-0\n" not in steps[-1].text
    assert re.search(rb"signature|Signature|encrypted_content|reasoning_content", steps[-1].raw)
    for before, asked in pairwise(server.requests):
        if is_summary(asked):
            assert history_of(asked).startswith(history_of(before))
            assert asked.body["tools"] == before.body["tools"] and asked.system == before.system


def test_one_call_gives_back_a_cleared_step_and_runs_nothing(open_session, server, project, eager_clearing):
    body, output = "long line " * 900 + "\nthe end\n", "echo ran >> count; seq 7000 7400"
    old = [Call("execute", command=output), Call("write_file", file_path="notes.md", content=body)]

    def read_back(request):
        assert "7399" not in request.text and "the end" not in request.text
        names = [address_in(request, "execute"), f"[{address_in(request, 'write_file')}]"]
        return [Call("read_file", file_path=name) for name in [*names, "cleared:log", "cleared:00000000"]]

    server.script(*old, *reads(project, 10, 3000), read_back, "Done.")
    open_session().say("go")

    command, written, log, unknown = server.requests[-1].results[-4:]
    assert server.requests[1].results[0] in command and (project / "count").read_text() == "ran\n"
    assert body in written and "write_file notes.md (done)" in log and "has no call" in unknown


@pytest.mark.parametrize("placeholder", ["[cleared:0123abcd]", "[… 1,234 characters left out …]"])
def test_no_tool_writes_a_placeholder(open_session, server, project, placeholder):
    kept = write(project / "a.md", f"one\n{placeholder}\n")
    server.script(
        [
            Call("write_file", file_path="b.md", content=f"x\n{placeholder}\n"),
            Call("edit_file", file_path="a.md", old_string="one", new_string=placeholder),
            Call("execute", command=f"echo '{placeholder}' > b.md"),
            Call("edit_file", file_path="a.md", old_string=placeholder, new_string="two"),
        ],
        "Done.",
    )
    open_session().say("go")
    assert ["is not real text" in result for result in server.requests[-1].results] == [True] * 3 + [False]
    assert kept.read_text() == "one\ntwo\n" and not (project / "b.md").exists()


@pytest.mark.parametrize("wire", ["chat", "anthropic"])
def test_a_resumed_or_rewound_thread_sends_the_same_prefix(
    open_session, server, project, eager_clearing, wire
):
    parts = thinking(reads(project, 20, 3000))
    server.script(*parts[:10], "One.", *parts[10:], "Two.", "Three.", "Other.")
    live = open_session(wire)
    live.say("first")
    end_of_first = server.requests[-1]
    write(project / "AGENTS.md", "Use spaces.\n")
    live.say("second")
    assert "[cleared:" in end_of_first.text and rewrites(server.requests[10:])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clearing, "SMALLEST_BATCH", 10**6)  # no new batch falls due
        live = open_session(wire, resume=LATEST)
        live.say("third")
        assert not rewrites(server.requests[-2:]) and server.requests[-1].system == end_of_first.system
        assert server.requests[-1].text.count("Use spaces.") == 1
        live.wait(live.session.rewind_conversation(live.wait(live.session.turns())[1].id))
        live.say("instead")
    assert not rewrites([end_of_first, server.requests[-1]]) and not server.rejections


@pytest.mark.parametrize(("minutes", "is_cleared"), [(1, False), (10, True)])
def test_a_short_session_is_cleared_only_once_its_cache_has_expired(
    open_session, server, project, monkeypatch, minutes, is_cleared
):
    now = time.time()
    for module in ("turn", "context.manager"):
        monkeypatch.setattr(f"benthic.agent.{module}.time", SimpleNamespace(time=lambda: now))
    server.script(*reads(project, 7, 24_000), "One.", "Two.")
    live = open_session("anthropic")
    live.say("first")
    now += 60 * minutes
    live.say("second")
    assert rewrites(server.requests) == server.requests[-1:] * is_cleared


def test_clearing_spares_a_small_window_its_compaction(open_session, server, project, configure):
    configure("[models.providers.openai.profile]\nmax_input_tokens = 64000")
    server.context_window = 64_000
    server.script(*reads(project, 16, 20_000), "Done.")
    live = open_session("responses")
    live.say("read everything")
    assert rewrites(server.requests) and not live.of(events.Compacted) and not server.rejections


@pytest.mark.parametrize("summary", [Failure(400, "No."), Call("ls", path="."), "Far too long. " * 3000])
def test_a_fold_that_fails_or_grows_keeps_the_log(
    open_session, server, project, monkeypatch, eager_clearing, summary
):
    monkeypatch.setattr(clearing, "FOLD_AT", 100)
    working(server, [*reads(project, 14, 3000), "Done."], summary)
    live = open_session()
    live.say("go")
    assert any(map(is_summary, server.requests)) and not live.of(events.Compacted)
    assert "read_file part0.txt" in server.requests[-1].text


def test_clearing_goes_on_after_a_compaction(open_session, server, project, eager_clearing):
    parts = reads(project, 22, 3000)
    working(server, [*parts[:10], "One.", *parts[10:], "Two."], "Ten parts were read.")
    live = open_session("anthropic")
    live.say("first")
    live.wait(live.session.compact())
    live.say("second")
    text = server.requests[-1].text
    assert "Ten parts were read." in text and "read_file part10.txt" in text and "marker-10\n" not in text
    assert "read_file part0.txt" not in text and not server.rejections


def test_an_unchanged_file_is_sent_once_and_again_when_that_read_has_gone(
    open_session, server, project, eager_clearing
):
    again = Call("read_file", file_path="a.txt")
    write(project / "a.txt", "first version\n" * 100)
    change = Call("edit_file", file_path="a.txt", old_string="first", new_string="second", replace_all=True)
    parts = reads(project, 14, 3000)
    server.script(again, again, change, again, *(step for part in parts for step in (part, again)), "Done.")
    open_session().say("go")

    assert [result[:10] for result in server.requests[2].results] == ["1|first ve", "[Unchanged"]
    assert rewrites(server.requests)
    assert all(request.text.count("100|second version") == 1 for request in server.requests[4:])


def test_a_compaction_that_would_not_shrink_the_context_is_dropped(open_session, server, project):
    working(server, ["Hello.", *reads(project, 1, 2000), "Read.", "Bye."], "Far too long. " * 400)
    live = open_session()
    for text, summaries in (("hi", 0), ("read", 1)):
        live.say(text)
        paid = live.session.tally.usage.input_tokens
        with pytest.raises(BenthicError, match="would not make the conversation smaller"):
            live.wait(live.session.compact())
        assert sum(map(is_summary, server.requests)) == summaries
        assert (live.session.tally.usage.input_tokens > paid) == bool(summaries)
    live.say("more")
    assert not rewrites([request for request in server.requests if not is_summary(request)])


@pytest.mark.parametrize("wire", WIRES)
def test_compact_asks_for_its_summary_on_the_cached_request(open_session, server, project, wire):
    working(server, [*thinking(reads(project, 3, 6000)), "Read."], "Three parts were read.")
    live = open_session(wire)
    live.say("go")
    live.wait(live.session.compact())
    before, asked = server.requests[-2:]
    blank = dict.fromkeys(("input", "messages", "contents", "stream"))
    assert is_summary(asked) and not rewrites([before, asked]) and not server.rejections
    assert json.dumps(asked.body | blank, sort_keys=True) == json.dumps(before.body | blank, sort_keys=True)


@pytest.mark.parametrize("seed", range(30))
def test_any_thread_keeps_its_users_words_in_order_and_logs_every_cleared_call(seed):
    chance, thread = random.Random(seed), [HumanMessage("start", id="start")]
    for step in range(60):
        calls = [
            {"name": "look", "args": {"at": f"{step}.{n}"}, "id": f"c{n}"} for n in range(chance.randrange(4))
        ]
        thread.append(AIMessage(f"words {step};", id=f"a{step}", tool_calls=calls))
        for call in calls[: chance.choice([1, 3, 3, 3])]:
            text = "x" * chance.randrange(12_000)
            thread.append(ToolMessage(text, tool_call_id=call["id"], id=f"{step}{call['id']}"))
        if not calls or chance.random() < 0.1:
            thread.append(HumanMessage(f"request {step}", id=f"u{step}"))
    count = clearing.count_old(thread)
    view = manager.View(thread, thread, thread, None, 0, tokens.count(thread))
    front = clearing.batch(thread[:count], thread[count:])
    shown = manager._with_clearing(view, thread[count].id, front, is_cached=True).shown

    assert shown[count - len(thread) :] == thread[count:] and tokens.count(thread[count:]) >= 20_000
    assert list(filter(manager.is_from_user, shown)) == list(filter(manager.is_from_user, thread))
    text = "".join(message.text for message in shown)
    assert re.findall(r"words (\d+);", text) == list(map(str, range(60)))
    old_calls = [call for message in thread[:count] if message.type == "ai" for call in message.tool_calls]
    assert len(set(re.findall(r"\[cleared:\w+\]", text))) == len(old_calls)


def test_the_log_tells_a_command_that_went_on_as_a_job(open_session, server):
    calls = [Call("execute", command="sleep 60", background=True), Call("execute", command="true")]
    server.script(calls, Call("read_file", file_path="cleared:log"), "Done.")
    open_session().say("go")
    log = server.requests[-1].results[-1]
    assert "sleep 60 (went on as a background job)" in log and "true (went on" not in log
