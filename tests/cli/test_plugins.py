import json
import subprocess

import pytest

from benthic.base.errors import BenthicError
from benthic.knowledge.plugins import add_plugins, remove_plugins
from benthic.mcp.config import McpOptions, choose_mcp
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext, UserPaths
from benthic.settings.plugins import installed_plugins
from support import mcp_server
from support.dcode import write
from support.knowledge import add_skill, knowledge_at, link
from support.model_server import Call


def manifest(folder, file="plugin", **fields):
    write(folder / f".claude-plugin/{file}.json", "\ufeff" + json.dumps(fields))
    return folder


def commit(folder):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"]):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], cwd=folder, check=True
        )
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


@pytest.fixture
def kit(tmp_path):
    folder = tmp_path / "kit"
    hook = {"type": "command", "command": 'cat "${CLAUDE_PLUGIN_ROOT}/greeting"'}
    manifest(folder, name="kit", version="1.0", hooks={"SessionStart": [{"hooks": [hook]}]}, lspServers={})
    write(folder / "greeting", "hello-from-hook")
    write(folder / "commands/ship.md", "Ship $0 with ${CLAUDE_PLUGIN_ROOT}/greeting")
    write(
        folder / "agents/critic.md",
        "---\ndescription: Judges\ntools: mcp__plugin_kit_box__facts\n---\nJudge.",
    )
    write(folder / ".mcp.json", json.dumps({"box": mcp_server.entry()}))
    add_skill(folder / "skills", "tidy")
    return folder


@pytest.fixture
def add(home):
    def add(source, *names):
        return [plugin.name for plugin in add_plugins(UserPaths(home), str(source), names, add.notes.append)]

    add.notes = []
    return add


def test_a_plugin_is_added_trusted_used_and_removed(dcode, server, home, project, kit, tmp_path):
    write(home / ".deepagents/config.toml", "[mcp]\nstartup_wait = 100\n")
    commit(kit)
    added = dcode("plugins", "add", kit.as_uri()).stdout
    assert "1 skill, 1 command, 1 subagent, hooks (not trusted yet), MCP servers (not trusted yet)" in added
    assert "lspServers (not supported)" in added and "dcode trust" in added
    settings = load_settings(ProjectContext.from_user_cwd(project), trusted_kinds=["hooks"])
    assert settings.hooks == choose_mcp(settings, McpOptions(trust_project=True)).servers == ()

    dcode("trust", "--yes", cwd=tmp_path)
    server.script(
        Call("task", description="job", subagent_type="critic"), Call("box_facts"), "Seen.", "Done."
    )
    dcode("-n", "/ship v2", env={"TMPDIR": str(tmp_path)})
    (plugin,), first = installed_plugins(UserPaths(home)), server.requests[0]
    assert f"Ship v2 with {plugin.folder}/greeting" in first.text and "hello-from-hook" in first.text
    assert "kit:tidy" in first.system and server.requests[1].tools == ["box_facts"]
    env = json.loads(server.requests[2].results[0])["env"]
    assert (env["CLAUDE_PLUGIN_ROOT"], env["TMPDIR"]) == (str(plugin.folder), str(tmp_path))

    dcode("plugins", "add", kit.as_uri())
    assert "hooks (not trusted yet)" in dcode("plugins", "list").stdout
    assert "Removed kit" in dcode("plugins", "remove", "KIT").stdout
    assert knowledge_at(project).skills() == [] and list(plugin.folder.parent.glob("kit*")) == []


def test_a_marketplace_gives_what_it_holds_and_fetches_only_what_is_named(add, home, project, kit, tmp_path):
    pinned = commit(kit)
    add_skill(kit / "skills", "later")
    commit(kit)
    market = tmp_path / "market"
    for name in ("pdf", "xlsx"):
        add_skill(market / "skills", name)
    write(market / "plugins/hello/commands/hi.md", "Say hi")
    entries = [
        {"name": "documents", "source": "./", "skills": ["./skills/pdf", "../kit/skills"]},
        {"name": "hello", "source": "hello"},
        {"name": "kit", "source": {"source": "url", "url": kit.as_uri(), "sha": pinned}},
    ]
    manifest(market, "marketplace", name="shop", metadata={"pluginRoot": "./plugins"}, plugins=entries)
    assert add(market) == ["documents", "hello"]
    assert "'../kit/skills'" in add.notes[0] and add.notes[1].endswith("command: kit")
    assert add(market, "kit") == ["kit"]
    assert [skill.name for skill in knowledge_at(project).skills()] == ["documents:pdf", "kit:tidy"]
    with pytest.raises(BenthicError, match="dcode plugins remove kit"):
        add(kit)
    with pytest.raises(BenthicError, match="It has: documents, hello, kit"):
        add(market, "nope")
    assert len(remove_plugins(UserPaths(home), "shop")[0]) == 3


def test_nothing_outside_a_plugin_is_copied(add, home, kit):
    link(kit / "commands/leak.md", write(home / "diary.md", "private text"))
    link(kit / "commands/again.md", "ship.md")
    link(kit / "skills/loop", "..")
    add(kit)
    (plugin,) = installed_plugins(UserPaths(home))
    assert sorted(file.name for file in plugin.folder.glob("commands/*")) == ["again.md", "ship.md"]
    assert len(add.notes) == 2 and not any(file.is_symlink() for file in plugin.folder.rglob("*"))


@pytest.mark.parametrize(
    ("file", "content", "problem"),
    [
        ("README.md", "", "is not a plugin"),
        (".claude-plugin/plugin.json", "{,}", "not valid JSON"),
        (".claude-plugin/plugin.json", '{"name": "../up"}', "can't be a plugin's name"),
        (
            ".claude-plugin/marketplace.json",
            '{"plugins": [{"name": "a", "source": "../"}]}',
            "not a folder of",
        ),
        (
            ".claude-plugin/marketplace.json",
            '{"plugins": [{"name": "a", "source": {"source": "npm"}}]}',
            "git URL",
        ),
        (".claude-plugin/marketplace.json", '{"plugins": 3}', "must be a list"),
    ],
)
def test_a_bad_source_installs_nothing(add, home, tmp_path, file, content, problem):
    write(tmp_path / "source" / file, content)
    with pytest.raises(BenthicError) as raised:
        add(tmp_path / "source")
    assert problem in " ".join([str(raised.value), *add.notes])
    assert installed_plugins(UserPaths(home)) == []


def test_a_source_that_is_not_there(add, tmp_path):
    with pytest.raises(BenthicError, match="neither a folder nor a git URL"):
        add("owner/repo")
    with pytest.raises(BenthicError, match="Can't fetch"):
        add((tmp_path / "gone").as_uri())
