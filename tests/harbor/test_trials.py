"""Real trials, through the `harbor` command. They need the harbor extra: see .ci/harbor."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.dcode import write
from support.model_server import Call, Failure, Reply

HERE = Path(__file__).parent
HARBOR = Path(sys.executable).with_name("harbor")
pytestmark = pytest.mark.skipif(
    not (HARBOR.exists() and shutil.which("bwrap")), reason="needs the harbor extra and bubblewrap"
)
WRITE = Call("write_file", file_path="tide.txt", content="4.2\n" + os.urandom(40_000).hex())
SERVE = Call("execute", command="python3 -m http.server 8080", background=True)
WAIT = Call("execute", command="until (: >/dev/tcp/127.0.0.1/8080) 2>/dev/null; do sleep 0.1; done")


def harbor_run(folder, *args):
    command = [HARBOR, "run", "--path", HERE / "task", "--jobs-dir", folder / "jobs", "--yes", *args]
    command += ["--agent", "benthic.harbor:Benthic", "--model", "openai/gpt-5.2"]
    command += ["--env", "support.harbor_environment:Bubblewrap"]
    offline = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env = {**os.environ, **offline, "PYTHONPATH": str(HERE.parent)}
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture
def trial(server, tmp_path):
    def run(*args):
        from harbor.models.trajectories import Trajectory
        from harbor.models.trial.result import TrialResult

        keys = [f"--agent-env={name}={value}" for name, value in server.env("responses").items()]
        output = harbor_run(tmp_path, *args, *keys)
        files = list(tmp_path.glob("jobs/*/*/agent/trajectory.json"))
        assert len(files) == 1, output
        result = TrialResult.model_validate_json((files[0].parents[1] / "result.json").read_text())
        return result, Trajectory.model_validate_json(files[0].read_text())

    return run


def test_a_solved_task_has_its_reward_trajectory_and_token_use(trial, server, home, tmp_path):
    write(home / ".deepagents/agent/AGENTS.md", "The answer is 4.2.")
    skill = write(tmp_path / "tides/SKILL.md", "---\nname: tides\ndescription: Reads tide tables\n---\nLook.")
    server.script(
        Reply("Looking.", reasoning="Start small.", calls=[Call("execute", command="pwd; env")]),
        Call("task", description="Write it", subagent_type="general-purpose"),
        WRITE,
        "Written.",
        Reply(calls=[SERVE, WAIT], cached_tokens=1000),
        "Serving.",
    )
    result, trajectory = trial("--skill", skill.parent)
    assert result.exception_info is None
    assert result.verifier_result.rewards == {"reward": 1}  # so the server outlived the agent

    first = server.requests[0]
    assert "Reads tide tables" in first.text and "The answer" not in first.text
    assert "execute" in first.tools and not {"fetch_url", "http_request", "ask_user"} & set(first.tools)
    asked, looked, delegated, served, answered = trajectory.steps
    assert asked.message.startswith("Put the height") and answered.message == "Serving."
    assert (looked.message, looked.reasoning_content) == ("Looking.", "Start small.")
    seen = looked.observation.results[0].content
    assert seen.startswith("/app\n") and "PATH=" in seen and server.key not in seen
    assert [call.arguments for call in served.tool_calls] == [SERVE.args, WAIT.args]
    (subagent,) = trajectory.subagent_trajectories
    assert delegated.observation.results[0].subagent_trajectory_ref[0].trajectory_id == subagent.trajectory_id
    assert subagent.steps[0].tool_calls[0].function_name == "write_file"

    used, totals = result.agent_result, trajectory.final_metrics
    metrics = [step.metrics for step in (*trajectory.steps, *subagent.steps) if step.metrics]
    assert used.n_input_tokens == totals.total_prompt_tokens == sum(r.input_tokens for r in server.requests)
    assert used.n_output_tokens == sum(each.completion_tokens for each in metrics) > 20_000
    assert used.n_cache_tokens == 1000
    assert used.cost_usd == pytest.approx(sum(each.cost_usd for each in metrics))


def test_a_timeout_keeps_the_work_and_the_record(trial, server):
    server.script([WRITE, SERVE, WAIT], Call("execute", command="sleep 600"))
    result, trajectory = trial("--agent-timeout-multiplier", "0.25")
    assert result.exception_info.exception_type == "AgentTimeoutError"
    assert result.verifier_result.rewards == {"reward": 1}
    assert trajectory.steps[-1].tool_calls[0].arguments == {"command": "sleep 600"}
    assert result.agent_result.n_input_tokens == sum(request.input_tokens for request in server.requests)


def test_a_providers_error_is_recorded_and_a_config_file_is_used(trial, server, tmp_path):
    config = write(tmp_path / "eval.toml", "[retries]\nmax_retries = 0\n")
    server.script(Failure(500, "The sea is too rough"))
    options = (f"config_file={config}", "max_turns=5", "effort=high")
    result, trajectory = trial(*(word for option in options for word in ("--agent-kwarg", option)))
    assert server.requests[0].body["reasoning"]["effort"] == "high"
    assert "The sea is too rough" in result.exception_info.exception_message
    assert result.verifier_result.rewards == {"reward": 0}
    assert (len(trajectory.steps), len(server.requests)) == (1, 1)


def test_a_missing_key_stops_the_job_before_any_trial(tmp_path):
    output = harbor_run(tmp_path)
    assert "needs OPENAI_API_KEY" in output and "Traceback" not in output
    assert not list(tmp_path.glob("jobs/*/*/agent"))
