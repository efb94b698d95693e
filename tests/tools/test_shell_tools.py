import os
import shlex
import shutil
import stat
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest
from pydantic import ValidationError

from benthic.base.errors import BenthicError
from benthic.policy.actions import RunCommand
from benthic.tools.base import CallContext
from benthic.tools.shell_tools import shell_tools
from benthic.workspace import local_command
from benthic.workspace.local_shell import LocalShell
from support.waiting import eventually, is_running, pid_in

PYTHON = shlex.quote(sys.executable)


class Conversation:
    def __init__(self, shell, cwd, log_dir):
        self.tools = {tool.name: tool for tool in shell_tools(shell, str(cwd))}
        self.notes = {}
        self.live = []
        self.context = CallContext(log_dir, report_output=self.live.append, recall=self.notes.get)

    def call(self, name, **arguments):
        tool = self.tools[name]
        result = tool.run(tool.arguments(**arguments), self.context)
        self.notes.update(result.notes)
        return result

    def run(self, command, **arguments):
        return self.call("execute", command=command, **arguments)

    def action(self, command):
        tool = self.tools["execute"]
        return tool.action(tool.arguments(command=command), self.context)


@pytest.fixture
def shell():
    shell = LocalShell({**os.environ, "EDITOR": "sleep 600;", "PAGER": "less"})
    yield shell
    shell.close()


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def chat(shell, project, logs):
    return Conversation(shell, project, logs)


@pytest.mark.parametrize(
    ("command", "output", "code"),
    [
        ("echo out; echo err >&2; echo out", "out\nerr\nout", 0),
        ("echo first; echo second > /dev/stderr", "first\nsecond", 0),
        ("[[ a == a ]] && echo bash", "bash", 0),
        ("cat <<'END'\n  $HOME `x` \\ \"é\"\nEND", '  $HOME `x` \\ "é"', 0),
        ("echo a # comment", "a", 0),
        ("echo a; exit 3; echo b", "a", 3),
        ("exec echo replaced", "replaced", 0),
        ("set -eu; echo a; false; echo b", "a", 1),
        ("trap 'echo bye >&2' EXIT; false", "bye", 1),
        ("echo $# $0", "0 bash", 0),
        ("yes | head -1", "y", 0),
        ("wait", "(no output)", 0),
        ("kill -9 $$", "(no output)", 137),
        ("", "(no output)", 0),
        (r"printf 'ok \377\n'", "ok \ufffd", 0),
        (r"printf 'a\0b'", r"a\x00b", 0),
        (r"printf '\033[31mred\033[0m\r\n10%%\r50%%\r100%%\n'", "red\n100%", 0),
    ],
)
def test_gives_output_and_exit_code(chat, logs, command, output, code):
    result = chat.run(command)
    assert result.text == f"{output}\n[Exit code {code}.]"
    assert (result.failed, result.display["exit_code"], result.display["log"]) == (code != 0, code, None)
    assert list(logs.iterdir()) == []


def test_errors_give_the_commands_own_line_numbers(chat):
    result = chat.run("true\nno-such-program\nif then")
    assert "no-such-program: command not found" in result.text
    assert "line 3: syntax error" in result.text
    assert result.failed


def test_tracing_shows_only_the_command(chat):
    assert chat.run("set -x; echo a").text == "++ echo a\na\n[Exit code 0.]"


def test_runs_a_command_longer_than_an_argument_may_be(chat, project):
    content = "0123456789 é\n" * 200_000
    assert not chat.run(f"cat > big <<'END'\n{content}END").failed
    assert (project / "big").read_text() == content


def test_a_nul_byte_is_refused_before_anything_runs(chat, project):
    with pytest.raises(BenthicError, match="NUL"):
        chat.run("touch made\0; echo")
    assert not (project / "made").exists()


def test_files_that_the_command_opens_get_nothing_of_ours(chat, project):
    chat.run("exec 3>kept 4>&3 5>&3 6>&3 7>&3 8>&3 9>&3 >&3; echo mine")
    assert (project / "kept").read_text() == "mine\n"


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("command", ["cat", PYTHON, "! read answer", "! (: </dev/tty)"])
def test_nothing_waits_for_input(chat, command, background):
    result = chat.run(command, background=background)
    if result.display["status"] == "background":
        result = chat.call("read_job", job_id=1, wait=30)
    assert result.display["exit_code"] == 0


def test_git_opens_no_editor_and_asks_for_no_password(chat):
    result = chat.run("git init -q && git -c user.name=a -c user.email=a@example.com commit --allow-empty")
    assert "empty commit message" in result.text
    result = chat.run(r"printf 'protocol=http\nhost=127.0.0.1\n' | git -c credential.helper= credential fill")
    assert "terminal prompts disabled" in result.text


def test_the_working_folder_lasts_and_the_gate_sees_it(chat, project):
    (project / "a b").mkdir()
    assert chat.run("cd 'a b'").text.endswith(
        f"[Commands now run in {project}/a b. Other tools' paths still start in {project}]"
    )
    assert chat.run("pwd").text == f"{project}/a b\n[Exit code 0.]"
    assert chat.action("ls") == RunCommand("ls", f"{project}/a b")


@pytest.mark.parametrize("ending", ["exit 1", "set -e; false", "trap : EXIT", "pwd() { :; }", "exec >&-"])
def test_the_working_folder_lasts_however_the_command_ends(chat, project, ending):
    chat.run(f"cd .git; {ending}")
    assert chat.action("ls").cwd == f"{project}/.git"


def test_the_gate_gets_the_folder_behind_a_link(chat, project, home):
    (project / "link").symlink_to(home)
    chat.run("cd link")
    assert chat.action("ls").cwd == str(home)


def test_conversations_that_share_a_shell_keep_their_own_folders(chat, shell, project, logs, home):
    chat.run("cd .git")
    assert Conversation(shell, project, logs).run("pwd").text.startswith(f"{project}\n")
    resumed_elsewhere = Conversation(shell, home, logs)
    resumed_elsewhere.notes.update(chat.notes)
    assert resumed_elsewhere.run("pwd").text.startswith(f"{home}\n")


def test_a_command_that_deletes_its_folder_is_told_where_it_now_is(chat, project):
    result = chat.run("mkdir build && cd build && rmdir ../build")
    assert f"{project}/build is gone" in result.text
    assert chat.run("pwd").text.startswith(f"{project}\n")


def test_a_command_meant_for_a_deleted_folder_does_not_run_in_another(chat, project):
    (project / "precious").touch()
    chat.run("mkdir build && cd build")
    (project / "build").rmdir()
    assert chat.action("rm -f *").cwd == str(project)
    result = chat.run("rm -f *")
    assert result.failed and "was not run" in result.text
    assert (project / "precious").exists()
    assert chat.run("pwd").text.startswith(f"{project}\n")


def test_a_deleted_start_folder_falls_back_to_its_parent(chat, project):
    shutil.rmtree(project)
    assert f"It is now {project.parent}." in chat.run("pwd").text


def test_long_output_gives_head_tail_counts_and_a_private_log(chat, logs):
    result = chat.run("seq 100000; echo FINAL_ERROR")
    log = Path(result.display["log"])
    assert result.text.startswith("1\n2\n") and result.text.endswith("100000\nFINAL_ERROR\n[Exit code 0.]")
    assert f"100,001 lines, 588,907 bytes in all. Whole log: {log} " in result.text
    assert len(result.text) < 25_000
    assert log.read_text().split() == [*map(str, range(1, 100_001)), "FINAL_ERROR"]
    assert (stat.S_IMODE(logs.stat().st_mode), stat.S_IMODE(log.stat().st_mode)) == (0o700, 0o600)


def test_a_runaway_writer_is_stopped_in_bounded_memory(chat):
    tracemalloc.start()
    result = chat.run("yes")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    log = Path(result.display["log"])
    assert result.failed and "limit of 100 MB" in result.text
    assert 400_000 < log.stat().st_size < 401_000
    log.unlink()
    assert peak < 10_000_000
    assert max(map(len, chat.live)) < 8_100


@pytest.mark.parametrize(("command", "background"), [("yes", True), ("yes &", False)])
def test_a_runaway_job_is_stopped_with_nobody_reading(chat, shell, project, monkeypatch, command, background):
    monkeypatch.setattr(local_command, "MAX_LOG_BYTES", 1_000_000)
    chat.run("until [ -e go ]; do sleep 0.02; done && " + command, background=background)
    (project / "go").touch()
    eventually(lambda: shell.jobs()[0].status == "log_full")
    result = chat.call("read_job", job_id=1)
    assert "log's limit" in result.text
    assert os.path.getsize(result.display["log"]) < 401_000


def test_output_is_reported_while_the_command_runs(chat, project):
    threading.Thread(target=lambda: eventually(lambda: chat.live) and (project / "seen").touch()).start()
    assert not chat.run("echo early; until [ -e seen ]; do sleep 0.02; done; echo late", timeout=30).failed
    assert chat.live == ["early\n", "late\n"]


def test_a_timeout_keeps_the_output_and_leaves_no_orphan(chat, project):
    result = chat.run("echo partial; (trap '' TERM; sleep 600 & echo $! > pid; wait); true", timeout=1)
    assert result.text.startswith("partial\n[Timed out after 1 s")
    assert result.failed and result.display["status"] == "timed_out"
    assert not is_running(pid_in(project / "pid"))


def test_the_timeout_has_a_ceiling(chat):
    with pytest.raises(ValidationError, match="3600"):
        chat.run("true", timeout=3601)


def test_cancelling_lets_the_command_clean_up_and_keeps_its_output(chat, project):
    threading.Thread(target=lambda: pid_in(project / "pid") and chat.context.cancelled.set()).start()
    result = chat.run("trap 'echo cleaned; exit' TERM; echo partial; sleep 600 & echo $! > pid; wait")
    assert result.text == "partial\ncleaned\n[Interrupted before it finished.]"
    assert not is_running(pid_in(project / "pid"))


def test_nothing_starts_after_a_cancel(chat, project):
    chat.context.cancelled.set()
    assert chat.run("touch made").display["status"] == "interrupted"
    assert not (project / "made").exists()


@pytest.mark.parametrize("redirect", ["", ">/dev/null 2>&1"])
def test_the_call_ends_with_the_shell_and_survivors_become_a_job(chat, shell, project, redirect):
    result = chat.run(f"echo started; sleep 600 {redirect} & echo $! > pid")
    assert result.text.startswith("started\n[Exit code 0.]") and "job 1" in result.text
    assert [(job.id, job.status) for job in shell.jobs()] == [(1, "background")]
    assert is_running(pid_in(project / "pid"))
    assert chat.call("stop_job", job_id=1).text.endswith("[Job 1 was stopped.]")
    assert not is_running(pid_in(project / "pid"))


def test_a_job_gives_each_piece_of_output_once(chat, project, logs):
    first = chat.run(
        "cd .git; echo one; until [ -e go ]; do sleep 0.02; done; echo two; exit 4", background=True
    )
    assert not first.failed and "Running as job 1" in first.text
    second = chat.call("read_job", job_id=1)
    assert "Job 1 is running" in second.text
    (project / ".git/go").touch()
    last = chat.call("read_job", job_id=1, wait=30)
    assert last.text.endswith("two\n[Job 1 ended with exit code 4.]")
    assert (first.text + second.text + last.text).count("one\n") == 1
    assert chat.action("ls").cwd == str(project)
    assert list(logs.iterdir()) == []


def test_cancelling_a_wait_leaves_the_job_running(chat):
    chat.run("sleep 600", background=True)
    chat.context.cancelled.set()
    assert "is running" in chat.call("read_job", job_id=1, wait=3600).text


def test_an_unknown_job_is_a_clear_error(chat):
    with pytest.raises(BenthicError, match="no job 7"):
        chat.call("stop_job", job_id=7)
