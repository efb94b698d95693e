"""Recognising a project for managed-deepagents 0.9, and what its build and its start refuse."""

import asyncio

import pytest
from starlette.requests import HTTPConnection

from benthic.base.errors import BenthicError
from benthic.managed import spelling
from benthic.managed.identity.caller import KEY_HOLDER
from benthic.managed.identity.tokens import Refusal
from benthic.mda.compiler.build import compile_project
from managed_deepagents import auth, basic, bearer, connections, define_identity, define_sandbox
from support.managed import agent_file, identity_file, person, results, write_project
from support.model_server import Call

ALL = "from managed_deepagents import *\n"
IDENTITY = {"identity.py": ALL + 'identity = define_identity(auth="backend")'}
REMEMBER = Call("write_file", file_path="/memories/user/AGENTS.md", content="A secret")


def depending_on(requirement):
    return {"pyproject.toml": f'\ufeff[project]\r\nname = "a"\r\ndependencies = ["{requirement}"]\r\n'}


@pytest.mark.parametrize(
    ("files", "is_current"),
    [
        ({}, False),
        (depending_on("managed-deepagents"), False),
        (depending_on("managed-deepagents>=0.4,<1"), False),
        ({"identity.py": identity_file('"service"'), "memory.py": "cache = {}", "channels/a.py": ""}, False),
        ({"sandbox/__init__.py": ALL + 'sandbox = define_sandbox(provider="docker")'}, False),
        ({"agent.py": agent_file(before="from chat import channels\nchannels.slack('Hi')")}, False),
        (depending_on("Managed_DeepAgents[test]==0.9.5"), True),
        (depending_on("managed-deepagents~=0.10.0.dev19"), True),
        ({"pyproject.toml": '[tool.mda]\npython-version = "3.14"'}, True),
        (IDENTITY, True),
        ({"sandbox/__init__.py": ALL + "sandbox = define_sandbox()"}, True),
        ({"memory.py": "from managed_deepagents import define_memory as make\nmemory = make()"}, True),
        ({"agent.py": "def agent(runtime): ..."}, True),
    ],
)
def test_any_one_sign_is_enough_and_the_build_keeps_it(tmp_path, files, is_current):
    assert spelling.is_current(write_project(tmp_path, files)) == is_current
    assert (spelling.MARKER in compile_project(tmp_path).generated) == is_current


def test_deleting_files_never_turns_shared_memory_on(serve, server, caplog):
    root = serve(IDENTITY | depending_on("managed-deepagents==0.9.5")).root
    for file in ("identity.py", "pyproject.toml"):
        (root / file).unlink()
        server.script(REMEMBER, "Ok")
        assert "has no memory" in results(serve().say())[0]
    assert "Memory stays off" in caplog.text
    assert list(serve({"memory.py": ALL + 'memory = define_memory(scope="agent")'}).memory()) == [
        "/memories/agent/AGENTS.md"
    ]


def test_a_policy_is_asked_only_with_a_context_that_fits_it(serve, server):
    policy = """
from dataclasses import dataclass
@dataclass
class Wishes:
    remember: bool
async def allow(wishes: Wishes):
    return wishes.remember
memory = define_memory(agent=MemoryLayer(allow=allow), user=MemoryLayer())
"""
    app = serve(IDENTITY | {"memory.py": ALL + policy})
    for context, is_allowed in (({"remember": True}, True), ({"remember": False}, False), (None, False)):
        server.script("Ok")
        app.say(caller=person("ana"), context=context)
        system = server.requests[-1].system
        assert ("/memories/agent/" in system) == is_allowed and "/memories/user/" not in system
    assert "/memories/agent/AGENTS.md" not in app.memory(person("ana"))


@pytest.mark.parametrize(
    ("file", "code", "problem"),
    [
        ("channels/slack.py", "channel = channels.slack()", r"channels/slack.py:2: .*channels.http"),
        ("channels/a.py", "import managed_deepagents as m\nchannel = m.channels.slack()", "Slack app"),
        ("tools/a.py", 'connections.get("gh", {"type": "user"})', r"tools/a.py:2: .*only LangSmith"),
        (
            "tools/mcp.py",
            'mcp = define_mcp(servers={"a": {"url": "https://api.smith.langchain.com/v1/managed-tools/a"}})',
            r"tools/mcp.py:2: .*vendor's MCP server",
        ),
        ("sandbox/__init__.py", "sandbox = define_sandbox(registry={})", r"__init__.py:2: .*docker login"),
        ("Memory.py", "memory = define_memory()", "write it as memory.py"),
        ("channels/a.ts", "export const channel = channels.http({})", "write it as channels/a.py"),
        ("agent.py", 'agent = define_deep_agent(instructions="x")', r"agent.py:2: .*def agent\(runtime\)"),
        ("agent.py", 'def agent(_):\n define_deep_agent(name="a"), define_deep_agent(name="b")', "several"),
    ],
)
def test_the_build_refuses_what_cannot_work_here(tmp_path, file, code, problem):
    files = {"agent.py": agent_file(before="import tools.a"), "tools/a.py": "", **IDENTITY, file: ALL + code}
    with pytest.raises(BenthicError, match=problem):
        compile_project(write_project(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"memory.py": ALL + "memory = define_memory(user=MemoryLayer())"}, "needs identity.py"),
        ({"channels/a.py": ALL + "channel = channels.http()"}, "needs identity.py"),
        (IDENTITY | {"memory.py": "from managed_deepagents import MemoryLayer"}, "exports no `memory`"),
        (
            {"agent.ts": "", "memory.ts": "import * as m from 'managed-deepagents'; m.defineMemory({})"},
            "only Python agents",
        ),
    ],
)
def test_no_declaration_is_passed_over(tmp_path, files, problem):
    with pytest.raises(BenthicError, match=problem):
        compile_project(write_project(tmp_path, files))


def test_what_has_no_effect_gets_a_note(tmp_path):
    assert compile_project(write_project(tmp_path, {"memory.py": "cache = {}"})).notes == [
        "memory.py declares nothing, and nothing imports it."
    ]
    files = {
        "memory.py": ALL + "memory = define_memory()",
        "pyproject.toml": '[tool.mda]\npython-version = "3.14"',
    }
    assert "python-version is not read" in compile_project(write_project(tmp_path, files)).notes[0]


def test_a_factory_is_read_for_its_name_and_models(tmp_path):
    code = 'def agent(it):\n return define_deep_agent(name="desk", model="cohere:a" if it else "openai:b")'
    build = compile_project(write_project(tmp_path, {"agent.py": ALL + code}))
    assert (build.name, build.models) == ("desk", ["cohere:a", "openai:b"])
    assert "langchain-cohere" in build.manifest["project"]["dependencies"]


def test_each_workspace_key_is_a_caller_and_nothing_else_is(serve):
    files = {"identity.py": ALL + "identity = define_identity(auth=auth.langsmith_api_key())"}
    with pytest.raises(BenthicError, match="MDA_API_KEYS"):
        serve(files)
    ingress = serve(files, MDA_API_KEYS="one, two", MDA_OPERATOR_SECRET="proof").project.services.ingress

    def owner(headers):
        scope = {"type": "http", "headers": [(key.encode(), text.encode()) for key, text in headers.items()]}
        return asyncio.run(ingress.caller(HTTPConnection(scope))).key("actor")

    with ingress.vouching_for(person("ana")) as spent:
        assert owner(spent) == person("ana").key("actor")
    known = [{"x-api-key": "one"}, {"x-api-key": "two"}, {KEY_HOLDER: "a proof"}, {KEY_HOLDER: "b proof"}]
    assert len(set(map(owner, known))) == 4
    assert owner(known[0] | {"x-mda-user-id": "ben"}) == owner(known[0])
    for headers in ({}, {"x-api-key": "on"}, {KEY_HOLDER: "a guess"}, {"x-mda-user-id": "ana"}, spent):
        with pytest.raises(Refusal):
            owner(headers)


def test_the_new_spellings_make_the_same_declarations(monkeypatch):
    (provider,) = define_identity(auth=auth.supabase(project_ref="a")).config["ingress"]["http"]["providers"]
    assert (provider["claims"], provider["audience"]) == ({"actor": "email"}, "authenticated")
    assert define_sandbox(snapshot_name="a") == define_sandbox("langsmith", template_name="a")
    monkeypatch.setenv("MDA_SANDBOX_PROVIDER", "modal")
    assert (define_sandbox().vendor, define_sandbox(docker_image="a").vendor) == ("modal", "docker")

    token = connections.get("git-hub", {"type": "agent"})
    monkeypatch.setenv("MDA_DEV_GIT_HUB", "only for mda dev")
    monkeypatch.setenv("MDA_CONNECTION_GIT_HUB", "t")
    headers = [{"value": each} for each in (token, bearer(token), basic("u", token))]
    assert connections.with_tokens(headers) == [
        {"type": "opaque", "value": text} for text in ("t", "Bearer t", "Basic dTp0")
    ]
