"""Builds each request from the stored conversation, and keeps it cheap and inside the model's window."""

import hashlib
import json
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage

from benthic.agent.context import clearing, tokens
from benthic.agent.context.clearing import Cleared, Savings
from benthic.agent.context.compaction import (
    abridged,
    as_text,
    carry_over,
    choose_cut,
    in_view,
    is_summary,
    sections,
    since_compaction,
    summarise,
    summarise_in_place,
    task_list,
    touched_files,
)
from benthic.agent.context.gaps import without_repeats
from benthic.agent.context.tokens import Window
from benthic.agent.events import Compacted, Reply, Usage
from benthic.agent.messages import (
    Clearing,
    FrontPart,
    for_request,
    images_to_drop,
    is_from_user,
    last_exchange,
    mark,
    marks_of,
    note,
)
from benthic.agent.recovery import Recovery
from benthic.agent.spec import AgentSpec, PromptText, RunControl, Step
from benthic.agent.toolbox import name_of
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import well_formed
from benthic.models.build import accepts_images, identity, model_name, with_cache_hints
from benthic.models.caching import cache_terms
from benthic.models.catalog import abilities_of, version_of
from benthic.models.chosen import choice_of
from benthic.tools.files.read import ReadFile

FULL_AT = 0.8  # of the window; the rest is room for the reply
_DEAR_AT = 0.92  # of the size at which the price rises; the rest is for the error in our count
_ROOMY_AT = 0.8  # of the limit; a clearing that leaves more would soon be followed by another
_LISTED_FILE_TOKENS = 1500
_NOTE_PARTS = {"compaction": "Summary", "folded": "Summary", "cleared": "Log of cleared steps"}
_PARTS = {"human": "Your messages", "ai": "Replies", "tool": "Tool results"}


class NoSmaller(BenthicError):
    def __init__(self) -> None:
        super().__init__("Compacting would not make the conversation smaller, so it stays as it is.")


@frozen
class View:
    """The part of a thread that the next request carries, and its size."""

    stored: Sequence[AnyMessage]
    shown: Sequence[AnyMessage]
    current: Sequence[AnyMessage]  # since the last compaction, less cleared steps that set no prompt
    prompt: PromptText
    fixed_tokens: int  # the system prompt and the tools
    message_tokens: int
    cleared: Cleared | None = None
    is_newly_cleared: bool = False  # no request has carried this clearing yet

    @property
    def estimate(self) -> int:
        return self.fixed_tokens + self.message_tokens

    @property
    def size(self) -> int:
        """The provider's last count plus what came since, unless that is implausibly low."""
        reply, following = last_exchange(self.current)
        if reply is None or not reply.usage_metadata or self.is_newly_cleared:
            return self.estimate
        return max(reply.usage_metadata["total_tokens"] + tokens.count(following), self.estimate * 6 // 10)


class ContextManager:
    def __init__(self, spec: AgentSpec, recovery: Recovery) -> None:
        self.window = Window(spec.model)
        self._spec = spec
        self._prompt = spec.prompt
        self._recovery = recovery
        self._tool_tokens = tokens.count_text(json.dumps(spec.toolbox.schemas(), default=str))

    async def updates(self, messages: Sequence[AnyMessage], step: Step) -> list[HumanMessage]:
        """At the start of a turn, a note on what has changed in the system prompt."""
        if not messages or not is_from_user(messages[-1]):
            return []
        return list(filter(None, [await step.io.blocking(self._prompt.update, since_compaction(messages))]))

    async def view(self, messages: Sequence[AnyMessage], step: Step, given_prompt: str = "") -> View:
        in_force = clearing.in_force(messages)
        if cleared := in_force and clearing.apply(in_force, messages):
            current: Sequence[AnyMessage] = [*cleared.briefings, *cleared.whole]
            shown = without_repeats([*cleared.front, *cleared.whole])
        else:
            current = since_compaction(messages)
            shown = without_repeats(in_view(messages, current))
        prompt = await step.io.blocking(self._prompt.for_request, current, given_prompt)
        fixed_tokens = self._tool_tokens + tokens.count_text(prompt.text)
        return View(messages, shown, current, prompt, fixed_tokens, tokens.count(shown), cleared or None)

    async def cleared_if_it_pays(self, request: ModelRequest[Any], view: View, step: Step) -> View:
        """Clear the old steps if that lowers the bill or spares a compaction, and fold a long log."""
        whole = view.shown[len(view.cleared.front) if view.cleared else 0 :]
        count = clearing.count_old(whole) if self._spec.clears else 0
        if not count or not self._can_read_back(request):
            return view
        rewrite, is_full = self._rewrite_price(request, view), view.size > self._limit

        def is_worthwhile(saved: int) -> bool:
            rewritten = max(0, view.message_tokens - saved - _uncached_tokens(view))
            if is_full and view.size * (view.estimate - saved) / view.estimate > self._limit * _ROOMY_AT:
                return False
            if is_full or not rewrite:
                return saved >= clearing.SMALLEST_BATCH
            return clearing.pays(saved, rewrite * rewritten, whole, is_first=view.cleared is None)

        old, newer = whole[:count], whole[count:]
        if not is_worthwhile(tokens.count(old)):  # the most that could go
            return view
        # A message with no ID can't be named, and a compaction's kept steps lie before it in the thread.
        if not all(message.id for message in whole) or all(each is not newer[0] for each in view.current):
            return view
        until, parts = newer[0].id or "", clearing.batch(old, newer)
        earlier = view.cleared.clearing["front"] if view.cleared else []
        after = _with_clearing(view, until, [*earlier, *parts], is_cached=bool(rewrite))
        if not is_worthwhile(view.message_tokens - after.message_tokens):
            return view
        if view.cleared and clearing.foldable_tokens(view.cleared.front) >= clearing.FOLD_AT:
            return await self._folded(
                self._as_sent(request, view, step) if rewrite else None, view, after, step
            )
        return after

    async def _folded(
        self, in_place: ModelRequest[Any] | None, before: View, after: View, step: Step
    ) -> View:
        """Put a summary in place of the log that was there before the newest batch, if that is shorter."""
        assert before.cleared and after.cleared
        step.notify("Summarising the oldest steps.")
        summary, usage = await self._ask_for_summary(in_place, "", before.cleared.front, step)
        if summary:
            carried = {"Your task list": task_list(before.stored)}
            carried |= touched_files(before.stored, _LISTED_FILE_TOKENS) | {"Where things stand": summary}
            new = after.cleared.clearing
            batch = new["front"][len(before.cleared.clearing["front"]) :]
            front = [*clearing.folded(before.cleared, sections(carried)), *batch]
            folded = _with_clearing(before, new["until"], front, is_cached=bool(new["rewritten"]))
            if folded.estimate < after.estimate:
                step.emit(Compacted(before.size, folded.size, usage))
                return folded
        _charge(usage, step)
        return after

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
        start: tuple[object, ...] = (view.prompt.text, tools, compaction, images_to_drop(view.shown))
        if view.cleared:
            start += (view.cleared.clearing["until"],)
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

    async def answered(self, view: View, reply: AIMessage, asked_at: float, step: Step) -> None:
        if view.message_tokens > clearing.KEPT_TOKENS:  # short threads stay alike, for a cache of replies
            mark(reply, asked_at=int(asked_at))
        if view.cleared and view.is_newly_cleared:
            mark(reply, clearing=view.cleared.clearing)
        if view.prompt.to_store:
            mark(reply, briefing=view.prompt.to_store)
        await self.window.ask_server_once(step)
        if self.window.may_drop_input and reply.usage_metadata and reply.usage_metadata["input_tokens"]:
            self.window.compare(view.estimate, reply.usage_metadata["input_tokens"], step)

    async def compact(
        self, view: View, step: Step, request: ModelRequest[Any] | None = None, *, fits: bool = True
    ) -> HumanMessage:
        """Return the message that stands in for the older ones, or raise `NoSmaller`."""
        room = self._room(view)
        carried = carry_over(view.stored, min(room // 5, 30_000))
        newest = max(room // 6, clearing.KEPT_TOKENS if room > 3 * clearing.KEPT_TOKENS else 0)
        cut = choose_cut(view.stored, min(newest, view.message_tokens // 3))
        archive = await step.io.blocking(_archive, view.stored, step.control)

        async def with_summary(summary: str) -> tuple[HumanMessage, View]:
            text = (
                f"The conversation was compacted. All of it is in {archive}, to grep or read.\n\n"
                f"{carried}\n\n## Where things stand\n{summary}"
            )
            compaction = note("compaction", text, {"compaction": cut | {"summary": summary}})
            return compaction, await self.view([*view.stored, compaction], step, view.prompt.text)

        if (await with_summary(""))[1].message_tokens >= view.message_tokens:
            raise NoSmaller
        step.notify("Compacting the conversation.")
        in_place = self._as_sent(request, view, step) if fits else None
        summary, usage = await self._summary(view, in_place, step)
        compaction, after = await with_summary(summary)
        if after.message_tokens >= view.message_tokens:
            _charge(usage, step)
            raise NoSmaller
        unread = [*last_exchange(view.current)[1]]
        if any(map(is_from_user, unread[: max(0, len(unread) - cut["kept"])])):
            step.notify(
                f"Your message, about {tokens.count(unread):,} tokens, doesn't fit in this model's window. "
                f"The model is sent only part of it, and may read the rest in {archive}."
            )
        if after.prompt.to_store:  # the cache is lost anyway, so the prompt is brought up to date
            mark(compaction, briefing=after.prompt.to_store)
        step.emit(Compacted(view.size, after.size, usage))
        return compaction

    def savings(self, messages: Sequence[AnyMessage]) -> Savings:
        return clearing.savings(messages, self._limit)

    def breakdown(self, view: View) -> dict[str, int]:
        """Roughly how many tokens each part of the next request takes."""
        facts = {name: tokens.count_text(text) for name, text in view.prompt.parts.items()}
        instructions = view.fixed_tokens - self._tool_tokens - sum(facts.values())
        parts = {"Instructions": instructions, "Tools": self._tool_tokens, **facts}
        for message in view.shown:
            kind = marks_of(message).get("note", "")
            name = _NOTE_PARTS.get(kind) or _PARTS.get(message.type, "Instructions")
            parts[name] = parts.get(name, 0) + tokens.count_message(message)
        return parts

    def _can_read_back(self, request: ModelRequest[Any]) -> bool:
        """A program may have replaced or withheld the tool that gives a cleared step back."""
        return ReadFile.name in self._spec.toolbox.offered and ReadFile.name in map(name_of, request.tools)

    def _rewrite_price(self, request: ModelRequest[Any], view: View) -> float:
        """What a change to the request costs for each token after it. Nothing, if the cache is gone."""
        reply, terms = last_exchange(view.current)[0], cache_terms(request.model)
        marks, model = marks_of(reply) if reply else {}, identity(request.model)
        is_same_model = f"{marks.get('model', model)}:".startswith(f"{model}:")
        is_warm = is_same_model and time.time() - marks.get("asked_at", math.inf) <= terms.seconds + 1
        # Such a model also loses the reasoning of its newest steps, so it waits for longer batches.
        patience = 2 if abilities_of(model_name(request.model)).binds_reasoning else 1
        return terms.rewrite * patience if is_warm else 0

    def _as_sent(self, request: ModelRequest[Any] | None, view: View, step: Step) -> ModelRequest[Any] | None:
        """The request that the next step would send, if a summary fits after it at the base price."""
        if view.size > min(self.window.tokens * 0.9, self.window.at_base_price * 0.97):
            return None
        if request is None:  # between turns
            tools: list[Any] = [*self._spec.toolbox.offered.values()]
            request = ModelRequest(model=self._spec.model, messages=[], tools=tools)
        return self.request(request, view, self.replay_key(request, view), (), step)

    async def _ask_for_summary(
        self, in_place: ModelRequest[Any] | None, earlier: str, messages: Sequence[AnyMessage], step: Step
    ) -> tuple[str, Usage]:
        """Ask on the cached request, and failing that with a log of these messages."""
        summary, usage = (
            await summarise_in_place(in_place, self._recovery, step) if in_place else ("", Usage())
        )
        if summary:
            return summary, usage
        budget = self.window.at_base_price * 6 // 10
        summary, more = await summarise(self._spec.model, earlier, messages, budget, self._recovery, step)
        return summary, usage + more

    async def _summary(self, view: View, in_place: ModelRequest[Any] | None, step: Step) -> tuple[str, Usage]:
        was_compacted = view.shown and is_summary(view.shown[0])
        earlier = marks_of(view.shown[0])["compaction"]["summary"] if was_compacted else ""
        fresh, room = [message for message in view.shown if not is_summary(message)], self._room(view)
        summary, usage = await self._ask_for_summary(in_place, earlier, fresh, step)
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


def _with_clearing(view: View, until: str, front: list[FrontPart], *, is_cached: bool) -> View:
    new = Clearing(until=until, front=front, left_out=0, rewritten=0)
    cleared = clearing.apply(new, view.stored)
    assert cleared
    shown = without_repeats([*cleared.front, *cleared.whole])
    size = tokens.count(shown)
    new["left_out"] = (view.cleared.clearing["left_out"] if view.cleared else 0) + view.message_tokens - size
    new["rewritten"] = max(0, size - _uncached_tokens(view)) if is_cached else 0
    current = [*cleared.briefings, *cleared.whole]
    return replace(
        view, shown=shown, current=current, message_tokens=size, cleared=cleared, is_newly_cleared=True
    )


def _uncached_tokens(view: View) -> int:
    """The newest step, which goes into the cache whether or not anything is cleared."""
    reply, following = last_exchange(view.shown)
    return tokens.count([*filter(None, [reply]), *following])


def _charge(usage: Usage, step: Step) -> None:
    """Count a summary that was paid for and not used."""
    if usage.input_tokens:
        step.emit(Reply("", final=False, truncated=False, usage=usage))


def _archive(messages: Sequence[AnyMessage], control: RunControl) -> str:
    # Named after its first message, so that a subagent's history has a file of its own.
    name = f"history-{''.join(filter(str.isalnum, str(messages[0].id)))[:32]}.md"
    text = "\n\n".join(as_text(message) for message in messages if not is_summary(message))
    return control.save(name, well_formed(text).encode())
