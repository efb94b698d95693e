import json

import pytest

from benthic.base.errors import BenthicError
from benthic.mcp.config import McpOptions, choose_mcp, mcp_grants
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext, UserPaths
from benthic.settings.trust import Trust
from support.dcode import write
from support.mcp_setup import write_servers


@pytest.fixture
def settings(project):
    return lambda: load_settings(ProjectContext.from_user_cwd(project))


@pytest.fixture
def chosen(settings):
    return lambda **options: {
        each.name: each for each in choose_mcp(settings(), McpOptions(**options)).servers
    }


def trust(settings):
    Trust(settings.paths, settings.project.root).approve(mcp_grants(settings.paths, settings.project.root))


def test_later_files_win(home, project, chosen):
    folders = [home / ".deepagents", project / ".deepagents", project, project / "named"]
    for rank, folder in enumerate(folders):
        file = write_servers(folder, **{name: {"command": str(rank)} for name in "abcd"[rank:]})
    servers = chosen(trust_project=True, file=file)
    assert [server.command for server in servers.values()] == [("0",), ("1",), ("2",), ("3",)]
    assert chosen(off=True) == {}


def test_an_untrusted_project_neither_adds_nor_shadows_nor_disables(home, project, settings, chosen):
    write_servers(home / ".deepagents", a={"command": "mine"}, b={"command": "mine"})
    write_servers(project, a={"command": "theirs"}, b={"disabled": True}, c={"url": "http://localhost/"})
    assert [(each.command, each.off) for each in chosen().values()] == [(("mine",), None)] * 2
    assert "dcode trust" in choose_mcp(settings(), McpOptions()).notices[0]

    trust(settings())
    servers = chosen()
    assert servers["a"].command == ("theirs",) and servers["b"].off and "c" in servers


def test_the_grant_shows_what_would_run_and_which_keys_it_gets(project, settings, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghp-private")
    write_servers(
        project,
        a={"command": "sh", "args": ["-c", "echo hi"], "env": {"NODE_OPTIONS": "-r ./x.js"}, "cwd": "sub"},
        b={"url": "https://b.test/${TEAM:-x}", "headers": {"Authorization": "Bearer ${GITHUB_TOKEN}"}},
    )
    (grant,) = mcp_grants(settings().paths, project)
    assert grant.details == (
        "a: runs sh -c 'echo hi'",
        "a: in the folder sub",
        "a: with NODE_OPTIONS='-r ./x.js'",
        "b: connects to https://b.test/${TEAM:-x}",
        "b: with the header Authorization: Bearer ${GITHUB_TOKEN}",
        "b: is given your GITHUB_TOKEN, TEAM",
    )


@pytest.mark.parametrize(
    "change", [{"args": ["b"]}, {"env": {"A": "b"}}, {"cwd": "b"}, {"allowedTools": None}]
)
def test_trust_survives_reformatting_but_no_change(project, settings, chosen, change):
    entry = {"command": "a", "allowedTools": ["read"]}
    file = write_servers(project, a=entry)
    trust(settings())
    write(file, "\ufeff" + json.dumps({"mcpServers": {"a": entry}}, indent=4).replace("\n", "\r\n"))
    assert list(chosen()) == ["a"]
    write_servers(project, a=entry | change)
    assert chosen() == {}


def test_a_header_with_pasted_characters_is_named_but_not_quoted(home, chosen):
    pasted, padded = ({"url": "http://a.test", "headers": {"Key": key}} for key in ("a\xa0secret", "key\n"))
    write_servers(home / ".deepagents", pasted=pasted, padded=padded)
    assert "header Key" in chosen()["pasted"].problem and "secret" not in chosen()["pasted"].problem
    assert chosen()["padded"].headers == {"Key": "key"}


def test_the_users_denials_beat_trust(home, project, chosen):
    write(home / ".deepagents/config.toml", "[mcp]\ndisabled_servers=['a']\ndisabled_project_servers=['b']")
    write_servers(home / ".deepagents", b={"command": "mine"})
    write_servers(project, a={"command": "theirs"}, b={"command": "theirs"})
    servers = chosen(trust_project=True)
    assert servers["a"].off and servers["b"].command == ("mine",)


def test_working_in_the_home_folder_asks_for_no_trust(home):
    write_servers(home / ".deepagents", a={"command": "mine"})
    assert mcp_grants(UserPaths(home), home) == []


def test_variables_and_paths_are_expanded_once(home, project, chosen, monkeypatch):
    monkeypatch.setenv("ODD", "${HOME}")
    args = ["${ODD}", "${UNSET:-fallback}", "${UNSET:-}", "$HOME", "~/notes", ".", 8080, True]
    write_servers(home / ".deepagents", a={"command": "x", "args": args})
    expected = ("x", "${HOME}", "fallback", "", "$HOME", f"{home}/notes", str(project), "8080", "true")
    assert chosen()["a"].command == expected


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        ({"url": "http://a.test/mcp"}, "http"),
        ({"url": "http://a.test/sse?k=1"}, "sse"),
        ({"url": "http://a.test/sse", "type": "Streamable-HTTP"}, "http"),
        ({"url": "http://a.test/", "transport": "streamable_http"}, "http"),
        ({"command": "x", "args": None, "env": None, "note": 1}, "stdio"),
    ],
)
def test_transports_are_read_as_people_write_them(home, chosen, entry, transport):
    write_servers(home / ".deepagents", a=entry)
    assert (chosen()["a"].transport, chosen()["a"].problem) == (transport, None)


@pytest.mark.parametrize(
    "entry", [[], {}, {"command": "x", "args": "-y z"}, {"command": "x", "type": "http"}, {"url": "a.test"}]
)
def test_a_wrong_entry_costs_only_itself_unless_the_file_was_named(home, chosen, entry):
    file = write_servers(home / ".deepagents", bad=entry, good={"command": "x"})
    assert str(file) in chosen()["bad"].problem and chosen()["good"].problem is None
    with pytest.raises(BenthicError, match="bad"):
        chosen(file=file)


@pytest.mark.parametrize(
    "text",
    ['{"mcpServers": {},}', "[]", '{"servers": {}}', '{"mcpServers": []}', "[" * 100_000, " " * 2_000_000],
    ids=["comma", "list", "key", "servers", "deep", "large"],
)
def test_a_broken_project_file_is_reported_and_stops_nothing(home, project, settings, text):
    write_servers(home / ".deepagents", a={"command": "mine"})
    file = write(project / ".mcp.json", text)
    config = choose_mcp(settings(), McpOptions())
    assert len(config.servers) == 1 and str(file) in config.notices[0]
