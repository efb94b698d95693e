"""A conversation with the agent, as every front end drives it."""

import asyncio
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

from langchain_core.messages import HumanMessage

from benthic.agent import events
from benthic.agent.control import RunControl
from benthic.agent.factory import Agent
from benthic.agent.history import last_exchange
from benthic.agent.marks import mark, marks_of
from benthic.agent.sync_async import ASYNC
from benthic.base.errors import BenthicError
from benthic.models.build import accepts_images, build_model
from benthic.models.choice import ModelChoice, choose_model
from benthic.models.chosen import choice_of
from benthic.policy.modes import Mode
from benthic.policy.rules import SavedRules
from benthic.session import failures, transcript
from benthic.session.attendant import Attendant
from benthic.session.conversation import Conversation
from benthic.session.cost import Tally
from benthic.session.equipment import Equipment
from benthic.session.hooks import SessionHooks
from benthic.session.launch import Launch
from benthic.session.prompt import Prompt
from benthic.session.saver import ThreadSaver
from benthic.session.stream import to_event
from benthic.session.threads import ThreadStore
from benthic.session.turn import Turn
from benthic.tools.base import CallContext
from benthic.tools.shell_tools import MAX_TIMEOUT, Execute, ExecuteArguments

_INTERRUPTED = "The user interrupted your last turn."


class Session:
    """Owns one thread, and the shell, jobs and servers that go with it.

    It may be made in any thread; after that, use it from one event loop, where `emit` is called too.
    """

    def __init__(
        self, launch: Launch, emit: Callable[[events.Event], None], responder: events.Responder | None = None
    ) -> None:
        self.settings = settings = launch.settings
        self.thread = launch.thread_to_open()
        self.tally = Tally(launch.model.spec)
        self.context_tokens = 0
        self._launch = launch
        self._emit = emit
        self._store = ThreadStore(settings.paths)
        self._folder = self._store.folder(self.thread.id)
        self._rules = SavedRules(settings.paths, settings.project.root)
        self._listed = launch.thread is not None
        self._turn: Turn | None = None
        self._stop_command = threading.Event()
        self._admitting: list[Prompt] = []
        self._notes: list[str] = []
        self._choice, self._chat_model = launch.model, build_model(launch.model)
        self.served_models: dict[str, list[str]] = {}  # by provider, once it has been asked

        with ExitStack() as resources:
            resources.enter_context(self._store.claim(self.thread.id))
            resources.callback(self._remove_if_unused)
            if self._listed and not (self._folder / "steps.db").exists():
                self._notify("This thread's steps are missing from the disk, so the model sees none of them.")
            self._saver = ThreadSaver(self._folder / "steps.db")
            resources.callback(self._saver.conn.close)
            self._equipment = equipment = Equipment(
                launch,
                self.thread.id,
                self._folder / "logs",
                resources,
                self._notify,
                attended=bool(responder),
            )
            self.gate, self.files, self.shell = equipment.gate, equipment.files, equipment.shell
            self.knowledge, self.mcp, self.confinement = (
                equipment.knowledge,
                equipment.mcp,
                equipment.confinement,
            )
            self.undo = equipment.undo
            self.gate.saved_rules = self._rules.load() if responder else frozenset()
            self._attendant = responder and Attendant(
                responder, self.gate, lambda new: self.change_rules(add=new)
            )
            self._hooks = SessionHooks(settings, self.thread.id, emit, resumed=self._listed)
            resources.callback(self._hooks.ended)
            self._agent = self._build()
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @property
    def model(self) -> ModelChoice:
        """The one in use now: a default that turned out to be gone has given way to the next."""
        return choice_of(self._chat_model) or self._choice

    @property
    def is_saved(self) -> bool:
        """A thread is kept only once something has been said in it."""
        return self._listed

    @property
    def context_window(self) -> int | None:
        return self._agent.context.window.known

    @property
    def accepts_images(self) -> bool:
        return accepts_images(self._chat_model)

    async def run(self, prompt: Prompt) -> events.TurnEnded:
        """Take one turn. However it ends, the last event is the `TurnEnded` that is returned."""
        control = RunControl(self._folder / "logs", self._launch.max_turns)
        turn = self._turn = Turn(self.thread.id, control, self._observe, self._attendant)
        self._observe(self._turn_started())
        status: events.Status
        error = None
        try:
            status = await self._take(turn, prompt)
        except Exception as failure:  # noqa: BLE001 - the thread outlives any one turn
            status, error = "error", failures.describe(failure, self._saver.file)
        finally:
            self._turn = None
            turn.close()
        if status == "interrupted" and control.turns:
            so_far = f" Your reply had got this far:\n{turn.unfinished_reply}" * bool(turn.unfinished_reply)
            self.note(_INTERRUPTED + so_far)
        undelivered = [
            *map(transcript.typed_text, control.steering),
            *(queued.text for queued in self._admitting),
        ]
        self._admitting.clear()
        ended = events.TurnEnded(
            status, turn.answer, turn.usage, control.turns, self.thread.id, error, undelivered
        )
        self._emit(ended)
        return ended

    def steer(self, prompt: Prompt) -> bool:
        """Queue a message for the running turn's next model call. False if no turn is running."""
        turn = self._turn
        if turn is None:
            return False

        async def admit() -> None:
            if admitted := await self._hooks.admit(prompt, turn.control.stopped):
                message = self._send(admitted)
                mark(message, steers=True)
                turn.control.steering.append(message)
            self._admitting.remove(prompt)

        self._admitting.append(prompt)
        turn.wait_for(admit())
        return True

    def stop(self, status: events.Status = "interrupted") -> None:
        """End the running turn or `run_command` within a second, keeping what is finished."""
        self._stop_command.set()
        if self._turn:
            self._turn.stop(status)

    def note(self, text: str) -> None:
        """Tell the model this along with the user's next message."""
        self._notes.append(text)

    def take_over(self, old: "Session", ended_jobs: Sequence[str]) -> None:
        """Go on from a session that was closed only to read the settings again."""
        self.tally, self.context_tokens = old.tally, old.context_tokens
        self._notes += [*old._notes, *(f"This background job was ended: {job}" for job in ended_jobs)]

    def set_mode(self, mode: Mode) -> None:
        self._equipment.set_mode(mode)

    def change_rules(self, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        self.gate.saved_rules = self._rules.change(add=add, remove=remove)

    def switch_model(self, spec: str) -> None:
        """Between turns only. Blocks while the provider loads, and changes nothing if it raises."""
        old = self.model
        choice = choose_model(spec, self.settings, old.tuning)
        if choice.provider != old.provider and old.tuning.params:
            choice = choose_model(spec, self.settings, replace(old.tuning, params={}))
            self._notify(f"The parameters that you gave for {old.provider} don't go to {choice.provider}.")
        self._use(choice)

    def set_effort(self, level: str) -> None:
        """Between turns only, like `switch_model`."""
        self._use(self.model.at_effort(level))

    async def run_command(self, command: str) -> None:
        """Run the user's own command, ungated and shown like a tool call. The model sees the result later."""
        call_id, loop = f"user_{uuid.uuid4().hex}", asyncio.get_running_loop()
        self._stop_command = threading.Event()

        def report(text: str) -> None:
            loop.call_soon_threadsafe(self._emit, events.ToolOutput(call_id, text))

        context = CallContext(self._folder / "logs", cancelled=self._stop_command, report_output=report)
        args = ExecuteArguments.parse({"command": command, "timeout": MAX_TIMEOUT})
        self._emit(events.ToolStarted(call_id, "execute", {"command": command}, command))
        result = await asyncio.to_thread(Execute(self.shell, self.files.cwd).run, args, context)
        status: Any = "failed" if result.failed else "ok"
        self._emit(events.ToolFinished(call_id, "execute", status, result.text, result.display))
        self.note(f"The user ran a command themselves.\n$ {command}\n{result.text}")

    async def history(self) -> list[events.Event]:
        """The whole thread so far, as `UserMessage`, `Reply`, `ToolStarted` and `ToolFinished` events."""
        messages = (await self._conversation()).messages
        reply, _ = last_exchange(messages)
        self.context_tokens = (await self._agent.context.view(messages, ASYNC)).size if reply else 0
        return list(transcript.to_events(messages))

    async def turns(self) -> list[events.PastTurn]:
        messages = [m for m in (await self._conversation()).messages if "steers" not in marks_of(m)]
        return [events.PastTurn(m.id or "", text) for m in messages if (text := transcript.typed_text(m))]

    async def rewind_conversation(self, turn_id: str) -> None:
        """Drop this turn and all later ones."""
        await (await self._conversation()).drop_from(turn_id)
        self.confinement.forget_note()
        self._notes = [note for note in self._notes if not note.startswith(_INTERRUPTED)]

    async def compact(self) -> None:
        """Between turns only. Cancelling it changes nothing."""
        conversation = await self._conversation()
        if last_exchange(conversation.messages)[0] is None:
            raise BenthicError("There is nothing to compact yet.")

        def report(kind: str, **fields: Any) -> None:
            self._observe(to_event(kind, **fields))

        context, control = self._agent.context, RunControl(self._folder / "logs")
        view = await context.view(conversation.messages, ASYNC)
        await conversation.append([await context.compact(view, control, report, ASYNC)])

    async def context_breakdown(self) -> dict[str, int]:
        """Roughly how many tokens each part of the next request takes."""
        context = self._agent.context
        return context.breakdown(await context.view((await self._conversation()).messages, ASYNC))

    async def _take(self, turn: Turn, prompt: Prompt) -> events.Status:
        if self._equipment.awaits_mcp:
            for notice in await asyncio.to_thread(self._equipment.settle_mcp, turn.control.stopped):
                self._notify(notice)
            self._agent = self._build()
        admitted = await self._hooks.admit(prompt, turn.control.stopped)
        if admitted is None:
            return "done"
        unfinished = (await self._conversation()).unfinished_step() if self._listed else []
        message = self._send(admitted)
        if not self._equipment.is_remote:
            self.undo.begin_turn(message.id or "", prompt.text, self._notify)
        try:
            status = await turn.run(self._agent.graph, [*unfinished, message])
        finally:
            self.thread = replace(self.thread, model=self.model.spec)
            await self.undo.end_turn()
        if turn.answer:
            self._store.record(self.thread, turn.answer)
        return status

    def _use(self, choice: ModelChoice) -> None:
        self._chat_model, self._choice = build_model(choice), choice
        self.thread = replace(self.thread, model=choice.spec)
        self._agent = self._build()
        if choice.effort_notice:
            self._notify(choice.effort_notice)

    def _build(self) -> Agent:
        return self._equipment.build(self._chat_model, self._saver, partial(self._store.recall, self.thread))

    async def _conversation(self) -> Conversation:
        return await Conversation.load(self._agent.graph, self.thread.id)

    def _send(self, prompt: Prompt) -> HumanMessage:
        self._store.record(self.thread, prompt.text.encode(errors="replace").decode())
        self._listed = True
        if note := self.confinement.take_note():
            self.note(note)
        notes, self._notes = [*self.undo.take_notes(), *self._notes], []
        return transcript.to_message(prompt, notes)

    def _notify(self, text: str) -> None:
        self._emit(events.Notice(text))

    def _observe(self, event: events.Event) -> None:
        self.tally.observe(event)
        if isinstance(event, events.Reply) and event.parent is None:
            self.context_tokens = event.usage.input_tokens + event.usage.output_tokens
        elif isinstance(event, events.Compacted) and event.parent is None:
            self.context_tokens = event.after
            self.confinement.forget_note()
            self._notify(f"Compacted from about {event.before:,} tokens to {event.after:,}.")
        self._emit(event)

    def _turn_started(self) -> events.TurnStarted:
        tracing = self._launch.tracing.project if self._launch.tracing else None
        agent = self.settings.agent_name
        return events.TurnStarted(
            self.thread.id, self.model.spec, agent, self.files.cwd, self.gate.mode, tracing
        )

    def _remove_if_unused(self) -> None:
        if not self._listed:
            shutil.rmtree(self._folder, ignore_errors=True)
