"""Fails when a library moves a private name that we use, which even a patch release may do."""

import inspect
import subprocess
import sys
from importlib import import_module

import pytest
from langchain_core.messages import HumanMessage
from langgraph._internal import _constants
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph_sdk import Auth
from openai import OpenAI
from prompt_toolkit.renderer import Renderer

from benthic import langgraph_compat
from benthic.base.console import Parser, arguments_of
from benthic.base.errors import BenthicError
from benthic.server import sdk_compat


def test_langgraphs_constants_are_the_ones_that_we_spell():
    values = {value for value in vars(_constants).values() if isinstance(value, str)}
    assert {
        getattr(langgraph_compat, f"{name}_KEY") for name in ("STRICT_RESUME", "CHECKPOINTER", "DURABILITY")
    } <= values
    assert langgraph_compat.RESUME_CHANNEL == _constants.RESUME
    assert langgraph_compat.NULL_TASK_ID == _constants.NULL_TASK_ID


def test_the_delta_reducer_appends_and_replaces_by_id():
    old, new, other = HumanMessage("a", id="1"), HumanMessage("b", id="1"), HumanMessage("c", id="2")
    assert langgraph_compat.messages_delta_reducer([old], [[other], [new]]) == [new, other]


def test_the_attributes_that_we_add_to_runtimes_are_free():
    for kind in (Runtime, ToolRuntime):
        assert not {"identity", "credentials"} & set(kind.__dataclass_fields__)


@pytest.mark.parametrize(
    ("owner", "method", "first_parameters"),
    [
        ("langchain_openai:ChatOpenAI", "_get_request_payload", ["input_"]),
        ("langchain_anthropic:ChatAnthropic", "_get_request_payload", ["input_"]),
        ("langchain_google_genai:ChatGoogleGenerativeAI", "_prepare_request", ["messages"]),
        ("langchain_google_genai:ChatGoogleGenerativeAI", "_format_tools", ["tools"]),
        ("langchain_google_genai:ChatGoogleGenerativeAI", "_raise_if_stream_incomplete", ["chunks"]),
        ("openai:AsyncOpenAI", "_process_response_data", ["data", "cast_to", "response"]),
        ("langchain_core.tools:BaseTool", "_to_args_and_kwargs", ["tool_input", "tool_call_id"]),
        ("langgraph.store.sqlite:SqliteStore", "_cursor", ["transaction"]),
        ("langgraph.store.postgres:PostgresStore", "_cursor", ["pipeline"]),
    ],
)
def test_the_methods_that_we_override_are_still_there(owner, method, first_parameters):
    module, name = owner.split(":")
    parameters = list(inspect.signature(getattr(getattr(import_module(module), name), method)).parameters)
    assert parameters[1 : 1 + len(first_parameters)] == first_parameters


def test_openais_client_still_keeps_its_headers_where_we_replace_them():
    assert OpenAI(api_key="none", default_headers={"a": "b"})._custom_headers == {"a": "b"}


def test_argparse_still_lists_its_arguments():
    assert [each.dest for each in arguments_of(Parser())] == ["help"]


def test_prompt_toolkits_renderer_still_keeps_its_size_and_cursor():
    assert {"_last_size", "_cursor_pos"} <= set(Renderer.reset.__code__.co_names)


def test_every_way_to_register_an_auth_handler_is_found():
    ways = {
        ("threads", "create_run"): lambda on: on.threads.create_run,
        ("assistants", "read"): lambda on: on.assistants,
        ("crons", "search"): lambda on: on(resources=["threads", "crons"], actions="search"),
        ("store", "list_namespaces"): lambda on: on.store(actions=["list_namespaces"]),
        ("threads", "delete"): lambda on: on(actions="delete"),
        ("crons", "update"): lambda on: on(),
        ("store", "get"): lambda on: on,
    }
    for event, decorator_of in ways.items():

        async def handler(ctx, value):
            return False

        auth = Auth()
        decorator_of(auth.on)(handler)
        sdk_compat.require_known_handlers(auth)
        assert sdk_compat.handler_for(auth, *event) is handler, event


@pytest.mark.parametrize("key", [("thread", "*"), ("runs", "create"), ("threads", "get"), "threads.read"])
def test_a_handler_that_would_never_be_called_is_refused(key):
    auth = Auth()
    auth._handlers[key] = [print]
    with pytest.raises(BenthicError, match="would never call"):
        sdk_compat.require_known_handlers(auth)


def test_a_server_does_not_start_with_such_a_handler(tmp_path):
    (tmp_path / "langgraph.json").write_text(
        '{"graphs": {"a": "app.py:Auth"}, "auth": {"path": "app.py:auth"}}'
    )
    (tmp_path / "app.py").write_text(
        "from langgraph_sdk import Auth\nauth = Auth()\n"
        "@auth.authenticate\nasync def who(headers): return 'me'\n"
        "@auth.on(resources='thread')\nasync def deny(ctx, value): return False\n"
    )
    command = [sys.executable, "-m", "benthic.server", str(tmp_path), "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "('thread', '*'), which this server would never call" in done.stderr
