import json
from dataclasses import dataclass

from langchain.agents.middleware import before_model
from langchain.tools import tool

from managed_deepagents import (
    ManagedRuntime,
    ManagedServerRuntime,
    ManagedToolRuntime,
    MemoryLayer,
    define_deep_agent,
    define_memory,
)


@dataclass
class Context:
    plan: str


@tool
async def schedule(method: str, arguments: dict, runtime: ManagedToolRuntime) -> str:
    """Call runtime.schedules."""
    return json.dumps(await getattr(runtime.schedules, method)(**arguments))


@tool
def report(text: str, runtime: ManagedToolRuntime[Context, dict]) -> str:
    """Read the report, and then replace it."""
    before = runtime.backend.read("/workspace/report.txt")
    assert not runtime.backend.write("/workspace/report.txt", text).error
    return before.file_data["content"] if before.file_data else "none"


@tool
async def whoami(runtime: ManagedToolRuntime) -> str:
    """Say who calls, and through what."""
    channel, principal = runtime.channel, runtime.server_info.principal
    if channel:
        await channel.post({"type": "native", "native": {"typing": True}})
    return json.dumps([principal.id, principal.kind, channel and [channel.provider, channel.raw_event]])


@before_model
def check_runtime(state, runtime):
    assert isinstance(runtime, ManagedRuntime)
    assert runtime.schedules


async def agent(runtime: ManagedServerRuntime[Context]):
    plan = ((runtime.execution_runtime and runtime.execution_runtime.context) or {}).get("plan")
    if plan == "broken":
        raise KeyError(plan)
    note = {"name": "notes", "description": "Made: just now", "markdown": "Body", "files": {"a.txt": "A"}}
    selections = {
        "bare": {"instructions": None, "skills": None, "mcp": None, "sandbox": None, "memory": None},
        "own": {
            "instructions": "Be curt.",
            "skills": ["tax", note],
            "memory": define_memory(user=MemoryLayer()),
        },
    }
    return define_deep_agent(
        name="shop",
        model="openai:gpt-5.2" if plan == "bare" else "openai:gpt-5.5",
        tools=[schedule, report, whoami],
        middleware=[check_runtime],
        interrupt_on={"stop_job": True},
        context_schema=Context,
        **selections.get(plan, {}),
    )
