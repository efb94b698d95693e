import subprocess
import sys
import uuid

import pytest

from benthic.base.errors import BenthicError
from benthic.managed.declarations import cron_entry
from managed_deepagents import define_deep_agent, define_identity, define_sandbox, define_schedule, providers
from managed_deepagents.connectors import define_mcp_servers, langsmith
from support.managed import agent_file, identity_file


def with_tokens(*listed):
    return define_identity.preset(
        "internal-tool", {"ingress": {"http": {"mode": "validated_token", "providers": listed}}}
    )


def with_server(**server):
    return define_mcp_servers(
        mcp_servers={"parts": {"transport": "http", "url": "https://parts.example"} | server}
    )


def test_declarations_import_nothing_heavy():
    program = "import sys, managed_deepagents.connectors, benthic.managed.declarations; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"langchain_core", "langgraph", "pydantic", "sqlalchemy", "httpx"} & set(loaded.split())


def test_a_definition_holds_only_what_was_set():
    agent = define_deep_agent(name="a", model="openai:gpt-5.5", disable_memory=True)
    assert (agent.kind, agent.config, agent.disable_memory) == (
        "deep-agent",
        {"name": "a", "model": "openai:gpt-5.5"},
        True,
    )


@pytest.mark.parametrize(
    ("key", "home"),
    [
        ("system_prompt", "instructions.md"),
        ("skills", "skills/"),
        ("memory", "disable_memory"),
        ("backend", "sandbox/"),
        ("store", "runtime.store"),
        ("checkpointer", "saves every thread"),
    ],
)
def test_a_managed_key_is_an_error_that_says_where_it_lives(key, home):
    with pytest.raises(TypeError, match=f"{key} is managed.*{home}"):
        define_deep_agent(**{key: None})


def test_overrides_merge_into_a_preset_and_leave_it_as_it_was():
    changed = define_identity.preset("multi-tenant-saas", {"scoping": {"memory": "actor", "threads": None}})
    assert changed.config["scoping"] == {"threads": "actor", "memory": "actor", "credentials": "agent"}
    assert define_identity.preset("multi-tenant-saas").config["scoping"]["memory"] == "tenant"


@pytest.mark.parametrize(
    ("provider", "issuer"),
    [
        (providers.auth0(domain="https://a.example/", audience="api"), "https://a.example/"),
        (providers.clerk(domain="a.example"), "https://a.example"),
        (providers.okta(domain="a.example"), "https://a.example"),
        (providers.cognito(user_pool_id="p", region="r"), "https://cognito-idp.r.amazonaws.com/p"),
        (providers.entra(tenant_id="t"), "https://login.microsoftonline.com/t/v2.0"),
        (providers.google(), "https://accounts.google.com"),
        (providers.oidc(issuer="https://a.example"), "https://a.example"),
        (providers.supabase(project_ref="ref"), "https://ref.supabase.co/auth/v1"),
        (
            providers.supabase(
                introspect=True, regions={"eu": {"project_ref": "e"}, "us": "https://u.example"}
            ),
            None,
        ),
        (providers.github(), None),
        (providers.guest(ttl="2h"), None),
    ],
)
def test_each_provider_makes_a_valid_identity(provider, issuer):
    assert with_tokens(provider).config["ingress"]["http"]["providers"][0].get("issuer") == issuer


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: define_deep_agent(tool=[]), "no field 'tool'. Did you mean 'tools'"),
        (lambda: define_deep_agent(disable_memory="yes"), "disable_memory must be True or False"),
        (lambda: define_deep_agent(tools=print), "tools must be a list"),
        (
            lambda: define_deep_agent(interrupt_on={"a": {"allowed_decisions": ["aprove"]}}),
            "Did you mean 'approve'",
        ),
        (
            lambda: define_deep_agent(permissions=[{"operations": ["read"], "paths": ["a"]}]),
            r"permissions\[0\].paths",
        ),
        (
            lambda: define_deep_agent(subagents=[{"name": "a", "description": "b", "prompt": "c"}]),
            "no key 'prompt'",
        ),
        (lambda: define_identity.preset("private"), "Use one of: private-assistant"),
        (
            lambda: define_identity.preset("service", {"scoping": {"thread": "actor"}}),
            "Did you mean 'threads'",
        ),
        (
            lambda: define_identity.preset("service", {"scoping": {"threads": "tenant"}}),
            'needs tenancy="multi"',
        ),
        (lambda: define_identity.preset("service", {"scoping": {"credentials": "custom"}}), "must say how"),
        (lambda: define_identity.preset("service", {"credentials": {"resolve": print}}), "is used only when"),
        (lambda: with_tokens(), "one or more providers"),
        (lambda: with_tokens(providers.google(), providers.guest()), r"providers\[0\] needs an id"),
        (lambda: with_tokens({"claims": {"actor": "sub"}}), "no way to verify"),
        (lambda: with_tokens(providers.google() | {"algorithms": ["none"]}), "algorithms is 'none'"),
        (lambda: with_tokens(providers.guest(ttl="a week")), "guest.ttl is 'a week'"),
        (lambda: define_schedule(cron="0 8 * *", prompt="a"), "needs five fields"),
        (lambda: define_schedule(cron="0 24 * * *", prompt="a"), "'24' for the hour"),
        (lambda: define_schedule(cron="*/0 * * * *", prompt="a"), "for the minute"),
        (lambda: define_schedule(cron="0 8 * * *"), "either prompt or input"),
        (
            lambda: define_schedule(cron="0 8 * * *", prompt="a", timezone="Europe/Pari"),
            "Did you mean 'Europe/Paris'",
        ),
        (lambda: define_schedule(cron="0 8 * * *", prompt="a", thread={"mode": "persistent"}), "thread.id"),
        (lambda: define_sandbox(dict), "provider is 'dict'"),
        (lambda: define_sandbox("langsmith", scope="threads"), "Did you mean 'thread'"),
        (lambda: define_sandbox("langsmith", image="x"), "image can't be set"),
        (lambda: define_sandbox("docker", idle_ttl=5), "Did you mean 'idle_ttl_seconds'"),
        (lambda: with_server(transport="stdio"), "uses stdio"),
        (lambda: with_server(command="npx"), "uses stdio"),
        (lambda: with_server(include_tools=["a"], exclude_tools=["a"]), "in both"),
        (lambda: langsmith.connector(langsmith.trace_viewer(), langsmith.trace_viewer()), "twice"),
        (
            lambda: langsmith.connector(
                langsmith.runs(
                    id="r", actions=["read"], expose_to=["browser"], scope="run", include=["inputs.messages"]
                )
            ),
            "set allow_sensitive",
        ),
    ],
)
def test_a_wrong_value_is_an_error_that_names_its_field(declare, message):
    with pytest.raises((ValueError, TypeError), match=message):
        declare()


VIEWER = "from managed_deepagents.connectors import langsmith as l\nconnector = l.connector(l.trace_viewer())"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"identity.py": identity_file("'service', {'scoping': {'memory': 'acter'}}")},
            "^identity.py:2: scoping.memory is 'acter'",
        ),
        (
            {"agent.py": "import tools.broken", "tools/broken.py": "\n\ndef ("},
            "^tools/broken.py:3: SyntaxError",
        ),
        ({"agent.py": "agent = 1"}, "agent.py must export `agent`"),
        ({"agent.py": agent_file("middleware=[AgentMiddleware]")}, r"middleware\[0\] must be an instance"),
        ({"agent.py": agent_file("interrupt_on={'write_files': True}")}, "Did you mean 'write_file'"),
        ({"connectors/mcp.py": "servers = 1"}, "connectors/mcp.py must export a connector"),
        ({"connectors/langsmith.py": VIEWER}, "connectors/langsmith.py: .* Add identity.py"),
        (
            {"connectors/langsmith.py": VIEWER, "identity.py": identity_file("'service'")},
            "needs validated_token",
        ),
        ({"instructions.md": "Hi".encode("utf-16")}, "instructions.md is not UTF-8"),
    ],
)
def test_a_mistake_in_a_project_names_its_file(serve, files, message):
    with pytest.raises(BenthicError, match=message):
        serve(files)


def test_a_schedule_becomes_a_cron():
    daily = cron_entry(
        "daily", "shop", define_schedule(cron="*/5 7-9 1,15 jan-jun MON", prompt="Report").config
    )
    assert daily["input"] == {"messages": [{"role": "user", "content": "Report"}]}
    assert (daily["timezone"], daily["on_run_completed"]) == ("UTC", "delete")
    kept = define_schedule(cron="0 8 * * *", input={"a": 1}, thread={"mode": "persistent", "id": "stock-log"})
    first, second = (cron_entry("log", "shop", kept.config) for _ in range(2))
    assert uuid.UUID(first["thread_id"]) == uuid.UUID(second["thread_id"])
    assert "on_run_completed" not in first
