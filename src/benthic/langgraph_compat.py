"""Every use of LangGraph's private names. `tests/test_private_names.py` fails when one of them moves."""

from langgraph.graph.message import _messages_delta_reducer

messages_delta_reducer = _messages_delta_reducer
