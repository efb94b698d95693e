"""A plain LangChain agent, and a graph that fails in the way that its input names."""

import asyncio
import logging
import os
import signal
from pathlib import Path
from typing import TypedDict

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import StateGraph
from langgraph.types import interrupt
from langgraph_sdk import Auth
from pydantic import BaseModel

from benthic.web.errors import LimitReached

DATA = Path(os.environ["BENTHIC_SERVER_DATA"])
auth = Auth()
model = ChatOpenAI(model="gpt-5.5", use_responses_api=True, max_retries=0)


@auth.authenticate
def authenticate(authorization):
    return (authorization or "anybody").removeprefix("Bearer secret-of-")


@tool
def ask_model(text: str) -> str:
    """Call a model in a thread, with callbacks of its own."""
    logging.getLogger("shop").warning("asking")
    return model.invoke(text, {"callbacks": []}).text


@tool
def ask_unpriced(text: str) -> str:
    """Call a model that no price list has."""
    return ChatOpenAI(model="homemade", use_responses_api=True).invoke(text).text


@tool
async def delegate(text: str) -> str:
    """Run a subagent."""
    return (await helper.ainvoke({"messages": text}))["messages"][-1].text


@tool
def look_up(key: str) -> str:
    """Raise."""
    return {}[key]


@tool
async def pause(mark: str, die: bool = False) -> str:
    """Hang, or kill the server, the first time."""
    if not (DATA / mark).exists():
        (DATA / mark).touch()
        if die:
            os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.Event().wait()
    return "again"


@tool
def confirm() -> str:
    """Ask the caller."""
    return interrupt("Sure?")


helper = create_agent(model, [ask_model])
agent = create_agent(model, [ask_model, ask_unpriced, delegate, look_up, pause, confirm])


class Order(BaseModel):
    count: int


class State(TypedDict):
    how: str
    text: str


async def refuse(error):
    raise error


async def fail(state):
    text = state["text"]
    match state["how"]:
        case "two lines":
            raise ValueError("The till is shut.\nhint: come back tomorrow")
        case "in except":
            try:
                {}["price"]
            except KeyError:
                raise RuntimeError("There is no price list.")  # noqa: B904
        case "timeout":
            await asyncio.wait_for(asyncio.Event().wait(), 0.001)
        case "assert":
            assert len(text) < 2
        case "group":
            raise ExceptionGroup("both", [OSError("disk"), ExceptionGroup("inner", [KeyError(text)])])
        case "task group":
            async with asyncio.TaskGroup() as group:
                group.create_task(refuse(ZeroDivisionError("nothing to share")))
        case "pydantic":
            Order(count=text)
        case "quotes":
            raise LookupError(f"No city {text.upper()}, nor id{text[3:]}, for {os.environ['CRM_TOKEN']}")
        case "limit":
            raise LimitReached("Too many steps.")
        case "named as a limit":
            raise type("LimitReached", (Exception,), {})(f"No credit for {text}")
    return {}


fails = StateGraph(State).add_node(fail).set_entry_point("fail").compile()
