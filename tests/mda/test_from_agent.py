"""`mda init --from-agent`."""

import ast
import json
import os
import random
import subprocess
import urllib.request

import pytest

from benthic.knowledge.memories import Versions
from benthic.mda.promoting.code import Code
from benthic.settings.paths import JsonStore, UserPaths
from support.chat import calling, obey
from support.dcode import write
from support.mcp_http import HttpMcp
from support.mda import MDA, Dev, lend_node_modules, needs_node

NASTY = 'Say """ and \\ and `${process.exit(1)}` and {x} and $name */ </script> \u202e \u2028 é 😀'
SKILL = "---\nname: {0}\ndescription: Knows {0}\n---\n{1}\n"


@pytest.fixture
def agent(home):
    write(home / ".deepagents/desk/AGENTS.md", "\ufeffAnswer like a librarian.\r\n")
    return home / ".deepagents/desk"


def servers(home, **entries):
    write(home / ".deepagents/.mcp.json", "\ufeff" + json.dumps({"mcpServers": entries}))


def init(mda, *flags):
    return " ".join(mda("init", "out", "--from-agent", "desk", *flags).split())


def everything_in(folder):
    return "\n".join(file.read_text(errors="replace") for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("language", ["python", pytest.param("typescript", marks=needs_node)])
def test_the_project_answers_with_a_skill_a_subagent_and_a_server(
    mda, tmp_path, home, agent, server, language
):
    write(agent / "skills/shelving/skill.md", SKILL.format("shelving", "See ${CLAUDE_SKILL_DIR}/map.txt"))
    write(agent / "skills/shelving/map.txt", "Poetry is upstairs.")
    write(agent / "agents/reader.md", f'---\ndescription: Reads "it"\ntools: Read, Bash\n---\n{NASTY}\nEnd.')
    server.respond = obey
    with HttpMcp(protected=True) as docs:
        docs.access_tokens.add("open-sesame")
        headers = {"Authorization": "Bearer open-sesame"}
        servers(home, docs={"url": f"{docs.url}/mcp", "headers": headers, "allowedTools": ["docs_echo"]})
        report = init(mda, "--language", language)
        assert (
            "skills: shelving" in report and "subagents: reader" in report and "MCP servers: docs" in report
        )
        assert "reader: the tool Bash doesn't exist when served" in report
        root = tmp_path / "out"
        assert "open-sesame" not in everything_in(root) + report
        lend_node_modules(tmp_path)
        mda("build", root)  # before any variable is filled in
        env = (root / ".env").read_text()
        assert "\nDOCS_MCP_TOKEN=\n" in env
        (root / ".env").write_text(env.replace("DOCS_MCP_TOKEN=", "DOCS_MCP_TOKEN=open-sesame"))
        with Dev(root, "--no-reload", env=server.env("responses")) as dev:
            dev.ready()
            delegated = calling(("write_file", {"file_path": "/a.txt", "content": "a"}))
            message = calling(
                ("read_file", {"file_path": "/skills/shelving/SKILL.md"}),
                ("docs__echo", {"text": "ping"}),
                ("task", {"description": delegated, "subagent_type": "reader"}),
            )
            done = subprocess.run(
                [MDA, "chat", root, "-q", "-m", message], input="", capture_output=True, text=True
            )
    assert done.returncode == 0, done.stderr
    lead, subagent, *_, last = server.requests
    assert "Answer like a librarian." in lead.system and "Knows shelving" in lead.system
    assert [name for name in lead.tools if name.startswith("docs")] == ["docs__echo"]
    assert f"{NASTY}\nEnd." in subagent.system and "docs__echo" not in subagent.tools
    skill, echo, task = last.results
    assert "See /skills/shelving/map.txt" in skill and "ping" in echo and "no permission to write" in task


def test_no_key_reaches_the_project(mda, tmp_path, home, agent, monkeypatch):
    rng = random.Random(1)
    key = [f"k7{rng.randbytes(12).hex()}" for _ in range(16)]
    shaped = "ghp_" + "Zq8" * 12
    monkeypatch.setenv("TRACKER_TOKEN", key[0])
    servers(
        home,
        referred={"url": "https://a.test/mcp?k=${TRACKER_TOKEN}", "headers": {"X-Key": "${UNSET_ONE}"}},
        literal={"url": "https://b.test/sse", "headers": {"X-Api-Key": key[1], "Accept": "text/plain"}},
        default={"url": "https://c.test/mcp", "headers": {"Authorization": "Bearer ${MINE:-" + key[2] + "}"}},
        query={"url": f"https://d.test/mcp?api_key={key[3]}"},
        path={"url": "https://e.test/s/correct-horse/mcp"},
        login={"url": "https://ada:hunter2@f.test/mcp"},
        host={"url": f"https://{key[4]}.g.test/mcp"},
        oauth={
            "url": "https://h.test/mcp",
            "oauth": {"clientId": "a", "issuer": "https://h.test", "clientSecret": key[5]},
        },
        reserved={"url": "https://i.test/mcp", "headers": {"x-api-key": "${LANGSMITH_API_KEY}"}},
        local={"command": "npx", "args": ["--key", key[6]], "env": {"LOCAL_TOKEN": key[7]}},
    )
    with JsonStore(UserPaths(home), "keys/mcp.json").update() as entries:
        entries["any"] = {"value": json.dumps({"tokens": {"access_token": key[8]}}), "expires": None}
    skill, outside = agent / "skills/billing", write(home / "notes.txt", key[9])
    pasted = " ".join(key[:9] + key[10:12])
    write(skill / "SKILL.md", SKILL.format("billing", f"Use {pasted} or {shaped}. Keep this."))
    write(skill / ".env", f"STRIPE_KEY={key[10]}\n")
    write(skill / "auth/credentials.json", json.dumps({"refresh": key[11]}))
    write(skill / "id_rsa", key[12])
    write(skill / "run.py", f'API_KEY = "{key[13]}"\ntoken = response_body_v2["token"]\n')
    write(skill / "pem.txt", f"-----BEGIN RSA PRIVATE KEY-----\n{key[14]}\n-----END RSA PRIVATE KEY-----\n")
    (skill / "blob.bin").write_bytes(b"\0" + key[15].encode())
    (skill / "away.txt").symlink_to(outside)
    (skill / "innocent.txt").symlink_to(skill / "id_rsa")
    (skill / "folder").symlink_to(home)
    os.mkfifo(skill / "pipe")
    write(agent / "AGENTS.md", f"Sign in with {key[0]}.\n@skills/billing/.env")
    write(agent / "agents/clerk.md", f"---\ndescription: Has {key[1]}\n---\nSend {shaped}")

    report, root = init(mda), tmp_path / "out"
    made = everything_in(root)
    assert [each for each in (*key, shaped, "hunter2", "correct-horse") if each in made + report] == []
    assert sorted(os.listdir(root / "skills/billing")) == ["SKILL.md", "pem.txt", "run.py"]
    assert "Keep this." in made and 'response_body_v2["token"]' in made
    assert '"https://a.test/mcp?k=" + variable("TRACKER_TOKEN")' in made and '"Accept": "text/plain"' in made
    named = [line for line in (root / ".env").read_text().splitlines() if line and line[0] != "#"]
    assert {*named} >= {
        *("TRACKER_TOKEN=", "UNSET_ONE=", "LITERAL_MCP_API_KEY=", "MINE=", "QUERY_MCP_URL=", "PATH_MCP_URL="),
        *("LOGIN_MCP_URL=", "HOST_MCP_URL=", "OAUTH_MCP_TOKEN=", "AGENT_LANGSMITH_API_KEY=", "STRIPE_KEY="),
    }
    assert all(line.endswith("=") for line in named)
    assert "it is a link out of the skill's folder" in report and "billing/away.txt" in report
    assert "the MCP server local: it is a program on this machine" in report
    mda("build", root)


def test_what_is_personal_or_local_stays_and_is_listed(mda, tmp_path, home, agent):
    file = write(agent / "AGENTS.md", "Be brief.\n")
    with Versions(UserPaths(home), file).changing():
        text = "Be brief.\nAda has two cats.\n@style.md @memories/health.md\n## About the user\nShe is 41.\n"
        write(file, text + "### Family\nA son.\n## Tone\nWarm.\n")
    write(agent / "style.md", "Write to ada@home.test in British English.")
    write(agent / "memories/health.md", "An allergy. @../diary.md")
    write(agent / "diary.md", "Dear diary")
    write(home / ".claude/CLAUDE.md", "For every agent")
    write(
        home / ".deepagents/hooks.json",
        json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}),
    )
    write(
        home / ".deepagents/config.toml",
        '[shell]\nallow_list = ["ls"]\n[async_subagents.far]\n'
        'description = "Far"\ngraph_id = "g"\nurl = "https://far.test"\n'
        'headers = {x-api-key = "plain-words"}',
    )
    write(agent / "commands/ship.md", "Ship it")
    write(agent / "skills/broken/SKILL.md", "No description")
    write(tmp_path / "AGENTS.md", "This repository")
    write(tmp_path / ".deepagents/skills/ours/SKILL.md", SKILL.format("ours", "Of the repository"))
    servers(home, picky={"url": "https://a.test/mcp", "disabledTools": ["drop_*"]}, off={"disabled": True})

    report, made = init(mda), everything_in(tmp_path / "out")
    for kept in ("Be brief.", "British English", "Warm.", '"graph_id": "g"'):
        assert kept in made
    for private in (
        "She is 41",
        "A son",
        "allergy",
        "Dear diary",
        "every agent",
        "repository",
        "plain-words",
    ):
        assert private not in made
    for told in (
        *(
            "instructions.md:2 (saved by the agent) Ada has two cats.",
            "Write to ada@home.test",
            "About the user",
        ),
        *("1 memory: they are personal", "~/.claude/CLAUDE.md", "the hooks in ~/.deepagents/hooks.json"),
        *("1 rule:", "/ship:", "skills/broken: it needs a `description:`", "skills/ours", "by a pattern"),
        "the MCP server off: Turned off",
    ):
        assert told in report
    assert "Be brief" not in report
    mda("build", "out")


def test_a_login_becomes_a_variable_and_odd_addresses_do_no_harm(mda, tmp_path, home, agent, dcode):
    with HttpMcp(protected=True) as web:
        odd = {"based": {"url": "${BASE}/mcp"}, "torn": {"url": "http://[a/mcp"}, "bare": {"url": "a.test"}}
        servers(home, web={"url": f"{web.url}/mcp"}, **odd)
        process = dcode.start("mcp", "login", "web", env={"BROWSER": "true"})
        urllib.request.urlopen(process.stdout.readline().split()[-1]).close()
        assert process.wait() == 0
    write(agent / "AGENTS.md", " ".join([*web.access_tokens, *web.refresh_tokens]))
    report, made = init(mda), everything_in(tmp_path / "out")
    assert "the login to web" in report and '"Bearer " + variable("WEB_MCP_TOKEN")' in made
    assert not any(token in made for token in (*web.access_tokens, *web.refresh_tokens))
    assert "MCP servers: based, web" in report and 'variable("BASE") + "/mcp"' in made


def test_bad_input_leaves_nothing(mda, tmp_path, home, agent):
    assert "There are: desk." in mda("init", "a/out", "--from-agent", "dusk", code=1)
    assert "can't be an agent's name" in mda("init", "a/out", "--from-agent", "../desk", code=2)
    write(home / ".deepagents/config.toml", "[broken")
    assert "config.toml" in mda("init", "a/out", "--from-agent", "desk", code=1)
    assert os.listdir(tmp_path) == []


def test_any_text_stays_text_in_python():
    rng = random.Random(2)
    for _ in range(200):
        text = "".join(rng.choices([*NASTY, *"\n\r\0\x7f\x85'\U000e0001"], k=rng.randint(1, 30)))
        subagent = {"name": text, "system_prompt": text, "headers": {text: text}}
        module = ast.parse(Code("python").files("a", "m", [subagent], {})["subagents.py"])
        assert ast.literal_eval(module.body[0].value) == [subagent]
