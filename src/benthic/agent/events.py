"""Everything that a front end can be told or asked. This module imports nothing from the engine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Literal, Protocol, Self

from benthic.base.frozen import frozen
from benthic.policy.saved import DEFAULTS, Default
from benthic.pricing import Usage as Usage
from benthic.tools.display import Display

UNANSWERED = "Not run: the turn ended while it waited for an approval."
CUT_OFF = (
    "This call was cut off, before it began or while it ran. "
    "It may have had some effect, so check before you repeat it."
)
CallStatus = Literal["ok", "failed", "refused"]
# Why a result is not the tool's own. Only a call that was cut off may have run.
Outcome = Literal["rejected", "refused", "unanswered", "answered", "cut_off"]


@frozen
class TurnStarted:
    thread_id: str
    model: str
    agent: str
    cwd: str
    mode: str
    tracing: str | None  # the LangSmith project


@frozen
class UserMessage:
    """What the user typed. It appears only in `Session.history`."""

    text: str


@frozen
class ModelStarted:
    steering: int  # how many queued messages this call delivers
    parent: str | None = None  # here and below: the `task` call, when this happens in a subagent


@frozen
class TextDelta:
    text: str


@frozen
class ReasoningDelta:
    text: str


@frozen
class Reply:
    """One whole message from the model. Its text has already come as deltas, unless it is a subagent's."""

    text: str
    final: bool  # it is the answer, unless another follows
    truncated: bool
    usage: Usage
    model: str | None = None  # as the provider names it
    parent: str | None = None
    earlier: str = ""  # the start of the answer, where this reply completes one that came before


@frozen
class ToolStarted:
    """Comes after any question about the call, also for one that is then refused."""

    id: str
    name: str
    args: dict[str, Any]
    subject: str
    parent: str | None = None


@frozen
class ToolOutput:
    id: str
    text: str
    parent: str | None = None


@frozen
class ToolFinished:
    id: str
    name: str
    status: CallStatus
    text: str  # what the model is told
    display: Display | None
    flag: str | None = None  # for a refusal with nobody to ask, the option that would allow the call
    parent: str | None = None
    outcome: Outcome | None = None
    reason: str = ""  # that the user gave for a rejection

    @classmethod
    def of(
        cls, id: str, name: str, text: str, display: Display | None, marks: Mapping[str, Any], *, failed: bool
    ) -> Self:
        """Read a result, by the marks on its message."""
        outcome, reason = marks.get("outcome"), marks.get("reason", "")
        was_refused = outcome in ("rejected", "refused", "unanswered")
        status: CallStatus = "refused" if was_refused else "failed" if failed else "ok"
        return cls(id, name, status, text, display, outcome=outcome, reason=reason)


@frozen
class Compacted:
    before: int  # tokens, roughly
    after: int
    usage: Usage  # of the call that wrote the summary
    parent: str | None = None


@frozen
class Notice:
    text: str


@frozen
class PastTurn:
    id: str
    text: str


Status = Literal["done", "interrupted", "timeout", "max_turns", "max_cost", "error", "waiting"]


@frozen
class TurnEnded:
    status: Status
    answer: str
    usage: Usage
    turns: int
    thread_id: str | None
    error: str | None = None
    undelivered: Sequence[str] = ()  # steering that the model never got


Event = (
    TurnStarted
    | UserMessage
    | ModelStarted
    | TextDelta
    | ReasoningDelta
    | Reply
    | ToolStarted
    | ToolOutput
    | ToolFinished
    | Compacted
    | Notice
    | TurnEnded
)


def type_of(event: Event) -> str:
    """An event's name in JSON, such as `tool_started`."""
    return re.sub("(?<=.)([A-Z])", r"_\1", type(event).__name__).lower()


@frozen
class Offer:
    """An answer that approves a call, and sets the user's default for all projects."""

    default: Default
    rules: Sequence[str] = ()  # it saves these too, which the call needs

    @property
    def label(self) -> str:
        rules = ", ".join(f"“{rule}”" for rule in self.rules)
        also = f". Here, always allow {rules}" if rules else ""
        return f"Yes, and in all projects from now on, {DEFAULTS[self.default]}{also}"


@frozen
class ApprovalRequest:
    id: str
    name: str
    args: dict[str, Any]
    subject: str
    reason: str
    preview: Display | None
    rules: Sequence[str]  # what "allow the like" would save; empty when nothing can be
    parent: str | None = None
    position: int = 1  # among the calls of its reply
    count: int = 1
    offers: Sequence[Offer] = ()

    @property
    def args_to_show(self) -> dict[str, Any]:
        """Without those about the sandbox: where they have an effect, the reason tells of them."""
        told = ("outside_sandbox", "needs") if self.name == "execute" else ()
        return {name: value for name, value in self.args.items() if name not in told}


@frozen
class Decision:
    approved: bool
    message: str = ""  # a reason for the model, with a rejection
    remember: bool = False  # also save the request's rules
    rejects_rest: bool = False  # a rejection that also covers the reply's later calls
    edited_name: str | None = None
    edited_args: dict[str, Any] | None = None  # run the call with these instead
    stand_in: str | None = None  # don't run it, and give the model this as its result
    offer: Offer | None = None  # the one of the request's that was taken


@frozen
class Question:
    text: str
    choices: Sequence[str] = field(default_factory=tuple)
    multiple: bool = False
    required: bool = True


class Responder(Protocol):
    """The person at the front end. Each request comes just before its call would run, one at a time."""

    async def approve(self, request: ApprovalRequest) -> Decision: ...

    async def answer(self, question: Question) -> str: ...
