import os
import shutil
import tempfile
import threading
import venv
from pathlib import Path

import pytest

from support.confined import commit_all, git, needs_bubblewrap
from support.dcode import wait_until, write

pytestmark = needs_bubblewrap

SERVER = """
import http.server, pathlib
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
pathlib.Path("port").write_text(str(server.server_port))
server.serve_forever()
"""


def test_pytest_passes_with_temporary_files_and_worker_processes(start, project, home):
    box = start()
    test = """
import multiprocessing
def test_it(tmp_path):
    (tmp_path / "a").write_text("a")
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        assert pool.apply(abs, [-1]) == 1
"""
    write(project / "test_it.py", test)
    assert "1 passed" in box.ok("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_npm_test_passes_beside_a_hidden_npmrc(box, project):
    write(project / ".npmrc", "_authToken=hunter2\n")
    write(project / "package.json", '{"scripts": {"test": "node -p 6*7"}}')
    assert box.ok("npm test").endswith("42")


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_npm_obeys_a_committed_npmrc(box, project, home):
    write(home / ".npmrc", "_authToken=hunter2\n")
    write(project / ".npmrc", "save-exact=true\n")
    write(project / "package.json", "{}")
    commit_all(project)
    assert box.ok("npm config get save-exact") == "true"


@pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")
def test_ripgrep_passes_over_hidden_files_and_keeps_the_users_options(start, project, home):
    for name in (".env", "app/keys/[a] b.pem", "app/.aws/credentials", "app/a.txt"):
        write(project / name, "hunter2\n")
    box = start(RIPGREP_CONFIG_PATH=str(write(home / "options", "--ignore-case\n")))
    assert box.ok("rg -l HUNTER; (cd app; rg -l --hidden HUNTER)") == "app/a.txt\na.txt"
    assert "Permission denied" in box.fails("rg hunter .env")


def test_a_first_commit_leaves_out_the_hidden_files(start, tmp_path):
    bare = tmp_path.resolve() / "bare"
    for name in (".env", "keys/a *.pem", ".aws/credentials", "a.txt"):
        write(bare / name, "hunter2\n")
    commit = "git -c user.name=Test -c user.email=test@example.com commit -qm Start"
    assert start(bare).ok(f"git init -q -b main && git add -A && {commit} && git ls-files") == "a.txt"
    assert git(bare, "status", "--short") == ""


def test_git_still_shows_a_secret_that_nothing_ignores(box, project):
    commit_all(project)
    write(project / ".env", "hunter2\n")
    assert box.ok("git status --short") == "?? .env"


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_builds_into_the_project(box, project):
    write(project / "Makefile", "out:\n\techo built > $$TMPDIR/out && mv $$TMPDIR/out out\n")
    box.ok("make -j2")
    assert (project / "out").read_text() == "built\n"


def test_git_shows_real_changes_and_not_hidden_tracked_files(box, project):
    for name in (".env", "keys/a *.pem", ".aws/credentials", "a.txt"):
        write(project / name, "hunter2\n" * (name != "a.txt"))
    commit_all(project)
    assert box.ok("git status --short 2>/dev/null; git diff") == ""
    write(project / "a.txt", "changed\n")
    write(project / ".env", "hunter3\n")
    index = (project / ".git/index").read_bytes()
    assert box.ok("git status --short 2>/dev/null") == " M a.txt"
    diff = box.ok("git diff HEAD")
    assert "+changed" in diff and "hunter" not in diff
    assert (project / ".git/index").read_bytes() == index
    git(project, "add", "a.txt")
    assert box.ok("git status --short 2>/dev/null") == "M  a.txt"


def test_git_works_in_a_linked_worktree_and_cannot_write_to_it(start, project, tmp_path):
    write(project / ".env", "hunter2\n")
    commit_all(project)
    git(project, "worktree", "add", "-q", "../linked")
    box = start(tmp_path.resolve() / "linked")
    assert box.ok("touch new; git status --short") == "?? new"
    for command in ("git add new", "echo > .git", f"touch {project}/.git/hooks/pre-commit"):
        assert "Read-only" in box.fails(command)


def test_caches_last_for_the_session_and_never_reach_the_real_one(start, home):
    write(home / ".cache/pypoetry/virtualenvs/app/marker", "installed")
    box = start()
    box.ok("mkdir -p ~/.cache/tool && echo cached > ~/.cache/tool/entry")
    assert box.ok("cat ~/.cache/tool/entry ~/.cache/pypoetry/virtualenvs/app/marker") == "cached\ninstalled"
    box.fails("touch ~/.cache/pypoetry/virtualenvs/app/marker")
    assert os.listdir(home / ".cache") == ["pypoetry"]


def test_the_temp_folder_lasts_for_the_session_and_no_longer(box):
    temp = Path(box.ok("echo kept > /tmp/note; mkdir -m 0 /tmp/locked; echo $TMPDIR"))
    assert box.ok("cat /tmp/note $TMPDIR/note") == "kept\nkept"
    assert (temp / "note").read_text() == "kept\n"
    box.shell.close()
    assert not temp.parent.exists()


def test_cd_lasts_and_means_the_same_folder_outside(box, project):
    box.ok("mkdir sub; cd sub")
    assert box.ok("pwd") == f"{project}/sub"
    box.ok("cd /tmp; touch marker")
    assert box.ok("ls marker") == box.ok("ls marker", outside_sandbox="to look") == "marker"


def test_a_command_meant_for_a_folder_that_the_sandbox_hides_is_not_run(box, project):
    box.ok("mkdir ~/.cache/real; cd ~/.cache/real", outside_sandbox="to look")
    assert "was not run" in box.fails("touch stray")
    assert box.ok("pwd; ls") == str(project)


def test_files_move_in_and_out_of_a_folder_that_holds_a_secret(box, project):
    write(project / "app/.env", "hunter2")
    box.ok("""touch a; python -c 'import os; os.rename("a", "app/a"); os.link("app/a", "b")'""")


def test_a_timeout_ends_even_a_daemon(box, project):
    result = box.run("setsid sh -c 'flock held sleep 600' & echo begun; sleep 600", timeout=1)
    assert "begun" in result.text and "Timed out" in result.text
    assert (project / "held").exists()
    box.ok("flock -w 30 held true")


def test_an_interrupt_ends_the_command(box, project):
    def interrupt():
        wait_until((project / "begun").exists)
        box.context.cancelled.set()

    threading.Thread(target=interrupt).start()
    assert "Interrupted" in box.run("flock begun sleep 600").text
    box.context.cancelled.clear()
    box.ok("flock -w 30 begun true")


@pytest.mark.parametrize(
    "how", [{"command": "python serve.py", "background": True}, {"command": "python serve.py &"}]
)
def test_a_server_job_is_reached_from_the_next_call(box, project, how):
    write(project / "serve.py", SERVER)
    write(project / "page", "hello")
    assert "job 1" in box.run(**how).text
    wait_until(lambda: (project / "port").exists() and (project / "port").read_text())
    fetch = r"exec 3<>/dev/tcp/127.0.0.1/$(cat port) && printf 'GET /page HTTP/1.0\r\n\r\n' >&3 && cat <&3"
    assert box.ok(fetch).endswith("hello")
    assert "GET /page" in box.call("stop_job", job_id=1).text
    assert "refused" in box.fails(fetch)


def test_a_job_reports_its_exit_code(box):
    box.ok("until [ -e go ]; do sleep 0.02; done; exit 7", background=True)
    box.ok("touch go")
    assert "exit code 7" in box.call("read_job", job_id=1, wait=30).text


def test_nothing_is_left_in_the_project(start, tmp_path):
    bare = write(tmp_path.resolve() / "bare/.env", "hunter2").parent
    box = start(bare)
    box.ok("true")
    assert os.listdir(bare) == [".env"]
    (bare / ".env").unlink()
    assert box.ok("ls -A") == "" and os.listdir(bare) == []


def test_a_virtualenv_on_the_path_works_from_a_folder_that_the_sandbox_replaces(start):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        venv.create(f"{folder}/venv", symlinks=True)
        write(next(Path(folder).glob("venv/lib/*/site-packages")) / "mine.py", "print('found')")
        write(Path(folder, "beside.txt"), "private")
        box = start(PATH=f"{folder}/venv/bin:{os.environ['PATH']}")
        assert box.ok("python -B -m mine") == "found"
        assert "No such file" in box.fails(f"cat {folder}/beside.txt")
        assert "Read-only" in box.fails(f"touch {folder}/venv/new")
