import json
import os

from benthic.undo.store import store_folder
from support.dcode import wait_until, write
from support.model_server import Call
from support.turns import shell, tree


def test_a_headless_run_is_undone_and_redone_and_the_model_is_told(dcode, server, project, home):
    formatter = {"matcher": "Edit", "hooks": [{"type": "command", "command": "echo '# formatted' >> a.py"}]}
    write(home / ".deepagents/hooks.json", json.dumps({"hooks": {"PostToolUse": [formatter]}}))
    write(project / "a.py", "x = 1\r\n")
    write(project / "notes/untracked.txt", "precious")
    before = tree(project)
    server.script(
        Call("edit_file", file_path="a.py", old_string="1", new_string="2"),
        Call("execute", command="rm -r notes; chmod +x a.py; ln -s a.py $'odd\\e[2J'"),
        "Done.",
        "Noted.",
    )
    dcode("-y", "-n", "tidy up")
    after = tree(project)
    assert after["a.py"][1] == b"x = 2\r\n# formatted\n"

    asked = dcode("undo", code=1)
    assert "recreate notes/untracked.txt" in asked.stdout
    assert "\x1b" not in asked.stdout
    assert "--yes" in asked.stderr
    assert tree(project) == after

    dcode("undo", "--yes", cwd=project / ".git")
    assert tree(project) == before
    dcode("-r", "-n", "what now?")
    assert 'undid the file changes of the turn "tidy up"' in server.requests[-1].text
    dcode("redo", "--yes")
    assert tree(project) == after
    assert "nothing to redo" in dcode("redo", "--yes", code=1).stderr

    dcode("threads", "delete", dcode.threads()[0]["id"])
    assert "nothing to undo" in dcode("undo", "--yes", code=1).stderr


def test_undo_works_after_a_crash_outside_git(dcode, server, tmp_path):
    folder = write(tmp_path / "plain/a", "old").parent
    before = tree(folder)
    server.script(Call("execute", command="rm a; touch started; sleep 60"))
    process = dcode.start("-y", "-n", "go", cwd=folder)
    wait_until((folder / "started").exists)
    process.kill()
    process.wait()
    write(folder / "later", "mine")

    assert "can't be told from its own" in dcode("undo", "--yes", cwd=folder).stdout
    assert tree(folder) == before
    dcode("redo", "--yes", cwd=folder)
    assert (folder / "later").read_text() == "mine"


def test_what_a_subagent_changes_is_undone_too(dcode, server, project):
    (project / "keep.txt").write_text("precious\n")
    changes = [
        Call("write_file", file_path="keep.txt", content="gone\n"),
        Call("execute", command="touch new"),
    ]
    server.script(Call("task", description="job"), changes, "Reported.", "Done.")
    dcode("-n", "go", "-S", "all")
    assert (project / "new").exists() and (project / "keep.txt").read_text() == "gone\n"
    dcode("undo", "--yes")
    assert not (project / "new").exists() and (project / "keep.txt").read_text() == "precious\n"


def test_ignored_data_and_large_files_come_back(dcode, server, project):
    shell(project, "git init -q; printf 'data/\\n*.sqlite3\\n.env\\n' > .gitignore; echo A=1 > .env")
    write(project / "data/labels.csv", "cat,dog\n")
    (project / "db.sqlite3").write_bytes(bytes(2_000_000))
    (project / "big.csv").write_bytes(b"1,2\n" * 3_000_000)
    (project / "model.bin").write_bytes(bytes(12_000_000))
    before = tree(project)
    commands = ["gzip big.csv", "git clean -fdx -e big.csv.gz"]
    server.script(*(Call("execute", command=command) for command in commands), "Done.")
    dcode("-n", "go", "-S", "all")
    assert sorted(path.name for path in project.iterdir()) == [".git", "big.csv.gz"]
    dcode("undo", "--yes")
    assert tree(project) == before


def test_a_script_that_refuses_a_linked_file_works_when_run_again(dcode, server, project):
    write(project / "pack.sh", "gzip big.csv")
    (project / "big.csv").write_bytes(bytes(12_000_000))
    before = tree(project)
    server.script(Call("execute", command="sh pack.sh"), Call("execute", command="sh pack.sh"), "Done.")
    dcode("-n", "go", "-S", "all")
    assert "other link" not in server.requests[1].text or "Run that again" in server.requests[1].text
    assert not (project / "big.csv").exists()
    dcode("undo", "--yes")
    assert tree(project) == before


def test_the_user_and_the_model_hear_of_a_loss_when_the_command_ends(dcode, server, project):
    shell(project, "git init -q inner")
    server.script(Call("execute", command="tar cf inner.tar inner; rm -rf inner"), "Done.")
    told = "Undo can't bring back what was just removed or overwritten: inner/.git."
    assert told in dcode("-n", "go", "-S", "all").stderr
    assert told in server.requests[1].text
    assert "inner.tar: it may hold the only copy" in dcode("undo", "--yes").stdout
    assert (project / "inner.tar").exists()


def test_a_large_file_comes_back_after_a_crash(dcode, server, project):
    (project / "big").write_bytes(bytes(12_000_000))
    before = tree(project)
    server.script(Call("execute", command="rm big; touch started; sleep 60"))
    process = dcode.start("-y", "-n", "go")
    wait_until((project / "started").exists)
    process.kill()
    process.wait()
    dcode("undo", "--yes")
    assert tree(project) == before and (project / "big").stat().st_nlink == 1


def test_what_is_saved_during_a_read_only_command_stays(dcode, server, project, tmp_path):
    write(project / "edited", "old")
    os.mkfifo(pipe := tmp_path / "pipe")
    commands = ["touch made", f"cat {pipe}"]
    server.script(*(Call("execute", command=command) for command in commands), "Done.")
    process = dcode.start("-y", "-n", "go")
    with pipe.open("w"):  # returns once `cat` runs
        write(project / "edited", "mine")
        write(project / "new", "mine")
    process.wait()
    dcode("undo", "--yes")
    assert sorted(os.listdir(project)) == [".git", "edited", "new"]
    assert (project / "edited").read_text() == "mine"


def test_with_no_snapshot_a_changing_command_needs_approval(dcode, server, project, home):
    write(project / "precious", "data")
    write(store_folder(home / ".deepagents/.benthic/snapshots", str(project)) / "store.db", "damaged" * 100)
    server.script(Call("execute", command="rm precious"), Call("execute", command="cat precious"), "Done.")
    refused = dcode("-n", "go", "-S", "all")
    assert "There is no snapshot" in server.requests[1].text and "--auto-approve" in refused.stderr
    assert "Refused" not in server.requests[2].text.rpartition("nobody can be asked")[2]
    assert (project / "precious").exists()

    server.script(Call("execute", command="rm precious"), "Done.")
    assert "Undo may not cover" in dcode("-y", "-n", "go").stderr
    assert not (project / "precious").exists()


def test_another_sessions_finished_work_stays(dcode, server, project, tmp_path):
    def waiting(name, then):
        wait = f"touch ../{name}-runs; until test -e ../{name}-go; do sleep 0.05; done"
        return Call("execute", command=f"{wait}; sleep 0.1; {then}")

    write(project / "b.py", "old")
    server.script(waiting("b", "echo b | tee b.py new_b.py"), waiting("a", "touch a.py"), "Done.", "Done.")
    sessions = {}
    for name in "ba":
        sessions[name] = dcode.start("-y", "-n", name)
        wait_until((tmp_path / f"{name}-runs").exists)
    for name, process in sessions.items():
        (tmp_path / f"{name}-go").touch()
        process.wait()
    assert "new_b.py: another session's command was running too" in dcode("undo", "--yes").stdout
    assert sorted(os.listdir(project)) == [".git", "b.py", "new_b.py"]
    assert (project / "b.py").read_text() == "b\n"


def test_a_turn_that_changed_only_git_is_not_skipped_and_a_checkout_gets_advice(dcode, server, project):
    shell(project, "git init -q -b main; git -c user.name=A -c user.email=a@b commit -qm one --allow-empty")
    for command in ("git checkout -qb work; touch feature.py", "git branch spare"):
        server.script(Call("execute", command=command), "Done.")
        dcode("-y", "-n", "go")
    assert "changed nothing that undo can see" in dcode("undo", "--yes").stdout
    assert (project / "feature.py").exists()
    assert "symbolic-ref HEAD refs/heads/main" in dcode("undo", "--yes").stdout
