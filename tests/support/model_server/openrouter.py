"""OpenRouter, which carries the signed reasoning of the models behind it in `reasoning_details`."""

import dataclasses

from .catalogue import version
from .gateways import Gateway, replies_in
from .request import Rejection
from .tokens import new_id

GEMINI_CALL = "tool_"
CLAUDE_FORMAT, GEMINI_FORMAT = "anthropic-claude-v1", "google-gemini-v1"
LOST_DETAILS = (
    "Gemini models require OpenRouter reasoning details to be preserved in each request. Upstream error: "
    "Function call is missing a thought_signature in functionCall parts."
)


class OpenRouter(Gateway):
    def error_body(self, status, message, code):
        return {"error": {"message": message, "code": status}}

    def unknown_model(self, name):
        return Rejection(f"{name} is not a valid model ID")

    def too_long(self, tokens, limit):
        return Rejection(
            f"This endpoint's maximum context length is {limit} tokens. "
            f"However, you requested about {tokens} tokens."
        )

    def check(self, request, signer):
        if _format(request) == GEMINI_FORMAT:
            _check_calls_are_signed(request, signer)
        if _format(request) == CLAUDE_FORMAT:
            _check_thinking_is_whole(request, signer)

    def call_id(self, request):
        return new_id(GEMINI_CALL if _format(request) == GEMINI_FORMAT else "call_")

    def reasons(self, request):
        asked = request.body.get("reasoning") or {}
        hidden = asked.get("effort") == "none" or asked.get("enabled") is False or asked.get("exclude")
        return super().reasons(request) and not hidden

    def reasoning_deltas(self, request, texts, calls, signer):
        def detail(kind, **fields):
            shared = {"type": f"reasoning.{kind}", "format": _format(request), "index": 0}
            return {"reasoning_details": [shared | fields]}

        deltas = [{"reasoning": text} | detail("text", text=text) for text in texts]
        if texts and _format(request) == CLAUDE_FORMAT:
            signature = signer.sign("".join(texts))
            if request.stream:
                deltas.append(detail("text", signature=signature))
            else:
                deltas[0]["reasoning_details"][0]["signature"] = signature
        if calls and _format(request) == GEMINI_FORMAT:
            deltas.append(detail("encrypted", id=calls[0]["id"], data=signer.sign(calls[0]["id"])))
        return deltas

    def usage(self, request, reply):
        """Claude caches nothing unless the request marks what to cache."""
        is_claude = _format(request) == CLAUDE_FORMAT
        marked = b'"cache_control"' in request.raw
        if is_claude and not marked:
            reply = dataclasses.replace(reply, cached_tokens=0)
        usage = super().usage(request, reply)
        written = request.input_tokens - reply.cached_tokens if is_claude and marked else 0
        usage["prompt_tokens_details"]["cache_write_tokens"] = written
        return usage

    def stream(self, request, reply, signer):
        events, ending = super().stream(request, reply, signer)
        return [": OPENROUTER PROCESSING", *events], ending

    def stream_error(self, error, events):
        choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        failed = self.error_body(error.status, error.message, error.code)
        return [events[-1] | {"choices": [choice]} | failed, "[DONE]"]


def _format(request):
    if request.model.startswith("google/gemini") and version(request.model) >= (3, 0):
        return GEMINI_FORMAT
    return CLAUDE_FORMAT if request.model.startswith("anthropic/") else "unknown"


def _refuse_upstream(provider, raw):
    error = {"message": "Provider returned error", "code": 400}
    raise Rejection(raw, body={"error": error | {"metadata": {"provider_name": provider, "raw": raw}}})


def _check_calls_are_signed(request, signer):
    """As Gemini itself does: in the current turn only, and for the first call of each step."""
    for message in reversed(request.body["messages"]):
        if message["role"] == "user":
            return
        for call in (message.get("tool_calls") or [])[:1]:
            sent = [detail.get("data", "") for detail in message.get("reasoning_details") or []]
            if call["id"].startswith(GEMINI_CALL) and not any(signer.issued(s, call["id"]) for s in sent):
                _refuse_upstream("Google", LOST_DETAILS)


def _check_thinking_is_whole(request, signer):
    for reply in replies_in(request):
        for detail in reply.get("reasoning_details") or []:
            if detail.get("signature") and not signer.issued(detail["signature"], detail.get("text") or ""):
                _refuse_upstream("Anthropic", "Invalid `signature` in `thinking` block")
