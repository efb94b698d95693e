"""The system prompt. It is made for each model call and never stored, since callers can read threads."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from importlib import resources
from string import Template
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AnyMessage, HumanMessage

from benthic.agent.context.briefing import Briefing
from benthic.agent.sync_async import AroundModel, CallModel, Io
from benthic.managed.files.memory import HOT, ORG, USER, Memory
from benthic.managed.sandboxes.box import SKILLS_COPY

MAX_HOT_CHARACTERS = 30_000
_MAX_LISTED = 100
_IN_THREAD = "- Files that you write belong to this conversation. Paths start at /."
_IN_SANDBOX = (
    "- Files and commands are in a sandbox, which may be replaced after a long pause. /skills and "
    f"/memories are outside it, for file tools only; run a skill's scripts from their copy in {SKILLS_COPY}/."
)

_system_prompt: ContextVar[str] = ContextVar("system_prompt", default="")


def fixed_part(instructions: str, skills: str, *, has_sandbox: bool) -> str:
    base = _packaged("base", files=_IN_SANDBOX if has_sandbox else _IN_THREAD)
    return "\n\n".join(filter(None, [instructions, base, skills]))


def memory_part(memory: Memory) -> str:
    files, parts = memory.contents(), []
    if HOT in files:
        hot = files.pop(HOT).strip() or "(empty)"
        cut = "\n[Cut short. Read the file for the rest, and shorten it.]" * (len(hot) > MAX_HOT_CHARACTERS)
        parts.append(_packaged("memory", hot=hot[:MAX_HOT_CHARACTERS] + cut))
    for mount, heading in ((USER, "Other memory files"), (ORG, "The organisation's facts, read-only")):
        if names := sorted(path for path in files if path.startswith(mount)):
            more = f", and {len(names) - _MAX_LISTED} more" * (len(names) > _MAX_LISTED)
            parts.append(f"{heading}: {', '.join(names[:_MAX_LISTED])}{more}")
    return "\n".join(parts)


class Rebrief(AroundModel):
    """Hands the system prompt, as the author's middleware left it, to `LiveBriefing`."""

    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> Any:
        token = _system_prompt.set(request.system_message.text if request.system_message else "")
        try:
            return await call(request)
        finally:
            _system_prompt.reset(token)


class LiveBriefing(Briefing):
    """Always in force, so that nothing is recorded on a reply, and no client's message can supply one."""

    def __init__(self) -> None:
        super().__init__("", dict)

    def in_force(self, messages: Sequence[AnyMessage]) -> dict[str, Any]:
        return self.fresh()

    def text(self, fixed: Mapping[str, Any]) -> str:
        return _system_prompt.get()

    def update(self, messages: Sequence[AnyMessage]) -> HumanMessage | None:
        return None


def _packaged(name: str, **values: str) -> str:
    text = (resources.files("benthic.managed") / "prompts" / f"{name}.md").read_text(encoding="utf-8")
    return Template(text.strip()).substitute(values)
