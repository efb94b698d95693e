"""Scripts for work that fills a context window."""

import json
import re

from support.dcode import write
from support.model_server import Call


def is_summary(request):
    return any("Write the handover" in text for text in (request.system, request.transcript[-1][1]))


def working(server, steps, summary):
    steps = iter(steps)
    server.respond = lambda request: summary if is_summary(request) else next(steps)


def reads(project, count, size):
    names = [
        write(project / f"part{n}.txt", f"marker-{n}\n" + "some words here\n" * (size // 16)).name
        for n in range(count)
    ]
    return [Call("read_file", file_path=name, limit=2000) for name in names]


def history_of(request):
    """A request's messages as text that the next one's starts with, if a cache could serve it."""
    messages = next(request.body[key] for key in ("input", "messages", "contents") if key in request.body)
    # Behind a gateway, the cache mark moves to the last block. Anthropic reads plain text as one block.
    text = json.dumps(messages).replace(', "cache_control": {"type": "ephemeral"}', "")
    return re.sub(r'"content": \[\{"type": "text", "text": ("(?:[^"\\]|\\.)*")\}\]', r'"content": \1', text)[
        :-1
    ]


def address_in(request, tool):
    """The path that gives back the first cleared call of a tool."""
    return re.search(rf"\[(cleared:\w+)\] {tool} ", request.text)[1]


def clear_eagerly(monkeypatch):
    """The rules of clearing at a tenth of their sizes, so that a few steps reach them."""
    sizes = {"KEPT_TOKENS": 2300, "SMALLEST_BATCH": 800, "_SHORT_SESSION": 3, "_BATCH_FACTOR": 0.05}
    for name, value in sizes.items():
        monkeypatch.setattr(f"benthic.agent.context.clearing.{name}", value)
