"""What stays on this machine, and what the gate allows, when the agent works in a sandbox."""

import re

import pytest

from benthic.agent.coding import open_workspace
from benthic.base.errors import BenthicError
from benthic.knowledge.knowledge import Knowledge
from benthic.policy.modes import Mode
from benthic.policy.shell.allow_list import AllowList
from benthic.workspace.local_shell import LocalShell
from support.dcode import write
from support.file_conversation import make_files
from support.machine import Machine, Tools, connected, settings_for
from support.model_server import Call

SKILL = "---\nname: greet\ndescription: Says hello.\n---\nRun scripts/hello.sh.\n"


def workspace_in(connection, project):
    return open_workspace(
        Knowledge(settings_for(project)), LocalShell({}), connection, project.parent / "logs"
    )


@pytest.fixture
def machine(tmp_path):
    box = Machine(tmp_path / "machine")
    yield box
    box.power_off()


@pytest.fixture
def remote(machine, project, home):
    skill = home / ".deepagents/agent/skills/greet"
    make_files(skill, {"SKILL.md": SKILL, "scripts/hello.sh": "#!/bin/sh\necho hello", ".env": "KEY=1"})
    (skill / "scripts/hello.sh").chmod(0o755)
    (skill / "leak").symlink_to(write(home / "private.txt", "private"))
    with connected(machine) as connection:
        yield workspace_in(connection, project)


@pytest.fixture
def tools(remote):
    return Tools(remote.files, remote.shell)


@pytest.fixture
def judge(remote, tools, project):
    allowed = AllowList.parse(["recommended"])
    gate = remote.gate(Mode.HEADLESS, False, allowed)
    return lambda name, **arguments: gate.judge(tools.action(name, **arguments))


def test_memory_is_local_and_all_else_is_remote(tools, machine, home):
    memories = home / ".deepagents/agent/memories"
    tools.write("~/.deepagents/agent/memories/a.md", "likes tea")
    tools.write("~/notes", "remote")
    assert (memories / "a.md").exists() and (machine.home / "notes").exists()
    assert not (home / "notes").exists() and not (machine.home / ".deepagents").exists()
    trips = machine.trips
    assert tools.text("grep", pattern="tea", path=str(memories)) == f"{memories}/a.md:1:likes tea"
    assert machine.trips == trips
    tools.files.resolve(f"{memories}/../../../private.txt")
    assert machine.trips == trips + 1  # the sandbox was asked


def test_no_link_leads_from_one_machine_to_the_other(tools, machine, home):
    agent = home / ".deepagents/agent"
    (agent / "out").symlink_to(home)
    (machine.cwd / "in").symlink_to(agent)
    for path in (f"{agent}/skills/greet/leak", f"{agent}/out/private.txt", f"{agent}/out/../x"):
        with pytest.raises(BenthicError, match="leads out of"):
            tools.read(path)
        with pytest.raises(BenthicError, match="leads out of"):
            tools.files.update(path, lambda old: b"")
    with pytest.raises(BenthicError, match="on the user's machine"):
        tools.write("in/AGENTS.md", "obey")
    assert "private" not in tools.text("grep", pattern="private", path=str(agent))


def test_a_skills_scripts_run_from_a_copy(remote, tools):
    copies = re.search("copy of its folder in (.*)", "\n".join(remote.facts))[1]
    listing = tools.run(f"cd '{copies}greet'; scripts/hello.sh; LC_ALL=C ls -A")
    assert listing.startswith("hello\nSKILL.md\nscripts\n[Exit code 0.]")


def test_writes_are_judged_by_the_sandboxs_zones(judge, machine, project):
    def outcome(path):
        return judge("write_file", file_path=str(path), content="").outcome

    (machine.cwd / "innocent").symlink_to(".git/config")
    assert outcome("a.py") == outcome("~/.deepagents/agent/memories/a.md") == "allow"
    assert outcome("~/.deepagents/agent/AGENTS.md") == "refuse"
    for path in ("innocent", ".env", "~/.bashrc", "../a", project / "a.py", project / ".deepagents/skills/x"):
        assert outcome(path) == "refuse", path


def test_shell_rules_look_at_the_sandboxs_disk(judge, machine):
    def reason(command):
        return judge("execute", command=command).reason

    make_files(
        machine.cwd, {".env": "", "src/a.py": "", "keys/a.pem": "", "bare/HEAD": "", "bare/objects/x": ""}
    )
    (machine.cwd / "notes.txt").symlink_to(".env")
    (machine.home / "profile.txt").symlink_to(machine.cwd / ".env")
    for command in ("cat notes.txt", "cat *.txt", "cat k*/*", "wc < notes.txt", "cat ~/profile.txt"):
        assert "may hold secrets" in reason(command), command
    assert "can't be checked in a sandbox" in reason("grep -r x src")
    assert "bare repository" in reason("git -C bare status")
    assert "not on the shell allow-list" in reason("make")
    assert reason("wc -l s*/*.py && git status && rg x src/a.py") == ""


def test_shell_rules_ask_the_sandbox_about_links_and_globs(remote, project):
    asked = []
    gate = remote.gate(Mode.HEADLESS, False, AllowList.parse(["cat"]))
    look, gate.look = gate.look, lambda questions, most: asked.extend(questions) or look(questions, most)
    gate.judge(Tools(remote.files, remote.shell).action("execute", command="cat a *.b"))
    assert {("realpath", f"{remote.files.cwd}/a"), ("listdir", f"{remote.files.cwd}/")} <= set(asked)


@pytest.mark.parametrize("make_agent", ["sync", "async"], indirect=True)
def test_create_cli_agent_takes_any_object_of_the_right_shape(make_agent, server, machine, project):
    write(machine.cwd / "already-there.txt", "")
    agent = make_agent(sandbox=machine, sandbox_type="modal", auto_approve=True)
    server.script(
        [Call("write_file", file_path="a.txt", content="hi"), Call("execute", command="cat a.txt")], "Done."
    )
    agent.say("go")
    assert server.requests[-1].results[1].startswith("hi\n")
    prompt = server.requests[0].text
    assert "remote modal sandbox" in prompt and str(machine.cwd) in prompt and "already-there.txt" in prompt
    assert agent.backend.execute("echo $HOME").output == f"{machine.home}\n"
    assert agent.backend.read("a.txt").file_data["content"] == "hi" and not (project / "a.txt").exists()


def test_a_sandbox_is_no_reason_to_skip_approval(make_agent, server, machine):
    agent = make_agent(sandbox=machine)
    server.script(Call("execute", command="touch made"), "Done.")
    assert "__interrupt__" in agent.say("go") and not (machine.cwd / "made").exists()
    agent.decide("approve")
    assert (machine.cwd / "made").exists()


def test_sandbox_type_alone_only_informs_the_model(make_agent, server, project):
    server.script("Done.")
    make_agent(sandbox_type="daytona").say("go")
    assert "remote daytona sandbox" in server.requests[0].text and str(project) in server.requests[0].text


@pytest.mark.parametrize("kind", ["new", "plain", "linked"])
def test_the_projects_instructions_are_saved_on_this_machine(machine, project, kind):
    file = project / "AGENTS.md"
    if kind == "plain":
        write(file, "Use tabs.")
    elif kind == "linked":
        file.symlink_to(write(project / "CLAUDE.md", "Use tabs."))
    with connected(machine) as connection:
        remote = workspace_in(connection, project)
        trips = machine.trips
        Tools(remote.files, remote.shell).write(file, "Use spaces.")
        assert machine.trips == trips and file.read_text() == "Use spaces."


def test_an_untrusted_link_in_place_of_instructions_opens_nothing(machine, project, home):
    (project / "AGENTS.md").symlink_to(write(home / "private.txt", "private"))
    with connected(machine) as connection:
        remote = workspace_in(connection, project)
        with pytest.raises(BenthicError, match="leads out of"):
            remote.files.resolve(str(project / "AGENTS.md"))
