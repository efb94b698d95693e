"""What every server of Chat Completions does. A subclass says where its vendor differs."""

import time
from itertools import pairwise

from . import chat
from . import openai_common as common
from .request import Rejection, require
from .script import pieces
from .tokens import new_id


class Dialect:
    WIRE = "chat"
    reasoning_field = "reasoning_content"
    extra_parts = ()  # Kinds of content that OpenAI lacks.
    streams_arguments = True  # Otherwise a call comes whole, in one chunk.

    check_key = staticmethod(common.check_key)
    error_body = staticmethod(common.error_body)

    def unknown_model(self, name):
        return Rejection(
            f"The model `{name}` does not exist or you do not have access to it.", 404, "model_not_found"
        )

    def too_long(self, tokens, limit):
        return Rejection(
            f"This model's maximum context length is {limit} tokens. However, your messages resulted in "
            f"{tokens} tokens. Please reduce the length of the messages.",
            code="context_length_exceeded",
        )

    def read(self, request, signer):
        self.check(request, signer)
        chat.read(request, self.extra_parts)

    def check(self, request, signer):
        """The vendor's own rules."""

    def call_id(self, request):
        return new_id("call_")

    def reasons(self, request):
        return request.body.get("reasoning_effort") != "none" and request.served.efforts != ()

    def reasoning_deltas(self, request, texts, calls, signer):
        return [{self.reasoning_field: text} for text in texts]

    def usage(self, request, reply):
        return {
            "prompt_tokens": request.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": request.input_tokens + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        }

    def last_chunks(self, request, finished, usage):
        if (request.body.get("stream_options") or {}).get("include_usage"):
            return [finished, finished | {"choices": [], "usage": usage}]
        return [finished]

    def whole(self, request, reply, signer):
        calls = self._calls(request, reply)
        message = {"role": "assistant", "content": reply.sent_text or (None if calls else "")}
        for delta in self._reasoning(request, reply, calls, signer, lambda text: [text] if text else []):
            for name, value in delta.items():
                if name == "content":
                    message[name] = [*value, {"type": "text", "text": reply.sent_text}]
                else:
                    message[name] = message.get(name, type(value)()) + value
        if reply.refusal:
            message |= {"content": None, "refusal": reply.refusal}
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return _head(request, "chat.completion") | {"choices": [choice], "usage": self.usage(request, reply)}

    def stream(self, request, reply, signer):
        head, calls = _head(request, "chat.completion.chunk"), self._calls(request, reply)

        def chunk(delta, finish_reason=None):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        deltas = [{"role": "assistant", "content": ""}]
        deltas += self._reasoning(request, reply, calls, signer, pieces)
        deltas += [{"content": piece} for piece in pieces(reply.sent_text)]
        deltas += [{"refusal": piece} for piece in pieces(reply.refusal)]
        for index, call in enumerate(calls):
            deltas += [{"tool_calls": [{"index": index} | fragment]} for fragment in self._fragments(call)]
        ending = self.last_chunks(request, chunk({}, _finish_reason(reply)), self.usage(request, reply))
        return [chunk(delta) for delta in deltas], [*ending, "[DONE]"]

    def stream_error(self, error, events):
        return [self.error_body(error.status, error.message, error.code)]

    def _reasoning(self, request, reply, calls, signer, split):
        return self.reasoning_deltas(
            request, split(reply.reasoning if self.reasons(request) else ""), calls, signer
        )

    def _calls(self, request, reply):
        return [
            {"id": self.call_id(request), "type": "function", "function": {"name": name, "arguments": text}}
            for name, text in reply.sent_calls
        ]

    def _fragments(self, call):
        if not self.streams_arguments:
            return [call]
        function = call["function"]
        rest = [{"function": {"arguments": piece}} for piece in pieces(function["arguments"])]
        return [call | {"function": function | {"arguments": ""}}, *rest]


def check_role_order(messages):
    """Mistral's rules, which servers that use its chat template have too."""
    roles = [message["role"] for message in messages]
    for before, role in pairwise(roles):
        refused = (before, role) in (("tool", "user"), ("tool", "system"), ("assistant", "system"))
        require(not refused, f"Unexpected role '{role}' after role '{before}'")
    require(
        roles[-1:] != ["assistant"],
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant",
    )


def forbid_extra(*location):
    """The 422 of a server that checks requests with pydantic. Its message is not a string."""
    detail = {"type": "extra_forbidden", "loc": ["body", *location], "msg": "Extra inputs are not permitted"}
    body = {"object": "error", "message": {"detail": [detail]}, "type": "invalid_request_error"}
    raise Rejection(f"Extra inputs are not permitted: {location[-1]}", 422, body=body)


def _head(request, kind):
    return {"id": new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": request.model}


def _finish_reason(reply):
    if reply.stop or reply.truncated:
        return reply.stop or "length"
    return "tool_calls" if reply.calls else "stop"
