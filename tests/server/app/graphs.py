"""Graphs that tests steer through their input. Nodes leave marks in, and wait for, files."""

import asyncio
import operator
import os
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langgraph.channels.delta import DeltaChannel
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint
from langgraph.graph import MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from langgraph_sdk.runtime import ServerRuntime

MARKS = Path(os.environ["BENTHIC_SERVER_DATA"])


def mark(name, line):
    with (MARKS / name).open("a") as file:
        file.write(line + "\n")


def chain(state, *nodes, **options):
    builder = StateGraph(state, **options).add_sequence(nodes)
    return builder.set_entry_point(next(iter(builder.nodes)))


def extend(log, batches):
    return [*log, *(line for batch in batches for line in batch)]


class Steps(TypedDict, total=False):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]
    name: str
    do: dict  # what each node does: wait, lose a cancel, block, ask, ask twice, fail, leak or exit


def step(node):
    async def run(state):
        name, action = state.get("name", "run"), state.get("do", {}).get(node)
        mark(name, node)
        get_stream_writer()({"at": node})
        answers = [interrupt(f"{node}?") for _ in range({"ask": 1, "ask twice": 2}.get(action, 0))]
        while action == "wait" and not (MARKS / f"{name}.go").exists():
            await asyncio.sleep(0.01)
        if action == "lose a cancel":
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(600)
        if action == "block":
            await asyncio.to_thread(time.sleep, 600)
        if action == "fail":
            raise ValueError(f"{node} failed")
        if action == "leak":
            raise ValueError(f"GET /?t={os.environ['CRM_TOKEN']}")
        if action == "exit":
            raise SystemExit(3)
        return {"log": [f"{name}:{node}", *answers]}

    return node, run


steps = chain(Steps, step("one"), step("two"), step("three")).compile()


class Inner(TypedDict, total=False):
    name: str
    do: dict
    log: Annotated[list, operator.add]


nested = chain(Inner, ("inner", chain(Inner, step("one"), step("two"), step("three")).compile()))


class Private(MessagesState):
    scratch: str


async def talk(state):
    said = state["messages"][-1].content
    reply = await GenericFakeChatModel(messages=iter([f"You said {said}"])).ainvoke(said)
    return {"messages": [reply], "scratch": "private"}


chat = chain(Private, talk, output_schema=MessagesState).compile()


@dataclass
class Context:
    tone: str = "plain"


class Seen(TypedDict, total=False):
    seen: dict
    made_for: str | None
    pause: str


@asynccontextmanager
async def mirror(config, runtime: ServerRuntime):
    made_for = runtime.user and runtime.user.identity
    if config["configurable"].get("slow_factory") and runtime.execution_runtime:
        mark(config["configurable"]["slow_factory"], "making")
        await asyncio.sleep(600)

    def look(state, config, runtime: Runtime[Context]):
        user, given = runtime.server_info.user, config["configurable"]
        seen = {name: given.get(name) for name in ("langgraph_auth_user_id", "thread_id", "cron_id", "color")}
        seen |= {"user": user and user.identity, "team": user and user.get("team")}
        seen |= {name: value for name, value in given.items() if "-" in name or name == "authorization"}
        seen |= {"tone": runtime.context and runtime.context.tone}
        runtime.store.put(("seen",), given["run_id"], seen)
        return {"seen": seen, "made_for": made_for}

    yield chain(Seen, look, context_schema=Context).compile()
    if config["configurable"].get("slow_exit") and runtime.execution_runtime:
        mark(config["configurable"]["slow_exit"], "leaving")
        await asyncio.sleep(0.5)


odd = chain(
    Seen, ("make", lambda _: {"seen": {"bytes": b"\xff\xfe\xfb", "text": "cut \ud83d", "id": "a-b_"}})
)


def embed(texts):
    return [[text.count(letter) for letter in "abc"] for text in texts]


@entrypoint()
def double(given):
    return given["n"] * 2


jump = chain(Seen, ("leave", lambda _: Command(graph=Command.PARENT, goto="after", update={"pause": "no"})))


def coder():
    from benthic import create_cli_agent

    return create_cli_agent("openai:local-coder", "agent", cwd=os.environ["CODER_PROJECT"])[0]
