"""The system prompt. It is made for each model call and never stored, since callers can read threads."""

from collections.abc import Sequence

from langchain_core.messages import AnyMessage, HumanMessage

from benthic.agent.spec import PromptText
from benthic.base.text import packaged_prompt
from benthic.managed.mounts import HOT, ORG, USER, Memory
from benthic.managed.sandboxes.pool import SKILLS_COPY

MAX_HOT_CHARACTERS = 30_000
_MAX_LISTED = 100
_IN_THREAD = "- Files that you write belong to this conversation. Paths start at /."
_IN_SANDBOX = (
    "- Files and commands are in a sandbox, which may be replaced after a long pause. /skills and "
    f"/memories are outside it, for file tools only; run a skill's scripts from their copy in {SKILLS_COPY}/."
)


def fixed_part(instructions: str, skills: str, *, has_sandbox: bool) -> str:
    base = packaged_prompt("managed", "base", files=_IN_SANDBOX if has_sandbox else _IN_THREAD)
    return "\n\n".join(filter(None, [instructions, base, skills]))


def memory_part(memory: Memory) -> str:
    files, parts = memory.contents(), []
    if HOT in files:
        hot = files.pop(HOT).strip() or "(empty)"
        cut = (
            "\n[Cut short. Read the file for the rest, and shorten it.]"
            if len(hot) > MAX_HOT_CHARACTERS
            else ""
        )
        parts.append(packaged_prompt("managed", "memory", hot=hot[:MAX_HOT_CHARACTERS] + cut))
    for mount, heading in ((USER, "Other memory files"), (ORG, "The organisation's facts, read-only")):
        if names := sorted(path for path in files if path.startswith(mount)):
            more = f", and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
            parts.append(f"{heading}: {', '.join(names[:_MAX_LISTED])}{more}")
    return "\n".join(parts)


class GivenPrompt:
    """The `SystemPrompt` that outer middleware set. It isn't stored, and no client can supply one."""

    def for_request(self, messages: Sequence[AnyMessage], given: str) -> PromptText:
        return PromptText(given)

    def update(self, messages: Sequence[AnyMessage]) -> HumanMessage | None:
        return None
