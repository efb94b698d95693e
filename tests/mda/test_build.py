import ast
import json
import os
import random
import shutil
import tomllib

import pytest

from benthic.mda.compiler.python import Module
from support.dcode import write
from support.mda import AGENT, make_project

SCHEDULE = "from managed_deepagents import define_schedule\n"


@pytest.fixture
def root(tmp_path):
    return make_project(tmp_path.resolve() / "shop")


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def built(root):
    return contents(root / ".mda/build")


def copied(root):
    ours = (
        "_mda_",
        "__runtime__/",
        "langgraph.json",
        "crons.json",
        "pyproject.toml",
        "Dockerfile",
        ".docker",
        "compose",
    )
    return {name for name in built(root) if not name.startswith(ours)}


def manifest(root):
    return tomllib.loads(built(root)["pyproject.toml"].decode())


def test_a_build_is_a_langgraph_app_with_the_files_unchanged(mda, root):
    make_project(root, {"instructions.md": "\ufeffBe kind.\r\n", "sandbox/setup.sh": "true"})
    (root / "sandbox/setup.sh").chmod(0o755)
    mda("build", root)
    first = built(root)
    config = json.loads(first["langgraph.json"])
    assert config["graphs"] == {"shop": "./_mda_entry.py:agent"}
    assert "auth" not in config
    assert first["instructions.md"] == "\ufeffBe kind.\r\n".encode()
    assert os.access(root / ".mda/build/sandbox/setup.sh", os.X_OK)
    mda("build", root)
    assert built(root) == first

    (root / "instructions.md").unlink()
    write(root / "identity.py", "from elsewhere import identity")
    mda("build", root)
    assert "auth" in json.loads(built(root)["langgraph.json"])
    assert "instructions.md" not in built(root)


def test_ignored_folders_and_secrets_stay_out(mda, root):
    folders = (
        "node_modules",
        ".git",
        ".deepagents",
        "memories",
        "dist",
        "build",
        "__pycache__",
    )
    secrets = (
        ".env",
        ".env.local",
        "tools/.ENV",
        "prod.env",
        "certs/server.key",
        ".npmrc",
        ".aws/credentials",
    )
    kept = {"tools/build.py": "", "skills/build/SKILL.md": "", "data/env.txt": ""}
    kept |= {"tools/build/steps.py": "", "data/memories/faq.md": "", "web/dist/app.js": ""}
    make_project(root, kept | {"py311/pyvenv.cfg": "hush", "notes.txt~": "hush"})
    (root / "outbox").mkdir()
    make_project(root, dict.fromkeys((*secrets, *(f"{folder}/x" for folder in folders)), "hush"))
    os.mkfifo(root / "pipe")
    output = mda("build", root)
    assert copied(root) == {"agent.py", *kept}
    for name in (
        ".deepagents",
        "memories",
        "dist",
        "build",
        "py311",
        "pipe",
        ".env.local",
        "certs/server.key",
    ):
        assert f"note: {name} is left out" in output
    usual = output.partition("; left out: ")[2].splitlines()[0].removesuffix(".").split(", ")
    assert {".env", ".git", "__pycache__", "node_modules", "notes.txt~", "outbox/ (empty)"} <= set(usual)


def test_links_are_followed_only_to_what_would_be_copied_anyway(mda, root, tmp_path):
    write(tmp_path / "outside/private.txt", "hush")
    make_project(root, {".env": "hush", ".git/config": "hush", "data/a.txt": "fine"})
    links = {
        "file": "../outside/private.txt",
        "folder": "../outside",
        "keys.txt": ".env",
        "chain": "keys.txt",
    }
    links |= {"git.txt": ".git/config", "data/up": "..", "loop": "loop", "broken": "nothing"}
    for name, target in (links | {"same.txt": "data/a.txt", "again": "data"}).items():
        (root / name).symlink_to(target)
    output = mda("build", root)
    assert copied(root) == {"agent.py", "data/a.txt", "same.txt", "again/a.txt"}
    assert not any(path.is_symlink() for path in (root / ".mda").rglob("*"))
    assert all(f"{name} is left out" in output for name in links)


def test_an_identity_that_cannot_be_copied_stops_the_build(mda, root, tmp_path):
    (root / "identity.py").symlink_to(write(tmp_path / "shared.py", "identity = 1"))
    assert "identity.py can't go in the build: it is a link out" in mda("build", root, code=1)


def test_dependencies_gain_us_and_what_the_agent_imports(mda, root):
    pyproject = """\ufeff[project]
name = "shop"
requires-python = ">=3.9"
dependencies = ["Managed_DeepAgents==0.4.0", "benthic[modal]", "six", "inner", "outer"]
optional-dependencies = {more = ["managed-deepagents", "attrs"]}
[dependency-groups]
dev = ["managed-deepagents"]
[tool.uv.sources]
benthic = {git = "https://example.test/b"}
inner = {path = "libs/inner"}
outer = {path = "../outer"}
"""
    agent = AGENT.replace("openai:gpt-5.5", "cohere:command") + "from tools import team"
    files = {
        "tools/team.py": "from .more import x",
        "tools/more.py": "import deepagents.backends\nx = {'model': 'bedrock:a'}\ny = {'model': 'xai:a'}",
    }
    files |= {"sandbox/__init__.py": "sandbox = define_sandbox('daytona')"}
    mda("build", make_project(root, {"pyproject.toml": pyproject, "agent.py": agent, **files}))
    written = manifest(root)
    *others, ours = written["project"]["dependencies"]
    assert others == ["six", "inner", "outer", "deepagents", "langchain-aws", "langchain-cohere"]
    assert ours.startswith("benthic[daytona,modal]==")
    assert "+" in ours
    assert written["project"]["optional-dependencies"] == {"more": ["attrs"]}
    assert ">=3.11" in written["project"]["requires-python"]
    assert "dependency-groups" not in written
    sources = written["tool"]["uv"]["sources"]
    assert sources["benthic"]["path"] in built(root)
    assert (sources["inner"]["path"], sources["outer"]["path"]) == ("libs/inner", str(root.parent / "outer"))


def test_schedules_are_read_and_nothing_is_run(mda, root, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    digest = "ZONE: str = 'Asia/Tokyo'\nBASE = {'timezone': ZONE}\nZONE = 'UTC'\n"
    digest += (
        "import managed_deepagents as m\nschedule = m.define_schedule(cron='0 8 * * 1', prompt='Go', **BASE)"
    )
    files = {"schedules/digest.py": trap + digest, "schedules/__init__.py": "", "schedules/old/x.py": "?"}
    mda("build", make_project(root, {"agent.py": trap + AGENT, **files}))
    [cron] = json.loads(built(root)["crons.json"])
    assert (cron["name"], cron["assistant_id"]) == ("digest", "shop")
    assert (cron["schedule"], cron["timezone"]) == ("0 8 * * 1", "Asia/Tokyo")
    assert cron["input"]["messages"][0]["content"] == "Go"
    assert not (tmp_path / "ran").exists()


def test_literals_read_as_python_would_run_them():
    for seed in range(100):
        rng, lines = random.Random(seed), ["A = B = 0", "A = 1", "B = 2"]

        def value(depth, rng=rng):
            if depth == 0 or rng.random() < 0.3:
                return rng.choice(["A", "B", "-3", "1.5", "None", "True", "'é\\n'", "'a' 'b'"])
            items = [value(depth - 1) for _ in range(rng.randrange(4))]
            pairs = ", ".join(f"'{rng.choice('xyz')}': {item}" for item in items)
            return rng.choice([f"[{', '.join(items)}]", f"{{{pairs}}}", f"{{'x': 0, **{{{pairs}}}}}"])

        source = "\n".join(
            [*lines, *(f"{rng.choice('AB')} = {value(2)}" for _ in range(4)), f"C = {value(3)}"]
        )
        module, ran = Module("a.py", ast.parse(source)), {}
        exec(source, ran)
        assert module.literal(module.assigned("C")) == ran["C"], source


def schedule(arguments, before=""):
    return {"schedules/a.py": f"{SCHEDULE}{before}schedule = define_schedule(cron='0 8 * * *', {arguments})"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"agent.py": AGENT + "import tools.a", "tools/a.py": "\n\ndef f(:"}, "tools/a.py:3: SyntaxError"),
        ({"agent.py": "graph = 1"}, "agent.py exports no `agent`"),
        ({"agent.py": AGENT.replace("name=", "system_prompt=")}, "agent.py:3: system_prompt is managed"),
        ({"identity.py": "ident = 1"}, "identity.py exports no `identity`"),
        ({"langgraph.json": '{"http": {"cors": {"allow_origins": ["*"]}}}'}, "allow_origins has '*'"),
        ({"langgraph.json": '{"http": {"cors": {"allow_origin": []}}}'}, "http.cors.allow_origin: Extra"),
        (
            {"schedules/a.py": "schedule = define_schedule(cron='0 0 30 2 *', prompt='a')"},
            "schedules/a.py: cron is '0 0 30 2 *', which never fires",
        ),
        ({"pyproject.toml": "[project"}, "pyproject.toml is not valid TOML"),
        ({"pyproject.toml": "project.dependencies = ['a b']"}, "project.dependencies holds something"),
        (schedule("prompt=os.environ['P']"), "schedules/a.py:2: `os.environ['P']` is not a literal"),
        (schedule("prompt=P", "P = 'a'\nif x: P = 'b'\n"), "`P` is not a literal"),
        (schedule("input=P", "P = {'m': []}\nP['m'].append(1)\n"), "`P` is not a literal"),
        (schedule("input=P", "P = [1]\n" + "P = [P, P]\n" * 40), "more than 100,000 parts"),
        (schedule("promt='a'"), "no field 'promt'. Did you mean 'prompt'?"),
        (schedule("prompt='a', timezone='Mars'"), "schedules/a.py:2: timezone is 'Mars'"),
    ],
)
def test_a_failed_build_names_the_cause_and_leaves_the_last_good_one(mda, root, files, message):
    mda("build", root)
    good = contents(root / ".mda")
    assert message in mda("build", make_project(root, files), code=1)
    assert contents(root / ".mda") == good


def test_a_disk_that_fills_up_leaves_the_last_good_build(mda, root, monkeypatch):
    def full(source, target):
        raise OSError(28, "No space left on device", str(target))

    mda("build", root)
    good = contents(root / ".mda")
    monkeypatch.setattr(shutil, "copy", full)
    assert "No space left" in mda("build", root, code=1)
    assert contents(root / ".mda") == good


@pytest.mark.parametrize("out", [".mda/build", "../out"])
def test_a_rebuild_leaves_a_servers_data_where_it_is(mda, root, out):
    mda("build", make_project(root, {"stale.txt": ""}), "--out", folder := root / out)
    data = [write(folder / name, "kept") for name in (".mda/data/server.db", ".langgraph_api/store.pckl")]
    write(folder / ".env", "KEY=1")
    (root / "stale.txt").unlink()
    before = folder.stat()
    mda("build", root, "--out", folder)
    assert [file.read_text() for file in data] == ["kept", "kept"]
    assert os.path.samestat(folder.stat(), before) and not (folder / "stale.txt").exists()
    assert (folder / ".env").exists() == (out == "../out")


def test_a_rebuild_in_out_removes_only_what_a_build_put_there(mda, root, tmp_path):
    out = tmp_path / "out"
    mda("build", make_project(root, {"old/a.txt": "", "data/shop.db": ""}), "--out", out)
    mine = (".git/HEAD", "compose.override.yaml", ".env.production", "threads/server.db", "data/orders.csv")
    for name in (*mine, "uv.lock", "data/shop.db-wal"):
        write(out / name, "mine")
    (root / "old/a.txt").unlink()
    (root / "old").rmdir()
    mda("build", make_project(root, {"old": "now a file"}), "--out", out)
    mda("build", root)
    assert contents(out) == built(root) | dict.fromkeys(mine, b"mine")

    before = contents(out)
    output = mda("build", make_project(root, {"data/orders.csv": "", "a.txt": ""}), "--out", out, code=1)
    assert "data/orders.csv" in output and contents(out) == before


def test_a_rebuild_in_out_reaches_nothing_outside_it(mda, root, tmp_path):
    out, notes = tmp_path / "out", write(tmp_path / "documents/notes.txt", "mine")
    mda("build", root, "--out", out)
    (out / "link").symlink_to(notes.parent)
    marker = json.loads((out / "_mda_build.json").read_text())
    marker["files"] += [str(notes), "../documents/notes.txt", "link/notes.txt", ".", ".."]
    write(out / "_mda_build.json", json.dumps(marker))
    mda("build", root, "--out", out)
    assert "link/new.txt" in mda("build", make_project(root, {"link/new.txt": ""}), "--out", out, code=1)
    assert contents(notes.parent) == {"notes.txt": b"mine"}
    write(out / "_mda_build.json", "{")
    assert "is damaged" in mda("build", root, "--out", out, code=1)


def test_the_work_folder_may_be_a_link_to_another_disk(mda, root, tmp_path):
    (tmp_path / "disk").mkdir()
    (root / ".mda").symlink_to(tmp_path / "disk")
    for text in ("Old.", "New."):
        mda("build", make_project(root, {"instructions.md": text}))
    assert (tmp_path / "disk/build/instructions.md").read_text() == "New."


def test_a_swap_that_fails_halfway_is_undone(mda, root, monkeypatch):
    def rename(source, target):
        if (source.parent.name, source.name) == ("new", "langgraph.json"):
            raise OSError(5, "Input/output error", str(target))
        really_rename(source, target)

    mda("build", root)
    good = contents(root / ".mda")
    really_rename = os.rename
    monkeypatch.setattr(os, "rename", rename)
    assert "Input/output error" in mda("build", make_project(root, {"instructions.md": "New."}), code=1)
    assert contents(root / ".mda") == good


def test_files_that_do_less_than_they_seem_to_get_a_note(mda, root):
    files = {"requirements.txt": "", "schedules/daily/a.py": "", "langgraph.json": '{"graphs": {}}'}
    output = mda("build", make_project(root, files))
    assert all(name in output for name in files)


def test_python_that_the_agent_never_imports_may_be_anything(mda, root):
    mda("build", make_project(root, {"skills/a/template.py": "def {{name}}("}))
    assert "skills/a/template.py" in copied(root)


def test_an_oversized_project_is_refused_by_naming_what_is_large(mda, root):
    with write(root / "data/dump.bin", "").open("wb") as file:
        file.truncate(201 * 2**20)
    output = mda("build", root, code=1)
    assert "The build exceeds 200 MB" in output
    assert "data (201 MB)" in output


@pytest.mark.parametrize("command", ["build", "dev"])
def test_a_path_that_is_no_project_is_explained(mda, root, tmp_path, command):
    assert "project root shop/agent.py is not a directory" in mda(command, "shop/agent.py", code=1)
    assert "no agent entry file found" in mda(command, code=1)
    assert not (tmp_path / ".mda").exists()


def test_out_replaces_only_an_earlier_build(mda, root, tmp_path):
    for _ in range(2):
        mda("build", root, "--out", root / "out")
    assert not any(name.startswith("out/") for name in contents(root / "out"))
    notes = write(tmp_path / "documents/notes.txt", "mine")
    assert "not an earlier build" in mda("build", root, "--out", notes.parent, code=1)
    assert "holds the project itself" in mda("build", root, "--out", root, code=1)
    assert notes.read_text() == "mine"
