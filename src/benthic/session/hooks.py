"""The hooks that concern a session rather than a tool call."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import replace

from benthic.agent import events
from benthic.policy.hooks import HookOutcome, Hooks
from benthic.session.command import Prompt
from benthic.settings.hooks import EVENTS
from benthic.settings.load import Settings

_END_SECONDS = 5  # quitting must not wait for a slow hook


class SessionHooks:
    def __init__(
        self, settings: Settings, thread_id: str, emit: Callable[[events.Event], None], *, resumed: bool
    ) -> None:
        self._hooks = Hooks(settings)
        self._thread_id = thread_id
        self._emit = emit
        self._source = "resume" if resumed else "startup"
        self._started = False
        self._start_context: list[str] = []
        if unknown := sorted({hook.event for hook in settings.hooks} - set(EVENTS)):
            emit(
                events.Notice(
                    f"Hooks for {', '.join(unknown)} never run. The events are: {', '.join(EVENTS)}."
                )
            )

    async def admit(self, prompt: Prompt, stopped: threading.Event) -> Prompt | None:
        """The prompt with what hooks add to it, or None if one blocks it."""
        if not self._started:
            self._started = True
            self._start_context = (
                await self._fire("SessionStart", {"source": self._source}, stopped, self._source)
            ).context
        outcome = await self._fire("UserPromptSubmit", {"prompt": prompt.text}, stopped)
        if reasons := outcome.blocks or list(filter(None, [outcome.halt])):
            self._emit(events.Notice("A hook blocked the message: " + "\n".join(reasons)))
            return None
        added, self._start_context = [*self._start_context, *outcome.context], []
        return replace(
            prompt, context=[*(f"<note>A hook says: {text}</note>" for text in added), *prompt.context]
        )

    def ended(self) -> None:
        if self._started and self._hooks.matching("SessionEnd"):
            too_slow = threading.Event()
            timer = threading.Timer(_END_SECONDS, too_slow.set)
            timer.start()
            self._hooks.fire("SessionEnd", self._thread_id, {"reason": "other"}, too_slow)
            timer.cancel()

    async def _fire(
        self, event: str, fields: dict[str, str], stopped: threading.Event, *names: str
    ) -> HookOutcome:
        if not self._hooks.matching(event, names):
            return HookOutcome()
        outcome = await asyncio.to_thread(self._hooks.fire, event, self._thread_id, fields, stopped, names)
        for text in outcome.notices:
            self._emit(events.Notice(text))
        return outcome
