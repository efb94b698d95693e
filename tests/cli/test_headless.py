import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.dcode import finish, is_running, wait_until, write
from support.model_server import Call, Reply


@pytest.mark.parametrize("args", [["--help"], ["help"], ["--version"], ["threads", "list"]])
def test_quick_commands_do_not_load_the_engine(dcode, args):
    done = dcode(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout and "benthic.cli" in done.stderr
    assert not re.search("langchain|langgraph|pydantic", done.stderr)


@pytest.mark.parametrize(
    "args",
    [["--nope"], ["-n"], ["-n", " "], ["-n", "x", "--max-turns", "0"], ["-n", "x", "--timeout", "nan"]],
)
def test_usage_errors_exit_with_2(dcode, args):
    assert dcode(*args, code=2).stderr.startswith("error: ")


def test_no_key_names_the_variables(dcode):
    stderr = dcode("-n", "hi", wire=None, code=1).stderr
    assert all(name in stderr for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"))
    assert dcode.events("-n", "hi", wire=None, code=1)[-1]["status"] == "error"


def test_quiet_prints_only_the_answer_and_keeps_it_text(dcode, server):
    server.script(Reply("Let me look.", calls=[Call("ls", path=".")]), "It is \x1b]0;title\x07 empty.")
    assert dcode("-q", "-n", "what is here?").stdout == "It is \\x1b]0;title\\x07 empty.\n"


def test_text_streams_unless_told_not_to(dcode, server):
    server.script(Reply("The first words come early.", stall_after=7), "All at once.")
    streaming = dcode.start("-n", "go")
    streaming.stdout.readline()
    assert streaming.stdout.read(3) == "The"
    assert dcode("-n", "go", "--no-stream").stdout.count("All at once.") == 1


def test_piped_text_goes_before_the_prompt_or_stands_alone(dcode, server):
    server.script("One.", "Two.")
    dcode("-n", "review this", piped="\ufeff  a diff\r\nof two lines\r\n")
    dcode("-q", piped="just this\n")
    assert [r.user_texts for r in server.requests] == [
        ["  a diff\nof two lines\n\nreview this"],
        ["just this"],
    ]


def test_binary_input_is_refused(dcode):
    assert "not UTF-8 text" in dcode("-n", "go", piped="\0\1", code=1).stderr


def test_an_idle_pipe_does_not_hang_a_run_with_a_prompt(dcode, server):
    server.script("Went on.")
    reading, writing = os.pipe()
    done = finish(dcode.start("-q", "-n", "go", stdin=reading))
    os.close(reading), os.close(writing)
    assert done.stdout == "Went on.\n" and "--stdin" in done.stderr


def test_timeout_also_ends_a_wait_for_stdin(dcode):
    process = dcode.start("-n", "go", "--stdin", "--timeout", "1", stdin=subprocess.PIPE)
    assert process.wait(60) == 124


def test_json_events_are_documented_and_end_in_a_result(dcode, server):
    call = Call("execute", command="echo live; sleep 0.3")
    server.script(Reply("On it.", calls=[call], reasoning="Hm."), Reply("Done.", cached_tokens=7))
    events = dcode.events("-n", "go", "-S", "all", wire="anthropic")

    assert list(dict.fromkeys(event["type"] for event in events)) == [
        *("turn_started", "model_started", "reasoning_delta", "text_delta", "reply"),
        *("tool_started", "tool_output", "tool_finished", "result"),
    ]
    result, replies = events[-1], [event for event in events if event["type"] == "reply"]
    assert (result["status"], result["answer"], result["turns"]) == ("done", "Done.", 2)
    assert result["usage"]["input_tokens"] == sum(reply["usage"]["input_tokens"] for reply in replies) > 0
    usage = result["usage"]
    assert usage["cache_read_tokens"] == 7
    per_million = (usage["input_tokens"] - 7) * 2 + 7 * 0.1 + usage["output_tokens"] * 10
    assert result["cost_usd"] == pytest.approx(per_million / 1e6)
    assert "".join(event["text"] for event in events if event["type"] == "text_delta") == "On it.Done."
    manual = (Path(__file__).parents[2] / "docs" / "use" / "headless.md").read_text()
    assert [name for e in events for name in (e["type"], *e) if f"`{name}`" not in manual] == []


def test_max_turns_stops_an_approved_loop(dcode, server):
    server.respond = lambda _: Call("ls", path=".")
    assert "--max-turns" in dcode("-n", "go", "--auto-approve", "--max-turns", "3", code=124).stderr
    assert len(server.requests) == 3


def test_timeout_stops_a_silent_model(dcode, server):
    server.respond = lambda _: Reply("Never finished.", stall_after=1)
    assert dcode.events("-n", "go", "--timeout", "4", code=124)[-1]["status"] == "timeout"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_command_and_keeps_its_output(dcode, server, project, number, code):
    slow = Call("execute", command="echo so far; sleep 100 & echo $! > pid.tmp; mv pid.tmp pid; wait")
    server.script([slow, Call("write_file", file_path="later", content="")], "Resumed.")
    process = dcode.start("-n", "go", "-S", "all")
    wait_until((project / "pid").exists)
    process.send_signal(number)
    finish(process, code)

    assert not is_running(int((project / "pid").read_text())) and not (project / "later").exists()
    dcode("-r", "-n", "go on")
    assert "so far" in server.requests[-1].results[0] and not server.rejections


def test_background_jobs_end_with_the_agent(dcode, server, project):
    server.script(Call("execute", command="echo $$ > pid; exec sleep 100", background=True), "Started.")
    dcode("-n", "go", "-S", "all")
    assert not is_running(int((project / "pid").read_text()))


def test_refusals_tell_the_model_why_and_the_user_which_flag(dcode, server, project, tmp_path):
    write(project / ".env", "TOKEN=hunter2\n")
    (project / "innocent").symlink_to(".env")
    (project / "door").symlink_to(tmp_path)
    server.script(
        [
            Call("read_file", file_path="innocent"),
            Call("write_file", file_path="door/outside", content="x"),
            Call("write_file", file_path=".mcp.json", content="{}"),
            Call("fetch_url", url=server.url),
            Call("execute", command="cat .env"),
            Call("execute", command="ls; make install"),
            Call("execute", command='grep "a|b" /dev/null 2>/dev/null'),
        ],
        "Done.",
    )
    done = dcode("-q", "-n", "go", "-S", "recommended")

    *refused, allowed = server.requests[-1].results
    assert all(text.startswith("Refused.") for text in refused) and not allowed.startswith("Refused")
    assert "hunter2" not in server.requests[-1].text
    assert not (tmp_path / "outside").exists() and not (project / ".mcp.json").exists()
    flags = re.findall(r"pass (.*)\)", done.stderr)
    assert (
        flags[:5] == [*["--auto-approve"] * 4, "-S all"] and flags[5].startswith("-S ") and "make" in flags[5]
    )


def test_auto_approve_allows_what_headless_refuses(dcode, server, tmp_path):
    server.script(
        [Call("write_file", file_path="../a", content="x"), Call("execute", command="touch ../b")], "OK."
    )
    assert dcode("-q", "-n", "go", "--auto-approve").stderr == ""
    assert (tmp_path / "a").exists() and (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OPENAI_BASE_URL", "http://127.0.0.1:80a/v1"),
        ("SSL_CERT_FILE", "/nope"),
        ("ALL_PROXY", "http://h:80a"),
    ],
)
def test_a_mistyped_network_variable_is_named(dcode, variable, value):
    # Each is refused before the name is looked up.
    env = {"OPENAI_BASE_URL": "https://models.invalid/v1", variable: value}
    assert variable in dcode("-n", "go", env=env, code=1).stderr


def test_the_hint_to_go_on_keeps_the_mode_and_the_allow_list(dcode, server):
    server.respond = lambda request: Call("ls")
    done = dcode("-n", "go", "--mode", "plan", "-S", "git status,ls", "--max-turns", "1", code=124)
    assert "-n continue --mode plan -S 'git status,ls'" in done.stderr


def test_piped_input_that_does_not_fit_is_reported(dcode, server):
    server.script("A summary.", "Reviewed.")
    done = dcode("-q", "-n", "review", piped="".join(f"+ line {n} of a long diff\n" for n in range(90_000)))
    assert "The model is sent only part of it" in done.stderr


def test_the_hint_to_go_on_keeps_the_choice_of_mcp_servers(dcode, server, project):
    server.respond = lambda request: Call("ls")
    (project / "servers.json").write_text("{}")
    for flags in ("--no-mcp", "--mcp-config servers.json"):
        assert (
            f"-n continue {flags}" in dcode("-n", "go", *flags.split(), "--max-turns", "1", code=124).stderr
        )
