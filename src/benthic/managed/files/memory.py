"""A caller's memory and the organisation's, both in the hub."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from benthic.base.errors import BenthicError
from benthic.hub.store import Changes, Hub, revise
from benthic.knowledge.keys import key_in
from benthic.managed.context import ORG_MEMORY, as_text
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import Caller

USER, ORG = "/memories/user/", "/memories/org/"
HOT = f"{USER}AGENTS.md"
MAX_FILES, MAX_FILE_BYTES, MAX_BYTES = 1000, 200_000, 5_000_000


@dataclass(frozen=True)
class Memory:
    hub: Hub
    environment: Environment
    repo: str | None  # None where this caller has no memory
    folder: str = ""

    @classmethod
    def of(
        cls,
        hub: Hub,
        environment: Environment,
        identity: Mapping[str, Any] | None,
        caller: Caller | None,
        *,
        disabled: bool,
    ) -> "Memory":
        scope = identity["scoping"]["memory"] if identity else "agent"
        if scope == "agent" and not disabled:
            return cls(hub, environment, environment.repo, "memories/agent/")
        if disabled or scope == "none" or caller is None:
            return cls(hub, environment, None)
        return cls(
            hub, environment, f"{environment.repo}--{'t' if scope == 'tenant' else 'u'}--{caller.key(scope)}"
        )

    def contents(self) -> dict[str, str]:
        """By the paths that the agent uses."""
        shared = _mounted(self.hub.read(self.environment.repo).files, ORG_MEMORY, ORG)
        if self.repo is None:
            return shared
        return {HOT: ""} | _mounted(self.hub.read(self.repo).files, self.folder, USER) | shared

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        if self.repo is None:
            raise BenthicError("Not saved: this agent has no memory that outlasts the conversation.")

        def revised(stored: Mapping[str, str]) -> Changes:
            files = _mounted(stored, self.folder, USER)
            before = files.pop(path, "" if path == HOT else None)
            data = change(None if before is None else before.encode())
            if (text := as_text(data)) is None:
                raise BenthicError("Not saved: memory holds only text.")
            if key := key_in(text, self.environment.settings, known=before or ""):
                raise BenthicError(f"Not saved: the text holds {key}. Keys never go in memory.")
            total = len(data) + sum(len(other.encode()) for other in files.values())
            if len(data) > MAX_FILE_BYTES or len(files) >= MAX_FILES or total > MAX_BYTES:
                raise BenthicError(
                    f"Not saved: memory holds {MAX_FILES:,} files of up to {MAX_FILE_BYTES // 1000} kB, "
                    f"and {MAX_BYTES // 10**6} MB in all. Shorten what is there."
                )
            return {self.folder + path.removeprefix(USER): text}

        revise(self.hub, self.repo, revised)


def _mounted(files: Mapping[str, str], folder: str, mount: str) -> dict[str, str]:
    return {
        mount + path.removeprefix(folder): text for path, text in files.items() if path.startswith(folder)
    }
