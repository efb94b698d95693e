"""What a run takes for its project, and what that project can't reach."""

import os
import subprocess
import sys

import pytest

from benthic.settings.paths import ProjectContext
from support.confined import commit_all
from support.dcode import DCODE, write
from support.knowledge import add_skill
from support.mda import MDA, Dev, make_project
from support.model_server import Call

OWN_MODEL = """
from langchain_core.language_models import FakeListChatModel
class Mine(FakeListChatModel):
    responses: list = ["Mine."]
    def bind_tools(self, *_, **__):
        return self
"""


def test_a_repository_of_dotfiles_does_not_make_home_the_project(dcode, server, home):
    write(home / ".gitignore", "*\n")
    commit_all(home)
    tool, tax = home / "scratch/tool", home / "Documents/tax.txt"
    add_skill(tool / ".deepagents/skills", "dive", "Goes down")
    server.script(
        [Call("write_file", file_path=str(path), content="x") for path in (tax, tool / "a.txt")], "Done."
    )
    assert "refused: write_file" in dcode("-n", "go", cwd=tool).stderr
    assert not tax.exists() and (tool / "a.txt").exists() and "Goes down" in server.requests[0].system


@pytest.mark.parametrize(
    ("repository", "start", "root"),
    [
        ("top/me/code", "top/me/code/src", "top/me/code"),
        ("top/me", "top/me", "top/me"),
        ("top", "top/me/notes", "top/me/notes"),
        ("top", "top/me", "top/me"),
        ("top", "top/src", "top"),
    ],
)
def test_the_search_for_a_project_stops_at_home(tmp_path, monkeypatch, repository, start, root):
    (tmp_path / repository / ".git").mkdir(parents=True)
    (tmp_path / "link").symlink_to("top/me")
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    assert ProjectContext.from_user_cwd(tmp_path / start).root == tmp_path.resolve() / root


@pytest.mark.parametrize(
    ("flags", "advice"), [((), "--auto-approve"), (("--mode", "confined"), "--mode auto"), (("-y",), None)]
)
def test_a_headless_run_needs_a_flag_to_change_the_global_instructions(dcode, server, home, flags, advice):
    rules = write(home / ".deepagents/agent/AGENTS.md", "Use tabs.\n")
    memory = rules.parent / "memories/style.md"
    server.script(
        Call("read_file", file_path=str(rules)),
        [Call("write_file", file_path=str(file), content="Use spaces.\n") for file in (rules, memory)],
        "Done.",
    )
    stderr = dcode("-n", "go", *flags).stderr
    assert rules.read_text() == ("Use tabs.\n" if advice else "Use spaces.\n") and memory.exists()
    assert not advice or f"AGENTS.md (to allow it, pass {advice})" in stderr


def plant(folder, *modules):
    for name in modules:
        write(folder / f"{name}.py", f"raise SystemExit('the project ran as {name}')\n")


@pytest.mark.parametrize("entry", ["src", "{project}/src", "/nowhere::src/"])
def test_pythonpath_is_for_the_projects_commands_alone(dcode, server, project, entry):
    # Nothing here is called `brotli` or `winreg`, but libraries try to import them.
    plant(project / "src", "queue", "typing", "benthic/__init__", "httpx", "brotli", "winreg")
    entry = entry.format(project=project)
    server.script(Call("execute", command="echo $PYTHONPATH"), "Done.")
    dcode("-y", "-n", "go", env={"PYTHONPATH": entry})
    assert server.requests[-1].results[0].startswith(f"{entry}\n")


@pytest.mark.parametrize("command", [DCODE, DCODE.removesuffix("dcode") + "deepagents", MDA])
def test_no_command_is_shadowed_and_pythons_own_folders_may_be_repeated(project, command):
    plant(project, "argparse", "typing", "benthic/__init__")
    own = [entry for entry in sys.path if entry.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"))]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([".", *own])}
    assert b"benthic" in subprocess.check_output([command, "--version"], cwd=project, env=env)


def test_a_model_class_outside_the_project_is_still_found(dcode, home, tmp_path):
    write(tmp_path / "lib/own_model.py", OWN_MODEL)
    write(home / ".deepagents/config.toml", '[models.providers.own]\nclass_path = "own_model:Mine"\n')
    done = dcode("-M", "own:any", "-q", "-n", "go", env={"PYTHONPATH": str(tmp_path / "lib")})
    assert done.stdout == "Mine.\n"


def test_the_imports_of_a_users_own_module_run_at_once(dcode, home, tmp_path):
    write(tmp_path / "own/registers.py", f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    write(tmp_path / "own/own_model.py", "import registers\n")
    write(home / ".deepagents/config.toml", '[models.providers.own]\nclass_path = "own_model:Mine"\n')
    dcode("--model", "own:any", "-n", "Hi", env={"PYTHONPATH": str(tmp_path / "own")}, code=1)
    assert (tmp_path / "ran").exists()


def test_a_served_agent_imports_from_pythonpath_but_its_server_is_not_shadowed(tmp_path, server):
    plant(tmp_path / "lib", "queue", "httpx")
    write(tmp_path / "lib/prices.py", "")
    root = make_project(tmp_path.resolve() / "shop")
    write(root / "agent.py", "import prices\n" + (root / "agent.py").read_text())
    with Dev(root, env=server.env("responses") | {"PYTHONPATH": str(tmp_path / "lib")}) as dev:
        assert dev.ready().client().threads.create()
