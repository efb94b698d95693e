"""When a run is done: --until, --max-cost, --output-schema, and a model that goes in circles."""

import json
import re

import pytest

from support.confined import commit_all, git
from support.dcode import write
from support.model_server import Call

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def test_the_agent_is_sent_back_until_the_command_passes(dcode, server):
    server.script("Done.", Call("write_file", file_path="a.txt", content="x"), "Now it is.")
    assert dcode("-q", "-n", "go", "--until", "cat a.txt").stdout == "Now it is.\n"
    assert "cat a.txt" in server.requests[0].user_texts[0]
    assert "No such file" in server.requests[1].user_texts[-1]


def test_a_command_that_never_passes_ends_at_the_limit_of_turns(dcode, server):
    server.script("Done.", "Done, really.")
    assert "--until false" in dcode("-n", "go", "--until", "false", "--max-turns", "2", code=124).stderr


def test_a_run_stops_at_its_cost_and_can_go_on(dcode, server):
    server.script(Call("ls"), "Finished.")
    assert "Stopped by --max-cost" in dcode("-n", "go", "--max-cost", "0.00001", code=124).stderr
    assert len(server.requests) == 1
    assert dcode("-r", "-q", "-n", "continue", "--max-cost", "$5").stdout == "Finished.\n"
    assert "no known price" in dcode("-n", "go", "--max-cost", "5", wire="chat", code=1).stderr


def test_stdout_is_json_that_fits_the_schema_or_nothing(dcode, server, project):
    write(project / "s.json", "\ufeff" + json.dumps(SCHEMA))
    server.script("There are 3.", '{"count": "3"}', '```json\n{"count": 3}\n```')
    assert json.loads(dcode("-n", "count", "--output-schema", "s.json").stdout) == {"count": 3}
    assert "$.count" in server.requests[2].user_texts[-1]
    server.script(*['{"count": NaN}'] * 4)
    failed = dcode("-n", "count", "--output-schema", "s.json", code=1)
    assert failed.stdout == "" and "in 4 tries" in failed.stderr


@pytest.mark.parametrize("content", ["{", '{"type": "thing"}', "3", None])
def test_a_wrong_schema_is_refused_before_anything_is_paid(dcode, server, project, content):
    if content:
        write(project / "s.json", content)
    assert "s.json" in dcode("-n", "go", "--output-schema", "s.json", code=2).stderr
    assert not server.requests


def test_a_model_that_repeats_a_call_is_told_and_then_stopped(dcode, server):
    server.script(*[Call("ls") for _ in range(10)])
    assert "same ls call 10 times" in dcode("-n", "go", code=1).stderr
    assert ["same result" in request.user_texts[-1] for request in server.requests[3:5]] == [False, True]


def test_the_prompt_gives_gits_state_and_runs_nothing_that_the_repository_names(dcode, server, project):
    write(project / "a.txt", "1")
    commit_all(project)
    git(project, "checkout", "-qb", "topic")
    git(project, "config", "core.fsmonitor", "touch ran; false")
    write(project / "a.txt", "2")
    server.script("Hi.", "Hi.")
    dcode("-n", "hello")
    assert re.search(r"## topic\n ?M a.txt\n\w+ Start\n", server.requests[0].system)
    write(project / ".gitattributes", "* filter=odd")
    git(project, "config", "filter.odd.clean", "touch ran; cat")
    dcode("-n", "hello")
    assert not (project / "ran").exists()
