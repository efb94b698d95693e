"""Builds each request from the stored conversation, and keeps it inside the model's window."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage

from benthic.agent.context import tokens
from benthic.agent.context.compaction import (
    abridged,
    as_text,
    carry_over,
    choose_cut,
    in_view,
    is_summary,
    since_compaction,
    summarise,
)
from benthic.agent.context.tokens import Window
from benthic.agent.events import Compacted, Usage
from benthic.agent.messages import (
    for_request,
    images_to_drop,
    is_from_user,
    last_exchange,
    mark,
    marks_of,
    note,
)
from benthic.agent.recovery import Recovery
from benthic.agent.spec import PromptText, RunControl, Step, SystemPrompt
from benthic.base.text import well_formed
from benthic.models.build import accepts_images, identity, model_name, with_cache_hints
from benthic.models.catalog import abilities_of, version_of
from benthic.models.chosen import choice_of

FULL_AT = 0.8  # of the window; the rest is room for the reply
_DEAR_AT = 0.92  # of the size at which the price rises; the rest is for the error in our count
_PARTS = {"human": "Your messages", "ai": "Replies", "tool": "Tool results"}


@dataclass(frozen=True)
class View:
    """The part of a thread that the next request carries, and its size."""

    stored: Sequence[AnyMessage]
    shown: Sequence[AnyMessage]
    current: Sequence[AnyMessage]  # stored since the last compaction
    prompt: PromptText
    fixed_tokens: int  # the system prompt and the tools
    message_tokens: int

    @property
    def estimate(self) -> int:
        return self.fixed_tokens + self.message_tokens

    @property
    def size(self) -> int:
        """The provider's last count plus what came since, unless that is implausibly low."""
        reply, following = last_exchange(self.current)
        if reply is None or not reply.usage_metadata:
            return self.estimate
        return max(reply.usage_metadata["total_tokens"] + tokens.count(following), self.estimate * 6 // 10)


class ContextManager:
    def __init__(
        self, model: BaseChatModel, prompt: SystemPrompt, tool_schemas: Sequence[Any], recovery: Recovery
    ) -> None:
        self.window = Window(model)
        self._model = model
        self._prompt = prompt
        self._recovery = recovery
        self._tool_tokens = tokens.count_text(json.dumps(tool_schemas, default=str))

    async def updates(self, messages: Sequence[AnyMessage], step: Step) -> list[HumanMessage]:
        """At the start of a turn, a note on what has changed in the system prompt."""
        if not messages or not is_from_user(messages[-1]):
            return []
        return list(filter(None, [await step.io.blocking(self._prompt.update, since_compaction(messages))]))

    async def view(self, messages: Sequence[AnyMessage], step: Step, given_prompt: str = "") -> View:
        current = since_compaction(messages)
        shown = in_view(messages, current)
        prompt = await step.io.blocking(self._prompt.for_request, current, given_prompt)
        fixed_tokens = self._tool_tokens + tokens.count_text(prompt.text)
        return View(messages, shown, current, prompt, fixed_tokens, tokens.count(shown))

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
        start = (view.prompt.text, tools, compaction, images_to_drop(view.shown))
        return f"{identity(request.model)}:{hashlib.sha256(ascii(start).encode()).hexdigest()[:12]}"

    def request(
        self, request: ModelRequest[Any], view: View, replay_key: str, repairs: Sequence[str], step: Step
    ) -> ModelRequest[Any]:
        text, choice = view.prompt.text, choice_of(request.model)
        shown = for_request(
            view.shown,
            model=replay_key,
            accepts_images=accepts_images(request.model),
            repairs=repairs,
            images_in_results=bool(choice and choice.api == "gemini" and version_of(choice.name) >= (3, 0)),
        )
        request = request.override(messages=shown, system_message=SystemMessage(text) if text else None)
        return with_cache_hints(request, step.thread_id)

    async def answered(self, view: View, reply: AIMessage, step: Step) -> None:
        if view.prompt.to_store:
            mark(reply, briefing=view.prompt.to_store)
        await self.window.ask_server_once(step)
        if self.window.may_drop_input and reply.usage_metadata and reply.usage_metadata["input_tokens"]:
            self.window.compare(view.estimate, reply.usage_metadata["input_tokens"], step)

    async def compact(self, view: View, step: Step) -> HumanMessage:
        step.notify("Compacting the conversation.")
        room = self._room(view)
        summary, usage = await self._summary(view, step)
        archive = await step.io.blocking(_archive, view.stored, step.control)
        text = (
            f"The conversation was compacted. All of it is in {archive}, to grep or read.\n\n"
            f"{carry_over(view.stored, min(room // 5, 30_000))}\n\n## Where things stand\n{summary}"
        )
        cut = choose_cut(view.stored, min(room // 6, view.message_tokens // 3))
        unread = [*last_exchange(view.current)[1]]
        if any(map(is_from_user, unread[: max(0, len(unread) - cut["kept"])])):
            step.notify(
                f"Your message, about {tokens.count(unread):,} tokens, doesn't fit in this model's window. "
                f"The model is sent only part of it, and may read the rest in {archive}."
            )
        compaction = note("compaction", text, {"compaction": cut | {"summary": summary}})
        after = await self.view([*view.stored, compaction], step, view.prompt.text)
        if after.prompt.to_store:  # the cache is lost anyway, so the prompt is brought up to date
            mark(compaction, briefing=after.prompt.to_store)
        step.emit(Compacted(view.size, after.size, usage))
        return compaction

    def breakdown(self, view: View) -> dict[str, int]:
        """Roughly how many tokens each part of the next request takes."""
        facts = {name: tokens.count_text(text) for name, text in view.prompt.parts.items()}
        instructions = view.fixed_tokens - self._tool_tokens - sum(facts.values())
        parts = {"Instructions": instructions, "Tools": self._tool_tokens, **facts}
        for message in view.shown:
            name = "Summary" if is_summary(message) else _PARTS.get(message.type, "Instructions")
            parts[name] = parts.get(name, 0) + tokens.count_message(message)
        return parts

    async def _summary(self, view: View, step: Step) -> tuple[str, Usage]:
        earlier = next((marks_of(m)["compaction"]["summary"] for m in view.shown[:1] if is_summary(m)), "")
        fresh, room = [message for message in view.shown if not is_summary(message)], self._room(view)
        budget = self.window.at_base_price * 6 // 10
        summary, usage = await summarise(self._model, earlier, fresh, budget, self._recovery, step)
        if not summary:
            step.notify("The model gave no summary, so an extract of the latest steps stands in.")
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
    text = "\n\n".join(as_text(message) for message in messages if not is_summary(message))
    return control.save(name, well_formed(text).encode())
