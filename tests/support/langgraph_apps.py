"""A plain LangGraph app with two graphs, in the layouts that real ones have."""

import json

from support.dcode import write

GRAPHS = """import os
from typing import TypedDict

from langgraph.graph import MessagesState, StateGraph

from kit.words import WORD


class Sum(TypedDict):
    a: int
    b: int
    total: int


def greet(state):
    text = f"{WORD} {state['messages'][-1].content}, from {os.environ.get('CITY')}"
    return {"messages": [("ai", text)]}


def add(state):
    return {"total": state["a"] + state["b"]}


chat = StateGraph(MessagesState).add_node(greet).set_entry_point("greet").compile()
adder = StateGraph(Sum).add_node(add).set_entry_point("add").compile()
"""
AUTH = """from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers: dict):
    if b"open-sesame" not in headers.get(b"x-api-key", b"") + headers.get(b"authorization", b""):
        raise Auth.exceptions.HTTPException(401, f"Who is {headers.get(b'x-api-key')}?")
    return "ada"
"""
CONFIG = {
    "dependencies": ["./libs", "langgraph"],
    "graphs": {"chat": "libs/kit/graphs.py:chat", "adder": {"path": "./libs/kit/graphs.py:adder"}},
    "env": "settings/local.txt",
}


def make_app(folder, files=None, **config):
    own = {
        "langgraph.json": json.dumps(CONFIG | config),
        "libs/kit/__init__.py": "",
        "libs/kit/graphs.py": GRAPHS,
        "libs/kit/words.py": 'WORD = "Hello"\n',
        "settings/local.txt": "CITY=Lisbon\n",
    }
    for name, text in (own | (files or {})).items():
        write(folder / name, text)
    return folder
