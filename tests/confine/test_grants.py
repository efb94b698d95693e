"""Confined commands that also get the network, or git's own folder."""

import io
import json
import os
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benthic.policy.shell.allow_list import AllowList
from support.confined import commit_all, git, needs_bubblewrap
from support.dcode import wait_until, write
from support.model_server import Call

pytestmark = needs_bubblewrap
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
GIT = {"needs": ["git"]}


@pytest.fixture
def repository(project, home):
    write(home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    write(project / "a.txt", "one\n")
    write(project / ".gitignore", "node_modules\n")
    write(project / "package.json", '{"name": "app"}')
    commit_all(project)
    return project


@pytest.fixture
def registry():
    """An npm registry on loopback, in which every package exists."""

    class Packages(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.strip("/").removesuffix(".tgz")
            package = {"name": name, "version": "1.0.0"}
            body = io.BytesIO()
            if self.path.endswith(".tgz"):
                with tarfile.open(fileobj=body, mode="w:gz") as archive:
                    for file, text in (("package.json", json.dumps(package)), ("index.js", "exports.n = 2")):
                        entry = tarfile.TarInfo(f"package/{file}")
                        entry.size = len(text)
                        archive.addfile(entry, io.BytesIO(text.encode()))
            else:
                versions = {"1.0.0": {**package, "dist": {"tarball": f"{url}/{name}.tgz"}}}
                body.write(json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": versions}).encode())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.getvalue())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Packages) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"npm_config_registry": url, "npm_config_audit": "false"}
        server.shutdown()


@needs_npm
def test_a_whole_task_takes_two_questions_and_then_none(terminal, server, repository, registry, tmp_path):
    def task(name):
        message = "$(cat <<'EOF'\nUse " + name + " (it's `small`)\nEOF\n)"
        server.script(
            Call("execute", command=f"npm install {name} 2>&1 | tail"),
            Call("write_file", file_path=f"{name}.js", content=f"console.log(require('{name}').n * 21)\n"),
            Call("execute", command=f"node {name}.js"),
            Call("execute", command=f"git checkout -b {name}"),
            Call(
                "execute", command=f'git add -A && git commit -m "{message}" && git log --oneline | head -1'
            ),
            f"Added {name}.",
        )

    task("tide")
    tty = terminal("-m", "go", env=registry)
    tty.wait_for("$ npm install tide")
    assert "“network for: npm install”" in " ".join(tty.screen.split())
    tty.answer("c")
    tty.wait_for("always allow “git folder for: git”")
    assert "in all projects" not in tty.screen
    tty.answer("a")
    tty.wait_for("Added tide.")
    tty.wait_idle()
    assert "  confined · " in tty.screen and tty.quit() == 0

    task("wave")
    git(repository, "worktree", "add", "-q", "../linked")
    tty = terminal("-m", "go", env=registry, cwd=tmp_path / "linked")
    tty.wait_for("Added wave.")
    assert git(repository, "log", "--format=%s", "wave").splitlines()[:2] == [
        f"Use {name} (it's `small`)" for name in ("wave", "tide")
    ]
    assert "wave.js" in git(repository, "show", "--stat", "wave") and "42" in tty.text

    tty.wait_idle()
    tty.submit("/rules")
    tty.wait_for("network for: npm install")
    tty.submit("all projects")
    tty.wait_for("allow read-only commands")
    tty.submit("reads")
    tty.wait_for("  ask · ")
    server.script(Call("execute", command="git status -s | wc -l"), Call("execute", command="touch x"))
    tty.submit("more")
    tty.wait_for("? Run this command?")
    assert "$ touch x" in tty.screen and "from now on, work" not in tty.screen


@needs_npm
def test_headless_runs_get_grants_from_the_allow_list(dcode, server, repository, registry):
    server.script(
        Call("execute", command="npm install tide 2>&1 | tail"),
        Call("execute", command="npm install tide", needs=["network"]),
        Call("execute", command="git commit --allow-empty -m Plain"),
        Call("execute", command="git tag v1"),
        Call("execute", command="git stash list; git branch side"),
        "Done.",
    )
    done = dcode("-n", "go", "--mode", "confined", "-S", "git commit,git:git tag", env=registry)
    blocked, refused, _, _, branch = (request.results[-1] for request in server.requests[1:6])
    assert 'needs ["network"]' in blocked and refused.startswith("Refused.") and 'needs ["git"]' in branch
    assert "-S 'network:npm install'" in done.stderr
    assert git(repository, "log", "-1", "--format=%s", "v1") == "Plain\n"


def test_a_grant_covers_only_lines_whose_other_parts_just_read(repository, start):
    box = start()
    box.gate.allow_list = AllowList.parse(["network:npm install,git:git,network:./fetch.sh"])

    def judged(command, **more):
        action, _ = box.prepare("execute", command=command, needs=more.get("needs", []))
        verdict = box.gate.judge(action)
        return " ".join([verdict.outcome, *sorted(action.access), *verdict.rules])

    assert judged("cd sub && CI=1 npm install x 2>&1 | tail -5") == judged("./fetch.sh") == "allow network"
    assert judged('git -C . commit -am "$(date)"') == "allow git"
    assert judged("git status") == judged("git branch -a") == judged("./fetch.sh; node x.js") == "allow"
    assert judged("npm install && node x.js") == "ask network network for: node x.js"
    assert judged("git add . && rm -r .git/refs") == "ask git"
    assert judged("git gc", **GIT) == "ask git git folder for: git gc"
    assert judged("git pull") == "ask git network network for: git pull"


def test_the_network_grant_opens_nothing_else(repository, start, registry, home):
    box, port = start(), registry["npm_config_registry"].rpartition(":")[2]
    connect = f"python -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
    assert 'needs ["network"]' in box.fails(connect)
    box.ok(connect, needs=["network"])
    write(repository / ".env", "KEY=hunter2\n")
    text = box.run("touch ~/stray .git/stray; cat .env", needs=["network"]).text
    assert text.count("Read-only") == 2 and "hunter2" not in text
    box.fails(connect)


def test_the_hint_comes_only_when_the_sandbox_was_the_cause(repository, start):
    box = start()
    write(repository / "a.txt", "two\n")
    write(repository / "old.log", "connect: Network is unreachable\nRead-only file system\n")
    assert 'needs ["git"]' in box.fails("git stash")
    assert "outside_sandbox" in box.ok("touch ~/stray 2>&1 | tail")
    for command in ("python -c 'import nothing'", "cat old.log", "exit 3", "./a.txt"):
        assert "sandbox" not in box.run(command).text
    assert box.ok("echo $npm_config_fetch_retries") == "0"
    assert box.ok("echo $npm_config_fetch_retries.", needs=["network"]) == "."


@pytest.mark.parametrize("linked", [False, True])
def test_git_works_but_cannot_be_left_anything_to_run(repository, start, tmp_path, linked):
    git(repository, "worktree", "add", "-q", "../linked")
    common = repository / ".git"
    own, tree = (
        (common / "worktrees/linked", tmp_path.resolve() / "linked") if linked else (common, repository)
    )
    box, config = start(tree), (common / "config").read_text()
    box.ok(
        "git checkout -qb work && git mv a.txt b.txt && git commit -qm Move && echo x >> b.txt"
        " && git stash -q && git stash pop -q && git restore b.txt && git rebase -qf HEAD~1 && git tag v1",
        **GIT,
    )
    assert git(tree, "status", "--short", "--branch") == "## work\n"

    names = ["hooks/pre-commit", "config", "config.worktree", "commondir", "info/attributes", "modules/x"]
    paths = [f"{common}/{name}" for name in (*names, "worktrees/linked/commondir", "worktrees/new")]
    attempts = [f"echo x > {path}" for path in (*paths, f"{own}/config.worktree")]
    attempts += [
        f"mv {common}/hooks {common}/old",
        f"rm {common}/commondir",
        f"mv {own} {own}2",
        "git config a.b c",
    ]
    tried = box.run("; ".join(f"({attempt}) 2>/dev/null && echo {attempt!r}" for attempt in attempts), **GIT)
    assert tried.text.startswith("(no output)") and (common / "config").read_text() == config

    todo = f"mkdir {own}/rebase-merge; echo 'exec touch ran' > {own}/rebase-merge/git-rebase-todo"
    said = box.ok(f"{todo}; ln -sf ~/.bashrc {own}/COMMIT_EDITMSG", **GIT)
    assert said.count("It was renamed") == 2 and not os.path.lexists(own / "COMMIT_EDITMSG")
    assert not {"commondir", "config.worktree", "modules"} & set(os.listdir(common))
    git(repository, "fsck")


def test_hidden_files_are_never_committed_as_deleted_or_empty(repository, start):
    write(repository / ".aws/config", "key = hunter2\n")
    os.utime(write(repository / "tests/server.key", "hunter2\n"), (1e9, 1e9))
    commit_all(repository)
    box = start()
    box.ok("echo two > a.txt; git commit -qam Two && touch b.txt && git add -A && git commit -qm New", **GIT)
    assert git(repository, "diff", "--name-only", "HEAD~2") == "a.txt\nb.txt\n"
    write(repository / ".env", "KEY=hunter2\n")
    git(repository, "add", ".env")
    box.run("echo three > a.txt; git commit -qam File; git add -A; git stash", **GIT)
    assert "hunter2" in git(repository, "show", "HEAD:.aws/config")
    assert "hunter2" in git(repository, "show", ":.env") and "hunter2" in (repository / ".env").read_text()


def test_a_job_keeps_the_guards_for_as_long_as_it_runs(repository, start):
    box = start()
    waits = "until [ -e go ]; do sleep 0.02; done; echo /tmp > .git/commondir; touch done"
    box.run(waits, background=True, **GIT)
    box.ok("git tag v1", **GIT)
    assert git(repository, "status", "--short") == ""
    write(repository / "go", "")
    wait_until((repository / "done").exists)
    assert "Read-only" in box.call("read_job", job_id=1, wait=60).text
    box.ok("true")
    assert not (repository / ".git/commondir").exists()
