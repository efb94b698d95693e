"""Builds each request, and keeps it inside the model's window."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage

from benthic.agent.context import tokens
from benthic.agent.context.briefing import Briefing
from benthic.agent.context.carry_over import carry_over
from benthic.agent.context.compaction import choose_cut, in_view, is_summary, since_compaction
from benthic.agent.context.summary import abridged, as_text, summarise
from benthic.agent.context.view import View
from benthic.agent.context.window import Window
from benthic.agent.control import Report, RunControl, current_thread
from benthic.agent.history import for_request, images_to_drop, last_exchange
from benthic.agent.marks import is_from_user, mark, marks_of, note
from benthic.agent.recovery import Recovery
from benthic.agent.sync_async import Io
from benthic.models.build import accepts_images, identity, model_name, with_cache_hints
from benthic.models.catalog import abilities_of, version_of
from benthic.models.chosen import choice_of

FULL_AT = 0.8  # of the window; the rest is room for the reply
_DEAR_AT = 0.92  # of the size at which the price rises; the rest is for the error in our count
_PARTS = {"human": "Your messages", "ai": "Replies", "tool": "Tool results"}


class Context:
    def __init__(
        self, model: BaseChatModel, briefing: Briefing, tool_schemas: Sequence[Any], recovery: Recovery
    ) -> None:
        self.window = Window(model)
        self._model = model
        self._briefing = briefing
        self._recovery = recovery
        self._tool_tokens = tokens.count_text(json.dumps(tool_schemas, default=str))

    async def updates(self, messages: Sequence[AnyMessage], io: Io) -> list[HumanMessage]:
        """At the start of a turn, a note on what has changed in the briefing."""
        if not messages or not is_from_user(messages[-1]) or self._briefing.in_force(messages) is None:
            return []
        return list(filter(None, [await io.blocking(self._briefing.update, since_compaction(messages))]))

    async def view(self, messages: Sequence[AnyMessage], io: Io) -> View:
        current = since_compaction(messages)
        shown, in_force = in_view(messages, current), self._briefing.in_force(current)
        briefing = in_force or await io.blocking(self._briefing.fresh)
        fixed_tokens = self._tool_tokens + tokens.count_text(self._briefing.text(briefing))
        return View(messages, shown, current, briefing, in_force is None, fixed_tokens, tokens.count(shown))

    def is_full(self, view: View) -> bool:
        # Where the fixed parts alone fill the window, compacting at every step would only lose the thread.
        worthwhile = view.message_tokens > self._room(view) * 0.7 or len(view.current) > 8
        if view.size > self.window.tokens * FULL_AT:
            return worthwhile
        # To save money alone, nothing that the model has yet to read is cut.
        is_dear = view.size > self._limit
        return is_dear and worthwhile and tokens.count(last_exchange(view.current)[1]) < self._room(view) // 4

    def replay_key(self, request: ModelRequest[Any], view: View) -> str:
        """A reply's reasoning is sent back only in a request with the same key as its own."""
        if not abilities_of(model_name(request.model)).binds_reasoning:
            return identity(request.model)
        tools = [
            tool if isinstance(tool, dict) else (tool.name, tool.description, tool.args_schema)
            for tool in request.tools
        ]
        compaction = view.shown[0].id if view.shown and is_summary(view.shown[0]) else None
        start = (self._briefing.text(view.briefing), tools, compaction, images_to_drop(view.shown))
        return f"{identity(request.model)}:{hashlib.sha256(ascii(start).encode()).hexdigest()[:12]}"

    def request(
        self, request: ModelRequest[Any], view: View, replay_key: str, repairs: Sequence[str]
    ) -> ModelRequest[Any]:
        text, choice = self._briefing.text(view.briefing), choice_of(request.model)
        shown = for_request(
            view.shown,
            model=replay_key,
            accepts_images=accepts_images(request.model),
            repairs=repairs,
            images_in_results=bool(choice and choice.api == "gemini" and version_of(choice.name) >= (3, 0)),
        )
        request = request.override(messages=shown, system_message=SystemMessage(text) if text else None)
        return with_cache_hints(request, current_thread())

    async def answered(self, view: View, reply: AIMessage, report: Report, io: Io) -> None:
        if view.briefing_is_new:
            mark(reply, briefing=view.briefing)
        await self.window.ask_server_once(report, io)
        if self.window.may_drop_input and reply.usage_metadata and reply.usage_metadata["input_tokens"]:
            self.window.compare(view.estimate, reply.usage_metadata["input_tokens"], report)

    async def compact(self, view: View, control: RunControl, report: Report, io: Io) -> HumanMessage:
        report("notice", text="Compacting the conversation.")
        room = self._room(view)
        summary, usage = await self._summary(view, control, report, io)
        archive = await io.blocking(_archive, view.stored, control)
        text = (
            f"The conversation was compacted. All of it is in {archive}, to grep or read.\n\n"
            f"{carry_over(view.stored, min(room // 5, 30_000))}\n\n## Where things stand\n{summary}"
        )
        cut = choose_cut(view.stored, min(room // 6, view.message_tokens // 3)) | {"summary": summary}
        compaction = note(
            "compaction", text, {"compaction": cut, "briefing": await io.blocking(self._briefing.fresh)}
        )
        after = await self.view([*view.stored, compaction], io)
        report("compacted", before=view.size, after=after.size, usage=usage)
        return compaction

    def breakdown(self, view: View) -> dict[str, int]:
        """Roughly how many tokens each part of the next request takes."""
        facts = {name: tokens.count_text(text) for name, text in view.briefing["facts"].items()}
        instructions = view.fixed_tokens - self._tool_tokens - sum(facts.values())
        parts = {"Instructions": instructions, "Tools": self._tool_tokens, **facts}
        for message in view.shown:
            name = "Summary" if is_summary(message) else _PARTS.get(message.type, "Instructions")
            parts[name] = parts.get(name, 0) + tokens.count_message(message)
        return parts

    async def _summary(
        self, view: View, control: RunControl, report: Report, io: Io
    ) -> tuple[str, dict[str, int]]:
        earlier = next((marks_of(m)["compaction"]["summary"] for m in view.shown[:1] if is_summary(m)), "")
        fresh, room = [message for message in view.shown if not is_summary(message)], self._room(view)
        budget = self.window.at_base_price * 6 // 10
        summary, usage = await summarise(
            self._model, earlier, fresh, budget, self._recovery, control, report, io
        )
        if not summary:
            report("notice", text="The model gave no summary, so an extract of the latest steps stands in.")
            size = min(room // 20, 4000)
            summary = f"{tokens.clip(earlier, size)}\n\n{abridged(fresh, size)}".strip()
        return tokens.clip(summary, room // 8), usage

    @property
    def _limit(self) -> int:
        return int(min(self.window.tokens * FULL_AT, self.window.at_base_price * _DEAR_AT))

    def _room(self, view: View) -> int:
        return max(self._limit - view.fixed_tokens, self.window.at_base_price // 4)


def _archive(messages: Sequence[AnyMessage], control: RunControl) -> str:
    # Named after its first message, so that a subagent's history has a file of its own.
    name = f"history-{''.join(filter(str.isalnum, str(messages[0].id)))[:32]}.md"
    data = "\n\n".join(as_text(message) for message in messages if not is_summary(message)).encode(
        errors="replace"
    )
    return control.save(name, data)
