import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benthic.base import processes
from benthic.base.errors import BenthicError
from benthic.workspace import local_shell
from benthic.workspace.local_shell import LocalShell, Wrapper
from support.waiting import eventually, is_running, pid_in


@pytest.fixture
def shell():
    shell = LocalShell({"PATH": os.environ["PATH"], "FROM_LAUNCH": "yes"})
    yield shell
    shell.close()


@pytest.fixture
def run(shell, project, tmp_path):
    def run(command, shell=shell, timeout=60, on_output=lambda text: None, **options):
        options = {"cwd": str(project), "log_dir": tmp_path / "logs", **options}
        return shell.run(
            command, timeout=timeout, cancelled=threading.Event(), on_output=on_output, **options
        )

    return run


def test_commands_get_the_launch_environment_and_nothing_from_dotenv(run, project, monkeypatch):
    (project / ".env").write_text("DATABASE_URL=production\n")
    monkeypatch.setenv("DATABASE_URL", "production")  # as a library that loads .env would
    assert run('echo "$FROM_LAUNCH ${DATABASE_URL-unset}"').output.text == "yes unset\n"


def test_parallel_commands_keep_their_own_output(run, shell):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: run(f"echo {n}; exit {n}"), range(64)))
    assert [(each.output.text, each.exit_code) for each in results] == [(f"{n}\n", n) for n in range(64)]
    assert shell.jobs() == []


def test_commands_leave_no_descriptor_thread_or_log_behind(run, tmp_path):
    run("true")
    descriptors, threads = len(os.listdir("/dev/fd")), threading.active_count()
    for _ in range(20):
        run("echo a")
        with pytest.raises(FileNotFoundError):
            run("true", cwd=str(tmp_path / "missing"))
    eventually(lambda: len(os.listdir("/dev/fd")) <= descriptors and threading.active_count() <= threads)
    assert list((tmp_path / "logs").iterdir()) == []


def test_children_in_groups_of_their_own_are_ended_too(run, shell, project):
    job_id = run("set -m; sleep 600 & echo $! > pid").job_id
    pid = pid_in(project / "pid")
    assert os.getpgid(pid) == pid
    shell.stop_job(job_id)
    assert not is_running(pid)


def test_a_jobs_id_is_held_while_it_runs_and_never_signalled_afterwards(run, shell, project, monkeypatch):
    result = run("echo $$; (until [ -e go ]; do sleep 0.02; done) &")
    leader = int(result.output.text)
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(leader)], capture_output=True, text=True)
    assert listed.stdout.strip().startswith("Z")
    (project / "go").touch()
    job, _ = shell.read_job(result.job_id, 30, threading.Event())
    assert (job.status, job.exit_code) == ("exited", None)

    ended = []
    monkeypatch.setattr(processes, "end_sessions", ended.append)
    shell.stop_job(result.job_id)
    shell.close()
    assert ended == []


def test_close_ends_jobs_and_running_commands(run, shell, project):
    run("echo $$ > job; trap '' TERM; sleep 600", background=True, timeout=0)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, "echo $$ > command; sleep 600")
        pids = [pid_in(project / "job"), pid_in(project / "command")]
        shell.close()
    assert running.result().status == "interrupted"
    assert not any(map(is_running, pids))
    with pytest.raises(BenthicError, match="shutting down"):
        run("true")


def test_running_jobs_are_limited(run, shell, monkeypatch):
    monkeypatch.setattr(local_shell, "MAX_RUNNING_JOBS", 1)
    run("sleep 600", background=True, timeout=0)
    with pytest.raises(BenthicError, match="Stop one first"):
        run("sleep 600", background=True, timeout=0)
    shell.stop_job(1)
    assert run("sleep 600", background=True, timeout=0).job_id == 2


def test_another_program_can_wrap_bash(run):
    result = run("echo $WRAPPED$FROM_LAUNCH; cd /", wrapper=Wrapper(["/usr/bin/env", "WRAPPED=yes"], {}))
    assert (result.output.text, result.cwd) == ("yes\n", "/")


AGENT = """
import os, pathlib, sys, threading
from benthic.workspace.local_shell import LocalShell
shell = LocalShell(os.environ)
def run(command, **options):
    shell.run(command, cwd=os.getcwd(), log_dir=pathlib.Path("logs"), cancelled=threading.Event(),
              on_output=print, **options)
run("trap '' TERM; sleep 600 & echo $! > job; wait", background=True, timeout=0)
run("echo partial; sleep 600 & echo $! > command; wait", timeout=600)
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_commands_end_with_the_agent_however_it_ends(project, ending):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", prelude + AGENT], cwd=project, **options) as agent:
        try:
            pids = [pid_in(project / "job"), pid_in(project / "command")]
        finally:
            os.killpg(agent.pid, ending)
        output, errors = agent.communicate()
    eventually(lambda: not any(map(is_running, pids)))
    if ending == signal.SIGINT:
        assert "partial" in output and "KeyboardInterrupt" in errors
        assert "partial\n" in [log.read_text() for log in (project / "logs").iterdir()]


def test_a_killed_watchdog_is_replaced(run, shell):
    run("true")
    first = shell._watchdog._process
    first.kill()
    first.wait()
    assert run("echo a").output.text == "a\n"
    assert shell._watchdog._process.poll() is None
