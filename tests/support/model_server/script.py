"""What a test tells the model to say."""

import contextlib
import json
from dataclasses import KW_ONLY, dataclass, field


class Call:
    def __init__(self, name, /, **args):
        self.name = name
        self.args = args
        self.text = json.dumps(args)

    @classmethod
    def raw(cls, name, text):
        """A call with exactly this argument text. Where a format carries only objects, other text is {}."""
        call = cls(name)
        call.text = text
        with contextlib.suppress(ValueError):
            if isinstance(parsed := json.loads(text), dict):
                call.args = parsed
        return call


@dataclass
class StreamError:
    """Ends a stream that began with status 200. A request for no stream gets `status`."""

    message: str
    code: str | None = None
    status: int = 500
    event: str = (
        "response.failed"  # For Responses; or "error", or "nested error" with its fields under `error`.
    )


@dataclass
class Reply:
    text: str = ""
    _: KW_ONLY
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    redacted: bool = False  # Anthropic sends the reasoning as redacted_thinking.
    stop: str | None = None  # The stop reason, in the wire's own words; for Responses, why it is incomplete.
    stop_details: dict | None = None  # Anthropic's category and explanation.
    refusal: str = ""  # OpenAI's refusal, in either of its formats.
    block_reason: str | None = None  # Gemini blocks the prompt, and sends no candidate.
    error: StreamError | None = None  # Comes in place of the final events.
    cached_tokens: int = 0
    delay: float = 0  # Seconds between events.
    truncated: bool = False  # The output limit hits halfway through the last call, or else the text.
    cut_after: int | None = None  # The stream ends cleanly after this many events, never with a final one.
    stall_after: int | None = None  # The same, but it stays open and silent.

    @property
    def sent_text(self):
        return first_half(self.text) if self.truncated and not self.calls else self.text

    @property
    def sent_calls(self):
        """Each call's name and its arguments as JSON text, which may be cut short."""
        calls = [(call.name, call.text) for call in self.calls]
        if self.truncated and calls:
            name, arguments = calls.pop()
            calls.append((name, first_half(arguments)))
        return calls

    @property
    def reasoning_tokens(self):
        return len(self.reasoning) // 4

    @property
    def output_tokens(self):
        length = len(self.sent_text) + sum(len(name + arguments) for name, arguments in self.sent_calls)
        return length // 4 + 1 + self.reasoning_tokens


@dataclass
class Failure:
    status: int
    message: str = ""
    headers: dict = field(default_factory=dict)
    code: str | None = None
    body: str | dict | list | None = None  # Sent as it is, in place of the vendor's form.


def expand(step, request):
    """Turn any of a script's short forms into a Reply or a Failure."""
    if callable(step):
        return expand(step(request), request)
    match step:
        case Reply() | Failure():
            return step
        case str():
            return Reply(step)
        case Call():
            return Reply(calls=[step])
        case list():
            return Reply(calls=step)
    raise TypeError(f"A script step must be a Reply, Failure, Call, list of Calls or str, not {step!r}")


def first_half(text):
    return text[: (len(text) + 1) // 2]


def pieces(text):
    """Split text into about four deltas, with no regard for words or JSON tokens."""
    size = len(text) // 4 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]
