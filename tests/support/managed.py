"""Small managed projects, opened in this process and run as the agent server would run them."""

import asyncio
import sys
import textwrap
import uuid
from types import SimpleNamespace

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from benthic.managed import project
from benthic.managed.identity.caller import BACKEND, Caller
from benthic.mda.compiler.build import compile_project
from benthic.mda.compiler.folders import claim_build, staged
from support.dcode import write
from support.mda import lend_node_modules

SECRET = "the-backends-secret"
_IMPORTS = """\
from langchain.agents.middleware import *
from langchain.tools import ToolRuntime, tool
from managed_deepagents import *
"""


def agent_file(fields="", before=""):
    return (
        f'{_IMPORTS}{textwrap.dedent(before)}\nagent = define_deep_agent(model="openai:gpt-5.5", {fields})\n'
    )


def identity_file(arguments):
    return f"from managed_deepagents import *\nidentity = define_identity.preset({arguments})\n"


def write_project(root, files):
    for name, content in {"agent.py": agent_file(), **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
    return root


def build_typescript(root, files):
    """Returns the build's folder."""
    root.mkdir(parents=True, exist_ok=True)
    lend_node_modules(root.parent)
    for name, text in files.items():
        write(root / name, textwrap.dedent(text))
    with claim_build(root) as out, staged(compile_project(root), out) as publish:
        publish()
    return out


def person(actor, tenant=None, realm=BACKEND):
    return Caller(realm, actor, tenant)


class Served:
    def __init__(self, root, saver=None):
        self.root, self.saver = root, saver or InMemorySaver()
        self.loop = asyncio.new_event_loop()
        try:
            self.project = project.open_project(root)
        finally:
            self._forget_modules()
        self._saved = {"checkpointer": self.saver, "store": InMemoryStore()}
        self.graph = None if callable(self.project.graph) else self.project.graph.copy(self._saved)

    def config(self, thread=None, caller=None, **more):
        user = {"langgraph_auth_user": caller.as_user()} if caller else {}
        return {"configurable": {"thread_id": thread or str(uuid.uuid4()), **user, **more}}

    def invoke(self, given, thread=None, caller=None, context=None, **more):
        config = self.config(thread, caller, **more)
        return self.loop.run_until_complete(self._invoke(given, config, context))

    async def _invoke(self, given, config, context):
        runtime = SimpleNamespace(execution_runtime=SimpleNamespace(context=context))
        graph = self.graph or (await self.project.graph(config, runtime)).copy(self._saved)
        return await graph.ainvoke(given, config, context=context)

    def say(self, text="Hello", *args, **kwargs):
        return self.invoke({"messages": [{"role": "user", "content": text}]}, *args, **kwargs)

    def decide(self, thread, *decisions, caller=None):
        listed = [{"type": each} if isinstance(each, str) else each for each in decisions]
        return self.invoke(Command(resume={"decisions": listed}), thread, caller)

    def memory(self, caller=None):
        return self.project.services.memory(caller).contents()

    def close(self):
        self.project.services.close()

    def _forget_modules(self):
        """The next project has modules of the same names."""
        project._open.cache_clear()
        sys.path[:] = [path for path in sys.path if path != str(self.root)]
        for name in list(sys.modules):
            if name.partition(".")[0] in (
                "agent",
                "identity",
                "sandbox",
                "connectors",
                "tools",
                "memory",
                "channels",
            ):
                del sys.modules[name]


def results(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


def question(state):
    return state["__interrupt__"][0].value
