"""The names that the docs of 0.1.0 show. They name no module of ours for `python -m`."""

import importlib.metadata
import importlib.util
import pkgutil

import pytest

DOCUMENTED = [
    "benthic:AsyncSubAgent",
    "benthic:BenthicError",
    "benthic:CompositeBackend",
    "benthic:MCPServerInfo",
    "benthic:ProjectContext",
    "benthic:SHELL_ALLOW_ALL",
    "benthic:create_cli_agent",
    "managed_deepagents:define_deep_agent",
    "managed_deepagents:define_identity",
    "managed_deepagents:define_sandbox",
    "managed_deepagents:define_schedule",
    "managed_deepagents:providers",
    "managed_deepagents.connectors:define_mcp_servers",
    "managed_deepagents.connectors:langsmith",
]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_documented_name_imports(name):
    assert pkgutil.resolve_name(name) is not None


def test_the_harbor_agent_is_where_the_docs_say():
    assert importlib.util.find_spec("benthic.harbor")
    if importlib.util.find_spec("harbor").origin:  # the extra, and not just our folder of tests
        assert isinstance(pkgutil.resolve_name("benthic.harbor:Benthic"), type)


@pytest.mark.parametrize("command", ["dcode", "deepagents", "mda"])
def test_a_released_command_is_installed(command):
    [entry] = importlib.metadata.distribution("benthic").entry_points.select(name=command)
    assert callable(entry.load())
