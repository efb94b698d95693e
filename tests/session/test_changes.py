"""/diff, /review, /status, side questions, forks and added folders, in a session of this process."""

import asyncio
import json
import os
import random

import pytest

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.policy.modes import Mode
from benthic.session.command import Catalog, Prompt
from benthic.session.threads import ThreadStore
from benthic.workspace.git_changes import Git, changes_since
from support.confined import needs_bubblewrap
from support.dcode import write
from support.model_server import Call, Failure
from support.repository import commit, git


class Front:
    def __init__(self, live):
        self.session, self.wait, self.shown = live.session, live.wait, []

    def __call__(self, name, argument=""):
        self.shown.clear()
        self.wait(Catalog().run(self, name, argument))
        return "\n".join(self.shown)

    def say(self, text):
        self.shown.append(text)

    def diff(self, diff):
        self.shown.append(f"{diff['path']}\n{diff['diff']}")

    def table(self, rows):
        self.shown += map(" ".join, rows)

    async def working(self, label, work):
        return await work


def test_diff_shows_the_working_tree_a_branch_and_a_range(open_session, project):
    commit(project, a_txt="one\n", gone_txt="bye\n", old_txt="moves\n" * 9)
    git(project, "checkout", "-q", "-b", "topic")
    commit(project, b_txt="committed\n")
    git(project, "checkout", "-q", "main")
    commit(project, later_txt="only on main\n")
    git(project, "checkout", "-q", "topic")
    git(project, "mv", "old.txt", "new name.txt")
    (project / "gone.txt").unlink()
    write(project / "a.txt", "two\n")
    write(project / "fresh.txt", "untracked\n")
    (project / "link").symlink_to("/etc/hostname")
    front = Front(open_session())

    tree = front("diff")
    wanted = ("-one\n+two", "+untracked", "-bye", "new name.txt: renamed from old.txt", "a link")
    assert all(part in tree for part in wanted) and "+committed" not in tree
    branch = front("diff", "main")
    assert "+committed" in branch and "+two" in branch and "later" not in branch
    assert "in 1 file" in front("diff", "main...topic") and "later.txt" in front("diff", "main..topic")
    for bad in ("nowhere", "--output=x"):
        with pytest.raises(BenthicError, match="no branch or commit"):
            front("diff", bad)


def test_a_repositorys_own_programs_do_not_run_and_its_index_is_left_alone(project):
    commit(project, a_txt="one\n", _gitattributes="*.txt filter=x diff=x\n")
    for key in ("filter.x.clean", "filter.x.process", "diff.x.textconv", "diff.external", "core.fsmonitor"):
        git(project, "config", key, "touch ran; cat")
    git(project, "config", "filter.x.required", "true")
    write(project / "a.txt", "two\n")
    os.utime(project / ".gitattributes", (1, 1))
    index = (project / ".git" / "index").read_bytes()
    (patch,) = changes_since(Git(project, os.environ), "HEAD").patches
    assert "+two" in patch.hunks and not (project / "ran").exists()
    assert (project / ".git" / "index").read_bytes() == index


def test_any_file_name_is_read_back_from_gits_patch(project):
    rng = random.Random(17)
    pieces = ["a", " ", "é", "海", '"', "\\", "\t", "\n", "@@", "diff --git ", " b"]
    names = {"f" + "".join(rng.choices(pieces, k=4)) for _ in range(60)}
    git(project, "init", "-q")
    for name in names:
        write(project / name, "diff --git a b\n@@ -1 +1 @@\n")
    git(project, "add", "-A")
    patches = changes_since(Git(project, os.environ), "HEAD").patches
    assert {patch.path for patch in patches} == names
    assert {patch.hunks for patch in patches} == {"@@ -0,0 +1,2 @@\n+diff --git a b\n+@@ -1 +1 @@\n"}


@pytest.mark.parametrize("wire", ["anthropic", "gemini"])
def test_a_review_has_fresh_eyes_changes_nothing_and_stays_in_the_thread(open_session, server, project, wire):
    commit(project, a_py="".join(f"line{n}\n" for n in range(1, 30)), _env="TOKEN=old\n")
    git(project, "checkout", "-q", "-b", "topic")
    commit(project, a_py=(project / "a.py").read_text().replace("line20", "bug"), _env="TOKEN=hunter2\n")
    live = open_session(wire)
    calls = [Call("execute", command="touch made"), Call("execute", command="git log --format=%s")]
    finding = "1. `a.py:20` **high** Wrong."
    server.script("Noted.", calls, finding, "Fixed.")
    live.say("my private reasoning")
    before = live.session.tally.usage
    Front(live)("review")

    asked = server.requests[-1]
    assert "private reasoning" not in asked.text and "hunter2" not in asked.text
    assert "since main" in asked.text and "\n|-line20\n20|+bug\n" in asked.text
    assert set(asked.tools) == {"read_file", "ls", "glob", "grep", "execute"}
    assert "A review changes nothing" in asked.results[0]
    assert "Save" in asked.results[1] and not (project / "made").exists()
    assert live.of(events.Reply)[-1].text == finding and live.session.tally.usage != before

    open_session(wire, resume=live.session.thread.id).say("fix 1")
    assert finding in server.requests[-1].text and "private reasoning" in server.requests[-1].text


def test_a_review_leaves_out_what_may_not_be_read(open_session, server, project, configure):
    configure('[permissions]\ndeny = ["Read(/private*)"]')
    commit(project, private_old="hunter2\n" * 9, private_txt="hunter2\n")
    git(project, "mv", "private.old", "public.txt")
    for name in ("public.txt", "private.txt", "private.new"):
        write(project / name, "hunter2\n" * 10)
    write(project / "a.py", "fresh\n")
    server.script("No findings.")
    Front(open_session())("review")
    assert "+fresh" in server.requests[0].text and "hunter2" not in server.requests[0].text


@pytest.mark.parametrize("folder", ["clés", 'a "b"', "plain"])
def test_a_review_leaves_out_a_renamed_secret_whatever_its_folder(open_session, server, project, folder):
    write(project / folder / ".env", "hunter2\n" * 9)
    commit(project, a_py="old\n")
    git(project, "mv", f"{folder}/.env", "public.txt")
    write(project / "public.txt", "hunter2\n" * 10)
    server.script("No findings.")
    Front(open_session())("review")
    assert "public.txt" in server.requests[0].text and "hunter2" not in server.requests[0].text


def test_a_review_that_fails_leaves_nothing_behind(open_session, server, project):
    commit(project, a_py="one\n")
    live = open_session()
    with pytest.raises(BenthicError, match="no changes"):
        Front(live)("review")
    write(project / "a.py", "two\n")
    server.script(Failure(401, "Bad key"))
    with pytest.raises(BenthicError, match="Bad key"):
        Front(live)("review")
    assert live.of(events.ToolFinished)[-1].status == "failed" and not live.session.is_saved


@pytest.mark.parametrize("wire", ["responses", "anthropic"])
def test_a_side_question_in_a_turn_repeats_its_request_and_runs_nothing(open_session, server, project, wire):
    live = open_session(wire)
    waiting = Call("execute", command="until [ -e go ]; do sleep 0.05; done")
    server.script(waiting, Call("write_file", file_path="side.txt", content=""), "It waits.", "Finished.")

    async def both():
        started = asyncio.Event()
        live.on_event = lambda event: isinstance(event, events.ToolStarted) and started.set()
        turn = asyncio.create_task(live.session.run(Prompt("wait for it")))
        await started.wait()
        try:
            return await live.session.asides().answer(Prompt("what now?"))
        finally:
            write(project / "go", "")
            await turn

    assert live.wait(both()) == "It waits."
    first, side, _, last = server.requests
    assert (side.tools, side.transcript[: len(first.transcript)]) == (first.tools, first.transcript)
    assert "what now?" not in last.text and not (project / "side.txt").exists()


def test_hooks_guard_side_questions_and_reviews(open_session, server, project, home):
    guard = [{"hooks": [{"type": "command", "command": "! grep -q private || exit 2"}]}]
    hooks = {"hooks": {"UserPromptSubmit": guard, "PreToolUse": guard}}
    write(home / ".deepagents" / "hooks.json", json.dumps(hooks))
    commit(project, private_txt="hunter2")
    write(project / "a.py", "new")
    live = open_session()
    with pytest.raises(BenthicError, match="A hook blocked"):
        live.wait(live.session.asides().answer(Prompt("something private")))
    server.script(Call("read_file", file_path="private.txt"), "No findings.")
    Front(live)("review")
    assert "A hook blocked" in server.requests[-1].results[0]


def test_a_command_says_that_it_ignored_an_argument(open_session):
    front = Front(open_session())
    assert "/status takes no argument, so what followed it was ignored." in front("status", "in full")
    assert "ignored" not in front("status") + front("diff", "all")


def test_a_fork_and_its_original_go_their_own_ways(open_session, server):
    server.script("One.", "Two.", "Three.")
    live = open_session()
    store = ThreadStore(live.session.settings.paths)
    live.session.thread = store.rename(live.session.thread, "Login bug")
    live.say("shared")
    fork = store.fork(live.session.thread, "")
    live.say("only in the original")
    resumed = open_session(resume="fork of login BUG")
    store.delete(store.find("Login bug"))
    resumed.say("only in the fork")
    assert server.requests[-1].user_texts == ["shared", "only in the fork"]
    assert [match.thread.id for match in store.search("shared")] == [fork.id]


def test_an_added_folder_is_part_of_the_project(open_session, server, tmp_path):
    added = write(tmp_path.resolve() / "library" / "a.txt", "old").parent
    write(added / ".env", "LIBRARY_TOKEN=abcd1234efgh5678ijkl\n")
    write(added / "log.txt", "abcd1234efgh5678ijkl")
    paths = [added / "b.txt", added / ".mcp.json", added / ".git" / "config", tmp_path / "c.txt"]
    writes = [Call("write_file", file_path=str(path), content="new") for path in paths]
    server.script([*writes, Call("read_file", file_path=str(added / "log.txt"))], "Done.", "Done.")
    live = open_session(mode=Mode.HEADLESS, added_dirs=[added])
    live.say("go")
    assert [path.exists() for path in paths] == [True, False, False, False]
    assert f"Also part of the project: {added}" in server.requests[0].system
    assert "abcd1234" not in server.requests[-1].text
    live.session.undo.apply(live.session.undo.plan_undo())
    assert not paths[0].exists()


@needs_bubblewrap
def test_confined_commands_may_change_an_added_folder_but_not_its_git_or_secrets(
    open_session, server, tmp_path
):
    added = write(tmp_path.resolve() / "library" / "deep" / "id_rsa", "hunter2").parents[1]
    (added / ".git" / "hooks").mkdir(parents=True)
    command = f"cd {added}; touch made .git/hooks/pre-commit; cat deep/id_rsa"
    server.script(Call("execute", command=command), "Done.")
    live = open_session(mode=Mode.CONFINED, added_dirs=[added])
    live.say("go")
    assert (added / "made").exists() and not (added / ".git" / "hooks" / "pre-commit").exists()
    assert "hunter2" not in server.requests[-1].text
    live.session.undo.apply(live.session.undo.plan_undo())
    assert not (added / "made").exists()


def test_status_names_what_is_in_use_and_what_waits_for_trust(open_session, project, home):
    hooks = json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}})
    write(home / ".deepagents" / "hooks.json", hooks)
    write(project / ".deepagents" / "hooks.json", hooks)
    write(project / ".deepagents/skills/dive/SKILL.md", "---\nname: dive\ndescription: Go down\n---\nExhale.")
    write(home / ".deepagents" / ".mcp.json", '{"mcpServers": {"broken": {"command": "false"}}}')
    write(project / ".mcp.json", '{"theirs": {"command": "false"}}')
    write(project / "CLAUDE.md", f"@{write(home / 'notes.md', 'Mine.')}")
    shown = Front(open_session(mode=Mode.PLAN))("status")
    wanted = (
        "local-coder",
        "Mode plan",
        "read_file",
        "Skills dive",
        "Stop (1)",
        "broken (not",
        "/trust hooks, MCP servers, imports",
    )
    assert [part for part in wanted if part not in shown] == []
