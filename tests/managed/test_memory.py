import asyncio
import random
import sqlite3
import subprocess
import sys

import pytest

from benthic.base.errors import BenthicError
from benthic.hub.store import CommitConflict, DatabaseHub, open_database
from support.managed import agent_file, identity_file, person, results
from support.model_server import Call

HOT = "/memories/user/AGENTS.md"


def save(text, path=HOT):
    return Call("write_file", file_path=path, content=text)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/hub.db"


def test_hot_memory_is_shown_and_cold_and_org_memory_only_named(serve, server):
    server.script([save("Likes tea"), save("Sencha at 70", "/memories/user/tea/brewing.md")], "Ok", "Hi")
    serve({"org-memory/AGENTS.md": "We close at six"}).say()
    state = serve().say()
    system = server.requests[-1].system
    assert all(
        text in system for text in ("Likes tea", "/memories/user/tea/brewing.md", "/memories/org/AGENTS.md")
    )
    assert "Sencha" not in system and "close at six" not in system
    assert "Likes tea" not in repr(state)


def test_only_the_callers_memory_can_be_written(serve, server):
    app = serve({"org-memory/AGENTS.md": "Ours", "instructions.md": "Help"})
    paths = [
        "/memories/org/AGENTS.md",
        "/memories/user/../org/x",
        "/memories/agent/x",
        "/instructions.md",
        "/skills/a/SKILL.md",
    ]
    server.script([save("x", path) for path in paths], "Ok")
    assert all(text.endswith("is read-only.") for text in results(app.say()))
    assert app.memory() == {HOT: "", "/memories/org/AGENTS.md": "Ours"}


@pytest.mark.parametrize(("scope", "sharers"), [("actor", []), ("tenant", [0, 1]), ("agent", [0, 1, 2, 3])])
def test_memory_is_shared_as_far_as_its_scope(serve, server, scope, sharers):
    app = serve(
        {"identity.py": identity_file(f"'multi-tenant-saas', {{'scoping': {{'memory': '{scope}'}}}}")}
    )
    server.script(save("Mine"), "Ok")
    app.say(caller=person("a.b@x", "north"))
    others = [
        person("A-b_x", "north"),
        person("A.B@x", "north"),
        person("a.b@x", "south"),
        person("a.b@x", "north", realm="https://other.example"),
    ]
    assert app.memory(person("a.b@x", "north"))[HOT] == "Mine"
    assert [index for index, other in enumerate(others) if app.memory(other)[HOT]] == sharers


@pytest.mark.parametrize(
    "files",
    [
        {"agent.py": agent_file("disable_memory=True")},
        {"identity.py": identity_file("'service', {'scoping': {'memory': 'none'}}")},
    ],
)
def test_with_memory_off_a_save_is_refused_and_org_memory_stays(serve, server, files):
    server.script([save("x"), Call("read_file", file_path="/memories/org/a.md")], "Ok")
    saved, read = results(serve(files | {"org-memory/a.md": "Ours"}).say(caller=person("ada")))
    assert (saved.startswith("Not saved"), read) == (True, "1|Ours")
    assert "/memories/user" not in server.requests[0].system


def test_memory_takes_no_key_nothing_huge_and_no_blind_overwrite(serve, server):
    app = serve(SHOP_API_KEY="s3cr3t-0123456789")
    edit = Call("edit_file", file_path=HOT, old_string="First", new_string="1st")
    server.script(
        save("First"),
        "Ok",
        [
            save("Second"),
            edit,
            save("Third"),
            save("s3cr3t-0123456789", HOT + "2"),
            save("x" * 200_001, HOT + "3"),
        ],
        "Ok",
    )
    app.say()
    blind, _, after_edit, key, huge = results(app.say())
    assert "Read the whole file" in blind and "Read the whole file" in after_edit
    assert "Keys never go in memory" in key and "200 kB" in huge
    assert app.memory() == {HOT: "1st"}
    server.script(Call("read_file", file_path=HOT), save("Rewritten"), "Ok")
    app.say()
    assert app.memory() == {HOT: "Rewritten"}


def test_runs_that_edit_one_memory_at_once_lose_nothing(serve, server):
    app = serve()
    server.script(save("END"), "Ok")
    app.say()

    def add_line(request):
        return (
            "Ok"
            if request.results
            else Call(
                "edit_file", file_path=HOT, old_string="END", new_string=f"{request.user_texts[0]}\nEND"
            )
        )

    async def all_at_once():
        await asyncio.gather(
            *(app.graph.ainvoke({"messages": [("user", str(n))]}, app.config()) for n in range(12))
        )

    server.script(*[add_line] * 24)
    app.loop.run_until_complete(all_at_once())
    assert sorted(app.memory()[HOT].split()) == sorted([*map(str, range(12)), "END"])


def test_processes_that_write_one_file_at_once_lose_nothing(url):
    program = """
import sys
from benthic.hub.store import open_database
from benthic.hub.store import DatabaseHub, revise
hub = DatabaseHub(open_database(sys.argv[1]))
for _ in range(60):
    revise(hub, "repo", lambda files: {"log": files.get("log", "") + sys.argv[2]})
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, url, letter]) for letter in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sorted(DatabaseHub(open_database(url)).read("repo").files["log"]) == sorted("abc" * 60)


def test_every_commit_reads_back_as_it_was(url):
    chance, hub, trees, files, parent = random.Random(1), DatabaseHub(open_database(url)), {}, {}, None
    for step in range(80):
        changes = {name: chance.choice([None, "", f"é{step}"]) for name in chance.sample("abcdef", 2)}
        parent = hub.commit("repo", changes, parent)
        trees[parent] = files = {name: text for name, text in (files | changes).items() if text is not None}
    assert {commit: dict(hub.read("repo", commit).files) for commit in trees} == trees
    with pytest.raises(CommitConflict):
        hub.commit("repo", {"a": "late"}, next(iter(trees)))
    assert dict(hub.read("repo").files) == files
    assert hub.read("other").commit is None


def test_a_newer_format_is_refused(url, tmp_path):
    open_database(url).dispose()
    with sqlite3.connect(tmp_path / "hub.db") as database:
        database.execute("UPDATE managed_format SET version_num = '2'")
    with pytest.raises(BenthicError, match="in format 2"):
        open_database(url)


def test_secrets_binaries_and_links_out_of_the_project_stay_out_of_the_hub(serve, tmp_path):
    (tmp_path / "private.txt").write_text("Not the project's")
    (tmp_path / "project/skills/a").mkdir(parents=True)
    (tmp_path / "project/skills/a/link.txt").symlink_to(tmp_path / "private.txt")
    app = serve({"skills/a/.env": "KEY=1", "skills/a/logo.png": b"\x89PNG\0", "skills/a/run.py": "print(1)"})
    assert list(app.project.services.hub.read("deployment").files) == ["skills/a/run.py"]


def test_a_pinned_commit_keeps_its_instructions(serve, server):
    commit = serve({"instructions.md": "Old."}).project.services.hub.read("deployment").commit
    serve({"instructions.md": "New."})
    server.script("Ok")
    serve(MDA_CONTEXT_COMMIT=commit).say()
    assert server.requests[0].system.startswith("Old.")
