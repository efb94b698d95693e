"""The vendors that speak a dialect of Chat Completions, each under a path of its own."""

import re

from .dialect import Dialect, check_role_order, forbid_extra
from .gateway_models import MODELS
from .request import Rejection, require
from .tokens import new_id

MESSAGE_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id"}


class Gateway(Dialect):
    def __init__(self):
        self.name = type(self).__name__.lower()
        self.PATH = f"/{self.name}/v1/chat/completions"

    def env(self, url, key):
        prefix = self.name.upper()
        return {f"{prefix}_API_KEY": key, f"{prefix}_BASE_URL": f"{url}/{self.name}/v1"}

    def models(self):
        return MODELS[self.name]

    def read(self, request, signer):
        effort = request.body.get("reasoning_effort")
        require(request.served.takes(effort), f"reasoning_effort '{effort}' is not supported for this model")
        super().read(request, signer)

    def last_chunks(self, request, finished, usage):
        """Most send usage unasked, beside the finish reason."""
        return [finished | {"usage": usage}]


def unknown_message_fields(request, known):
    for index, message in enumerate(request.body["messages"]):
        for name in sorted(message.keys() - MESSAGE_FIELDS - known):
            yield index, message["role"], name


def replies_in(request):
    return [message for message in request.body["messages"] if message["role"] == "assistant"]


class DeepSeek(Gateway):
    def unknown_model(self, name):
        names = ", ".join(sorted(self.models()))
        return Rejection(f"The supported API model names are {names}, but you passed {name}.")

    def error_body(self, status, message, code):
        return super().error_body(status, message, "invalid_request_error" if status in (400, 401) else code)

    def reasons(self, request):
        return super().reasons(request) and (request.body.get("thinking") or {}).get("type") != "disabled"

    def check(self, request, signer):
        if request.body.get("tools") and self.reasons(request):
            require(
                all(isinstance(reply.get("reasoning_content"), str) for reply in replies_in(request)),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )

    def usage(self, request, reply):
        missed = request.input_tokens - reply.cached_tokens
        cache = {"prompt_cache_hit_tokens": reply.cached_tokens, "prompt_cache_miss_tokens": missed}
        return super().usage(request, reply) | cache


class Groq(Gateway):
    reasoning_field = "reasoning"
    streams_arguments = False
    REQUEST_FIELDS = frozenset({
        *("model", "messages", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls"),
        *("max_tokens", "max_completion_tokens", "temperature", "top_p", "stop", "seed", "n", "user"),
        *("reasoning_effort", "reasoning_format", "include_reasoning", "response_format", "service_tier"),
        *("frequency_penalty", "presence_penalty", "metadata", "store", "disable_tool_validation"),
    })  # fmt: skip

    def too_long(self, tokens, limit):
        return Rejection("Please reduce the length of the messages or completion.")

    def check(self, request, signer):
        for name in sorted(request.body.keys() - self.REQUEST_FIELDS):
            raise Rejection(f"property '{name}' is unsupported")
        for index, role, name in unknown_message_fields(request, {"reasoning"}):
            raise Rejection(
                f"'messages.{index}' : for 'role:{role}' the following must be satisfied"
                f"[('messages.{index}' : property '{name}' is unsupported)]"
            )

    def last_chunks(self, request, finished, usage):
        first, *asked_for = Dialect.last_chunks(self, request, finished, usage)
        return [first | {"x_groq": {"usage": usage}}, *asked_for]

    def stream_error(self, error, events):
        details = self.error_body(error.status, error.message, error.code)["error"]
        return [("error", {"error": details | {"status_code": error.status}})]


class XAI(Gateway):
    streams_arguments = False
    last_chunks = Dialect.last_chunks

    def check_key(self, request, key):
        require(request.headers.get("authorization") == f"Bearer {key}", "Incorrect API key provided.")

    def error_body(self, status, message, code):
        return {"code": code or ("invalid-argument" if status == 400 else "internal"), "error": message}

    def unknown_model(self, name):
        return Rejection(f"Model not found: {name}")

    def too_long(self, tokens, limit):
        return Rejection(
            f"This model's maximum prompt length is {limit} but the request contains {tokens} tokens."
        )

    def usage(self, request, reply):
        """Reasoning is counted beside the completion, not in it."""
        visible = reply.output_tokens - reply.reasoning_tokens
        return super().usage(request, reply) | {"completion_tokens": visible}


class Mistral(Gateway):
    streams_arguments = False
    extra_parts = ("thinking",)
    REQUEST_FIELDS = frozenset({
        *("model", "messages", "stream", "tools", "tool_choice", "parallel_tool_calls", "max_tokens", "stop"),
        *("temperature", "top_p", "top_k", "random_seed", "n", "frequency_penalty", "presence_penalty"),
        *("reasoning_effort", "prompt_mode", "prompt_cache_key", "response_format", "prediction"),
        *("metadata", "service_tier", "safe_prompt"),
    })  # fmt: skip

    def check_key(self, request, key):
        if request.headers.get("authorization") != f"Bearer {key}":
            raise Rejection("Invalid API Key", 401, body={"detail": "Invalid API Key"})

    def error_body(self, status, message, code):
        return {"object": "error", "message": message, "type": code or "invalid_request_error", "param": None}

    def unknown_model(self, name):
        return Rejection(f"Invalid model: {name}", code="invalid_model")

    def too_long(self, tokens, limit):
        return Rejection(
            f"Prompt contains {tokens} tokens, too large for model with {limit} maximum context length"
        )

    def check(self, request, signer):
        for name in sorted(request.body.keys() - self.REQUEST_FIELDS):
            forbid_extra(name)
        for index, role, name in unknown_message_fields(request, {"prefix"}):
            forbid_extra("messages", index, role, name)
        check_role_order(request.body["messages"])
        for reply in replies_in(request):
            require(
                reply.get("content") or reply.get("tool_calls"),
                "Assistant message must have either content or tool_calls, but not none.",
            )
            for call in reply.get("tool_calls") or []:
                require(
                    re.fullmatch("[a-zA-Z0-9]{9}", call["id"]),
                    f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.",
                    code="invalid_function_call",
                )

    def call_id(self, request):
        return new_id("m", 8)

    def reasoning_deltas(self, request, texts, calls, signer):
        return [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": t}]}]} for t in texts]


class Together(Gateway):
    reasoning_field = "reasoning"

    def unknown_model(self, name):
        message = f"Unable to access model {name}. Please view the list of supported models."
        return Rejection(message, 404, "model_not_available")

    def too_long(self, tokens, limit):
        return Rejection(
            f"The input ({tokens} tokens) is longer than the model's context length ({limit} tokens)."
        )


class Fireworks(Gateway):
    def unknown_model(self, name):
        return Rejection("Model not found, inaccessible, and/or not deployed", 404, "NOT_FOUND")

    def check(self, request, signer):
        for index, _, name in unknown_message_fields(request, {"reasoning_content", "reasoning"}):
            raise Rejection(f"Extra inputs are not permitted, field: 'messages[{index}].{name}'")
