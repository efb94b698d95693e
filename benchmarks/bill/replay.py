"""A model that acts out a session on the Responses API, and bills each request as a provider would."""

import json
import threading
from dataclasses import dataclass

from script import filler

from support.model_server import ModelServer, Reply, responses

BYTES_PER_TOKEN = 4
CACHED, FRESH, OUTPUT = 0.30, 3.75, 15.0  # dollars per million tokens
SUMMARY_CHARACTERS = 4000
_FRAME = 16  # bytes for the tokens that start and end an item
_OPENING = 4  # items, which hold the tools and the system prompt
_ASKS_FOR_SUMMARY = ("Write the handover", "CONTEXT CHECKPOINT COMPACTION")


@dataclass
class Bill:
    dollars: float = 0
    # Some caches hit only where an earlier request, or the system prompt, ended.
    strict_dollars: float = 0
    largest: int = 0  # tokens
    rereads: int = 0
    summaries: int = 0


class Replay(ModelServer):
    def __init__(self, steps, tools, window=None, rereads_largest=False):
        super().__init__(window)
        self.bill, self.problem, self.finished = Bill(), None, threading.Event()
        self._steps, self._tools, self._rereads_largest = steps[::-1], tools, rereads_largest
        self._prefixes, self._ends = set(), set()
        self._last_pages, self._largest_pages = {}, {}
        self._expected, self._has_reread = [], False

    def _check(self, request, vendor, signer):
        """Peers use parts of the API that the test server doesn't know, so take whatever comes."""
        body = request.body = json.loads(request.raw)
        request.model, request.stream = body["model"], body.get("stream")
        request.items = [
            json.dumps(body.get("tools")),
            body.get("instructions") or "",
            *map(_text, body["input"]),
        ]
        request.uncounted_bytes = len(request.raw) - sum(len(item) + _FRAME for item in request.items)
        if self.context_window and request.input_tokens > self.context_window:
            raise responses.too_long(request.input_tokens, self.context_window)

    def _next_reply(self, request):
        has_tools = any(part.get("tools") for part in (request.body, *request.body["input"]))
        if not has_tools or any(words in request.items[-1] for words in _ASKS_FOR_SUMMARY):
            self.bill.summaries += 1
            self._expected = []  # Codex keeps not even the newest result
            reply = Reply(filler(f"summary {self.bill.summaries}", SUMMARY_CHARACTERS))
        else:
            reply = self._act("\n".join(request.items))
        self._charge(request, reply)
        return reply

    def _act(self, context):
        if missing := [line for line in self._expected if line not in context]:
            self.problem = f"{missing[0]} did not come back."
        if self.problem or not self._steps:
            self.finished.set()
            return Reply("Done.")
        words, actions = self._steps[-1]
        edited = {action.file for action in actions if action.tool == "edit"}
        known = sorted(edited & self._last_pages.keys())
        gone = [file for file in known if self._last_pages[file].first_line not in context]
        if gone and not self._has_reread:
            pages = {
                file: (self._largest_pages if self._rereads_largest else self._last_pages)[file]
                for file in gone
            }
            self._last_pages |= pages
            self.bill.rereads += len(pages)
            self._expected, self._has_reread = [page.first_line for page in pages.values()], True
            return Reply(calls=list(map(self._tools.read, pages.values())))
        self._steps.pop()
        for action in (action for action in actions if action.page):
            self._last_pages[action.file] = action.page
            largest = self._largest_pages.get(action.file, action.page)
            self._largest_pages[action.file] = max(largest, action.page, key=lambda page: page.lines)
        reads = (action for action in actions if action.tool == "read")
        # pi runs a reply's calls at once, so a read may meet a file that an edit is rewriting.
        self._expected = [read.page.first_line for read in reads if read.file not in edited]
        self._has_reread = False
        return Reply(words, calls=self._tools.calls(actions))

    def _charge(self, request, reply):
        """The cache holds every prefix of every earlier request, and never expires."""
        prefix = size = shared = shared_to_an_end = 0
        for index, item in enumerate(request.items):
            prefix, size = hash((prefix, item)), size + (len(item) + _FRAME) / BYTES_PER_TOKEN
            shared = size if prefix in self._prefixes else shared
            shared_to_an_end = size if prefix in self._ends else shared_to_an_end
            self._prefixes.add(prefix)
            if index < _OPENING or index == len(request.items) - 1:
                self._ends.add(prefix)

        def dollars(cached):
            return (cached * CACHED + (size - cached) * FRESH + reply.output_tokens * OUTPUT) / 1e6

        reply.cached_tokens = int(shared)
        self.bill.dollars += dollars(shared)
        self.bill.strict_dollars += dollars(shared_to_an_end)
        self.bill.largest = max(self.bill.largest, int(size))


def _text(item):
    """What a model would be given of an item. IDs and the JSON around it are not billed."""
    if "tools" in item:
        return json.dumps(item["tools"])
    content = item.get("content") or item.get("output") or item.get("name", "") + item.get("arguments", "")
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
