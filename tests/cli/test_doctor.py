import re

from support import mcp_server
from support.dcode import write
from support.mcp_setup import write_servers


def findings(done, level):
    return "\n".join(re.findall(rf"^{level} +(.*(?:\n .*)*)", done.stdout, re.MULTILINE))


def test_a_sound_setup_passes_and_nothing_is_changed_called_or_shown(dcode, server, home, project):
    write(project / ".deepagents/skills/dive/SKILL.md", "---\nname: dive\ndescription: Go down\n---\n")
    write_servers(home / ".deepagents", mine=mcp_server.entry())
    done = dcode("doctor")
    good = findings(done, "ok")
    assert "openai:gpt-5.2 is set up, with the key in OPENAI_API_KEY" in good
    assert "1 skill, 0 commands, 0 subagents and 0 plugins" in good and "mine connected, with 6 tools" in good
    assert "0 problems" in done.stdout and "Confined mode" in done.stdout
    assert server.key not in done.stdout and not server.requests
    assert not (home / ".deepagents/agent").exists()


def test_every_fault_is_named_with_its_fix_in_one_run(dcode, home, project):
    config = '[shell]\nallowlist = ["ls"]\n[undo]\nenabled = "no"\n[ui]\n[mcp]\ndisabled_servers = "idle"\n'
    write(home / ".deepagents/config.toml", config + "[models.providers.mine]\nbaseurl = 'x'\n")
    write(project / ".deepagents/skills/dive/SKILL.md", "No frontmatter.")
    write(project / ".deepagents/agents/scout/AGENTS.md", "---\ndescription: Looks\nmodel: claude-x\n---\n")
    write_servers(home / ".deepagents", gone={"command": "no-such-program"}, idle=mcp_server.entry())
    write_servers(project, theirs={"command": "touch", "args": ["started"]})
    done = dcode("doctor", wire=None, env={"PATH": str(project), "LANGSMITH_TRACING": "true"}, code=1)
    for expected in (
        "undo.enabled must be true or false",
        "Set OPENAI_API_KEY",
        "needs ANTHROPIC_API_KEY",
        "no-such-program",
        f"Its entry is in {home}/.deepagents/.mcp.json",
    ):
        assert expected in findings(done, "fail")
    for expected in (
        "shell.allowlist is ignored. Did you mean allow_list?",
        "models.providers.mine.baseurl is ignored. Did you mean base_url?",
        "ui is ignored. Remove it, unless",
        "Set LANGSMITH_API_KEY",
        "it needs a `description:`",
        "`dcode trust`",
        "Install ripgrep",
    ):
        assert expected in findings(done, "warn")
    assert "idle: Turned off" in findings(done, "ok") and not (project / "started").exists()


def test_unreadable_settings_and_values_out_of_range(dcode, home):
    file = write(home / ".deepagents/config.toml", "[shell\n")
    assert f"{file} is not valid TOML" in findings(dcode("doctor", code=1), "fail")
    write(file, "[undo]\nmax_disk_mb = 0\n")
    failed = findings(dcode("doctor", "--model", "gemini-3", code=1), "fail")
    assert "max_disk_mb must be 1 or more" in failed and "needs GOOGLE_API_KEY" in failed
