"""What a program can plug into `create_cli_agent`, and plug its results into."""

import asyncio
import sys
from abc import ABC
from types import SimpleNamespace

import pytest
from langchain.agents.middleware import ModelCallLimitMiddleware

from support.machine import Machine
from support.model_server import Call


class AsyncOnly:
    id = "async"

    def __init__(self, machine):
        self.machine, self.loops = machine, set()

    def execute(self, command, *, timeout=None):
        raise NotImplementedError("async only")

    async def aexecute(self, command, *, timeout=None):
        self.loops.add(asyncio.get_running_loop())
        return await asyncio.to_thread(self.machine.execute, command, timeout=timeout)


class WithFiles(AsyncOnly):
    async def aupload_files(self, files):
        return self.machine.upload_files(files)

    async def adownload_files(self, paths):
        return self.machine.download_files(paths)


@pytest.mark.parametrize(
    ("make_agent", "kind"), [("async", WithFiles), ("sync", AsyncOnly)], indirect=["make_agent"]
)
def test_a_sandbox_can_be_async_only(make_agent, server, tmp_path, kind):
    sandbox = kind(Machine(tmp_path / "machine"))

    async def make_while_a_loop_runs():
        return make_agent(sandbox=sandbox, auto_approve=True)

    try:
        agent = asyncio.run(make_while_a_loop_runs())
        server.script(
            Call("write_file", file_path="a.txt", content="there"), Call("execute", command="cat a.txt"), "Ok"
        )
        agent.say("Go")
        assert server.requests[-1].results[-1].startswith("there")
        assert agent.backend.read("a.txt").file_data["content"] == "there" and len(sandbox.loops) == 1
    finally:
        sandbox.machine.power_off()


def test_middleware_can_limit_a_turn(make_agent, server):
    server.script(*[Call("ls", path=".")] * 2)
    state = make_agent(middleware=[ModelCallLimitMiddleware(run_limit=2)]).say("Go")
    assert len(server.requests) == 2 and "limit" in state["messages"][-1].text


def test_the_backend_counts_as_one_of_deepagents(make_agent, monkeypatch):
    sandbox, composite = (type(name, (ABC,), {}) for name in ("SandboxBackendProtocol", "CompositeBackend"))
    theirs = SimpleNamespace(
        protocol=SimpleNamespace(SandboxBackendProtocol=sandbox), CompositeBackend=composite
    )
    monkeypatch.setitem(sys.modules, "deepagents.backends", theirs)
    backend = make_agent().backend
    assert isinstance(backend, composite) and isinstance(backend.default, sandbox)
