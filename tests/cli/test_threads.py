import sqlite3

import pytest

from benthic.base.errors import BenthicError
from benthic.session.threads import Thread, ThreadStore
from benthic.settings.paths import UserPaths
from support.dcode import finish, wait_until, write
from support.model_server import WIRES, Call, Reply


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_resume_takes_this_projects_latest_thread_or_an_id(dcode, server, project, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (project / "sub").mkdir()
    server.respond = lambda request: f"About {request.user_texts[0]}."
    first = dcode.events("-n", "apples")[-1]["thread_id"]
    dcode("-n", "pears")
    dcode("-n", "plums", cwd=elsewhere)

    assert dcode("-q", "-r", "-n", "more", cwd=project / "sub").stdout == "About pears.\n"
    done = dcode("-q", "-r", first[:8], "-n", "more", cwd=elsewhere)
    assert done.stdout == "About apples.\n" and str(project) in done.stderr
    assert server.requests[-1].user_texts == ["apples", "more"] and str(project) in server.requests[-1].system
    assert [thread["title"] for thread in dcode.threads()] == ["apples", "pears", "plums"]
    assert "plums" not in dcode("threads", "list", "--project").stdout


def test_nothing_to_resume_is_an_error(dcode):
    assert "no thread" in dcode("-r", "-n", "go", code=1).stderr
    assert "no thread" in dcode("-r", "../x", "-n", "go", code=1).stderr


@pytest.mark.parametrize("wire", WIRES)
def test_a_killed_run_keeps_finished_results_and_marks_the_rest(dcode, server, project, wire):
    calls = [Call("execute", command="echo finished"), Call("execute", command="echo x >> runs; sleep 100")]
    server.script(Reply(calls=calls, reasoning="Two things."), "Resumed.", "Again.")
    process = dcode.start("-n", "go", "-S", "all", wire=wire)
    wait_until((project / "runs").exists)
    process.kill()
    process.wait()

    for prompt in ("go on", "and on"):
        dcode("-r", "-n", prompt, "-S", "all", wire=wire)
        finished, cut_off = server.requests[-1].results
        assert "finished" in finished and "cut off" in cut_off
    assert server.requests[-1].user_texts == ["go", "go on", "and on"]
    assert (project / "runs").read_text() == "x\n" and not server.rejections


def test_a_file_changed_between_runs_is_not_overwritten(dcode, server, project):
    notes = write(project / "AGENTS.md", "one\n")
    server.script(Call("read_file", file_path="AGENTS.md"), "Read.")
    dcode("-n", "read it")
    notes.write_text("one\nanother session's line\n")
    server.script(Call("write_file", file_path="AGENTS.md", content="mine\n"), "Tried.")
    dcode("-r", "-n", "rewrite it")
    assert notes.read_text() == "one\nanother session's line\n"


def test_eight_runs_at_once_on_a_fresh_home(dcode, server):
    server.respond = lambda request: request.user_texts[0] if request.results else Call("ls", path=".")
    runs = [dcode.start("-q", "-n", f"run {n}") for n in range(8)]
    assert [finish(run).stdout for run in runs] == [f"run {n}\n" for n in range(8)]
    assert len(dcode.threads()) == 8


def test_a_thread_has_one_writer(dcode, server):
    server.script(Reply("Thinking.", stall_after=1))
    dcode.start("-n", "first")
    wait_until(lambda: server.requests)
    assert "in use" in dcode("-r", "-n", "second", code=1).stderr
    assert "in use" in dcode("threads", "delete", dcode.threads()[0]["id"], code=1).stderr


def test_storage_grows_in_step_with_the_thread_and_deletion_frees_it(dcode, server, project, home):
    write(project / "big.txt", "0123456789" * 10 + "\n" + ("x" * 99 + "\n") * 99)
    state = home / ".deepagents" / ".benthic"
    write(state.with_name("config.toml"), "[models.providers.openai.profile]\nmax_input_tokens = 1_000_000")
    sizes = []
    for resume in ([], ["-r"]):
        server.script(*(Call("read_file", file_path="big.txt", limit=100 + n) for n in range(60)), "Read.")
        dcode("-n", "a private matter", *resume, wire="chat")
        sizes.append(stored_bytes(state))
    assert sizes[1] < 2.1 * sizes[0] and sizes[1] < 2 * 120 * 11_000
    assert state.stat().st_mode & 0o777 == 0o700

    dcode("threads", "delete", dcode.threads()[0]["id"])
    assert dcode.threads() == [] and stored_bytes(state) < 150_000
    assert not any(b"private" in file.read_bytes() for file in state.rglob("*") if file.is_file())


@pytest.mark.parametrize("name", ["threads.db", "threads/*/steps.db"])
def test_a_newer_or_damaged_store_is_refused_and_left_alone(dcode, server, home, name):
    server.script("Hi.")
    dcode("-n", "hello")
    (file,) = (home / ".deepagents" / ".benthic").glob(name)
    database = sqlite3.connect(file)
    database.execute("PRAGMA user_version = 99")
    database.close()
    assert "newer Benthic" in dcode("-r", "-n", "again", code=1).stderr

    file.write_bytes(b"not a database" * 100)
    assert str(file) in dcode("-r", "-n", "again", code=1).stderr
    assert file.read_bytes() == b"not a database" * 100


def test_a_name_that_starts_another_threads_id_finds_neither(home):
    store = ThreadStore(UserPaths(home))
    other = store.record(Thread("42ab", "/p", "/p", "agent", "m"), "other work")
    named = store.rename(store.record(Thread("7c7c", "/p", "/p", "agent", "m"), "an issue"), "42")
    with pytest.raises(BenthicError, match=r"Several threads .*42ab, 7c7c"):
        store.find("42")
    store.rename(named, other.id)
    assert store.find(other.id).id == store.find("42").id == other.id


def test_text_that_is_not_utf8_gets_a_plain_error(home):
    store = ThreadStore(UserPaths(home))
    for look in (store.find, store.search, lambda text: store.recent(project=home / text)):
        with pytest.raises(BenthicError, match="is not UTF-8"):
            look("caf\udce9")
