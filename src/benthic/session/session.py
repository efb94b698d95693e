"""A conversation with the agent, as every front end drives it."""

import asyncio
import shutil
import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

from langchain_core.messages import HumanMessage

from benthic.agent import events
from benthic.agent.coding import workspace_tools
from benthic.agent.context.clearing import Savings
from benthic.agent.graph import build_graph
from benthic.agent.messages import last_exchange, mark, marks_of
from benthic.agent.spec import RunControl, Step
from benthic.agent.sync_async import ASYNC
from benthic.base.errors import BenthicError
from benthic.base.text import well_formed
from benthic.mcp.offer import McpOffer
from benthic.models.build import accepts_images, build_model
from benthic.models.choice import ModelChoice, choose_model
from benthic.models.chosen import choice_of
from benthic.policy.actions import RunCommand
from benthic.policy.hooks import Hooks
from benthic.policy.modes import Mode
from benthic.pricing import price
from benthic.session.asides import Asides
from benthic.session.command import Prompt
from benthic.session.conversation import Conversation, ThreadSaver, to_events, to_message, typed_text
from benthic.session.cost import Tally
from benthic.session.defaults import OfferingResponder, start_by_default
from benthic.session.equipment import Equipment
from benthic.session.finishing import Finish
from benthic.session.inline_commands import add_output
from benthic.session.launch import Launch
from benthic.session.threads import ThreadStore
from benthic.session.turn import RunningTurn, SessionHooks, describe
from benthic.tools.base import CallContext, Tool, ToolResult
from benthic.tools.shell_tools import MAX_TIMEOUT, Execute, ExecuteArguments, Executed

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
        self._responder = responder and OfferingResponder(self, responder)
        self._mcp_offer: McpOffer | None = None
        self._store = ThreadStore(settings.paths)
        self._folder = self._store.folder(self.thread.id)
        self._logs = self._folder / "logs"
        self._listed = launch.thread is not None
        self._turn: RunningTurn | None = None
        self._stop_command = threading.Event()
        self._admitting: list[Prompt] = []
        self._notes: list[str] = []
        self._interruption: list[str] = []  # a note too, but one that a rewind drops
        self._choice, self._chat_model = launch.model, build_model(launch.model)
        self.served_models: dict[str, list[str]] = {}  # by provider, once it has been asked

        with ExitStack() as resources:
            resources.enter_context(self._store.claim(self.thread.id))
            resources.callback(self._remove_if_unused)
            if self._listed and not (self._folder / "steps.db").exists():
                self._notify("This thread's steps are missing from the disk, so the model sees none of them.")
            self._saver = ThreadSaver(self._folder / "steps.db")
            resources.callback(self._saver.conn.close)
            self._equip(resources)
            self._hooks = SessionHooks(Hooks(settings, self.gate), self.thread.id, emit, resumed=self._listed)
            resources.callback(self._hooks.ended)
            self._build()
            self._resources = resources.pop_all()

    def _equip(self, resources: ExitStack) -> None:
        launch, attended = self._launch, self._responder is not None
        opened = Equipment(launch, self.thread.id, self._logs, resources, self._notify, attended=attended)
        self.knowledge, self.files, self.shell = opened.knowledge, opened.files, opened.shell
        self.gate, self.confinement, self._rules = opened.gate, opened.confinement, opened.rules
        self.jobs, self.undo, self.mcp = opened.jobs, opened.undo, opened.mcp
        self._coding, self._languages, self._tracer = opened.coding, opened.languages, opened.tracer
        self.set_mode(launch.mode)
        if problem := start_by_default(self, may_set_mode=launch.mode_is_default):
            self._notify(problem)
        if attended and not launch.sandbox:
            self.undo.warm()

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
        finish = Finish(prompt.until, prompt.schema, partial(self._run_unasked, "until"))
        limits = RunControl(self._logs, self._launch.max_turns, has_budget=self._has_budget)
        limits.objection, limits.news = finish.objection, self.jobs.news
        turn = self._turn = RunningTurn(
            self.thread.id, limits, self._observe, self._responder, lambda new: self.change_rules(add=new)
        )
        control = turn.control
        self._observe(self._turn_started())
        status: events.Status
        error = None
        try:
            status = await self._take(turn, prompt, finish)
        except Exception as failure:  # noqa: BLE001 - the thread outlives any one turn
            status, error = "error", describe(failure, self._saver.file)
        finally:
            self._turn = None
            turn.close()
        await self.jobs.end_turn()
        if status == "interrupted" and control.turns:
            so_far = turn.unfinished_reply
            told = f"{_INTERRUPTED} Your reply had got this far:\n{so_far}" if so_far else _INTERRUPTED
            self._interruption = [told]
        undelivered = [
            *map(typed_text, control.steering),
            *(queued.text for queued in self._admitting),
        ]
        self._admitting.clear()
        answer = finish.valid_answer if prompt.schema else turn.final_answer
        ended = events.TurnEnded(
            status, answer, turn.usage, control.turns, self.thread.id, error, undelivered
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
        self.tally, self.context_tokens, self._interruption = old.tally, old.context_tokens, old._interruption
        self.tally.model = self.model.spec
        self._notes += [*old._notes, *(f"This background job was ended: {job}" for job in ended_jobs)]

    def set_mode(self, mode: Mode) -> None:
        if mode is Mode.CONFINED and self._launch.sandbox:
            raise BenthicError("Confined mode is for this machine, and commands now run in a remote sandbox.")
        self.confinement.prepare_for(mode)
        self.gate.mode = mode
        if notice := self.confinement.take_notice():
            self._notify(notice)

    def change_rules(self, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        self.gate.saved_rules = self._rules.change(add=add, remove=remove)

    def switch_model(self, spec: str) -> None:
        """Use another model, between turns. Blocks while it loads, and changes nothing if it raises."""
        old = self.model
        choice = choose_model(spec, self.settings, old.tuning)
        if choice.provider != old.provider and old.tuning.params:
            choice = choose_model(spec, self.settings, replace(old.tuning, params={}))
            self._notify(f"The parameters that you gave for {old.provider} don't go to {choice.provider}.")
        self._use(choice)

    def set_effort(self, level: str) -> None:
        """Use another reasoning effort, between turns."""
        self._use(self.model.at_effort(level))

    async def run_command(self, command: str) -> None:
        """Run the user's own command, ungated and shown like a tool call. The model sees the result later."""
        call_id, loop = f"user_{uuid.uuid4().hex}", asyncio.get_running_loop()
        self._stop_command = threading.Event()

        def report(text: str) -> None:
            loop.call_soon_threadsafe(self._emit, events.ToolOutput(call_id, text))

        context = CallContext(self._logs, cancelled=self._stop_command, report_output=report)
        args = ExecuteArguments.parse({"command": command, "timeout": MAX_TIMEOUT})
        self._emit(events.ToolStarted(call_id, "execute", {"command": command}, command))
        tool = Execute(self.shell, self.files.cwd, jobs=self.jobs)
        result = await asyncio.to_thread(tool.run, args, context)
        status: events.CallStatus = "failed" if result.failed else "ok"
        shown = result.printed if isinstance(result, Executed) else result.text
        self._observe(events.ToolFinished(call_id, "execute", status, shown, result.display))
        told = f"The user ran a command themselves.\n$ {command}\n{result.text}"
        self.note(self._coding.workspace.mask(told))

    async def history(self) -> list[events.Event]:
        """The whole thread so far, as `UserMessage`, `Reply`, `ToolStarted` and `ToolFinished` events."""
        messages = (await self._conversation()).messages
        reply, _ = last_exchange(messages)
        self.context_tokens = (await self._agent.context.view(messages, self._step())).size if reply else 0
        return list(to_events(messages))

    async def turns(self) -> list[events.PastTurn]:
        messages = [m for m in (await self._conversation()).messages if "steers" not in marks_of(m)]
        return [events.PastTurn(m.id or "", text) for m in messages if (text := typed_text(m))]

    async def rewind_conversation(self, turn_id: str) -> None:
        """Drop this turn and all later ones."""
        await (await self._conversation()).drop_from(turn_id)
        self.confinement.forget_note()
        self._interruption = []

    async def compact(self) -> None:
        """Compact the conversation, between turns. Cancelling it changes nothing."""
        conversation = await self._conversation()
        if last_exchange(conversation.messages)[0] is None:
            raise BenthicError("There is nothing to compact yet.")
        context, step = self._agent.context, self._step()
        await conversation.append(
            [await context.compact(await context.view(conversation.messages, step), step)]
        )

    async def context_breakdown(self) -> dict[str, int]:
        """Roughly how many tokens each part of the next request takes."""
        context = self._agent.context
        return context.breakdown(await context.view((await self._conversation()).messages, self._step()))

    def asides(self) -> Asides:
        """Start one piece of work beside the turns."""
        limits = RunControl(self._logs, self._launch.max_turns, has_budget=self._has_budget)
        spec, workspace = self._agent.spec, self._coding.workspace
        return Asides(self, spec, workspace, limits, self._conversation, self._send, self._emit)

    async def context_savings(self) -> Savings:
        return self._agent.context.savings((await self._conversation()).messages)

    async def _take(self, turn: RunningTurn, prompt: Prompt, finish: Finish) -> events.Status:
        if self.mcp.servers and self._mcp_offer is None:
            self._mcp_offer = await asyncio.to_thread(McpOffer, self.mcp, turn.control.stopped)
            for notice in self._mcp_offer.notices:
                self._notify(notice)
            self._build()
        admitted = await self._hooks.admit(prompt, turn.control.stopped)
        if admitted is None:
            return "done"
        unfinished = (await self._conversation()).unfinished_step() if self._listed else []
        self._notes += finish.notes()
        message = self._send(admitted)
        if not self._launch.sandbox:
            self.undo.begin_turn(message.id or "", prompt.text, self._notify)
        try:
            inline = [RunCommand(each, self.files.cwd, self.confinement.is_on) for each in prompt.commands]
            step = replace(self._step(), control=turn.control)
            run = partial(self._run_unasked, "inline")
            await add_output(message, inline, self.gate, self._coding.hooks, run, step)
            status = await turn.run(self._graph, [*unfinished, message])
        finally:
            self.thread = replace(self.thread, model=self.model.spec)
            await self.undo.end_turn()
        if turn.final_answer:
            self._store.record(self.thread, turn.final_answer)
        return status

    async def _run_unasked(self, kind: str, command: str, step: Step) -> ToolResult:
        """Run and show `--until` or a skill's command, confined if the model's are: it may run its code."""
        call_id = f"{kind}_{uuid.uuid4().hex}"
        args = ExecuteArguments.parse({"command": command, "timeout": MAX_TIMEOUT})
        context = CallContext(
            self._logs,
            cancelled=step.control.stopped,
            report_output=lambda text: step.emit(events.ToolOutput(call_id, text)),
        )

        def run() -> ToolResult:
            with self.undo.running_hook():
                result = Execute(self.shell, self.files.cwd, self.confinement).run(args, context)
            return replace(result, text=self._coding.workspace.mask(result.text))

        step.emit(events.ToolStarted(call_id, "execute", {"command": command}, command))
        result = await step.io.blocking(run)
        status: events.CallStatus = "failed" if result.failed else "ok"
        step.emit(events.ToolFinished(call_id, "execute", status, result.text, result.display))
        return result

    def _has_budget(self) -> bool:
        if self._launch.max_cost is None:
            return True
        if price(events.Usage(input_tokens=1), self.model.spec) is None:
            raise BenthicError(
                f"--max-cost can't apply: {self.model.spec} has no known price. Use --max-turns."
            )
        return (self.tally.cost or 0) < self._launch.max_cost

    def _use(self, choice: ModelChoice) -> None:
        self._chat_model, self._choice = build_model(choice), choice
        self.thread = replace(self.thread, model=choice.spec)
        self.tally.model = choice.spec
        self._build()
        if choice.effort_notice:
            self._notify(choice.effort_notice)

    def _build(self) -> None:
        offer, attended = self._mcp_offer, self.gate.attended

        def shared_tools(taken: Collection[str]) -> Iterable[Tool[Any]]:
            tools = workspace_tools(
                self._coding.workspace,
                self.knowledge,
                web=self._launch.web_tools,
                confinement=self.confinement,
                search_threads=partial(self._store.recall, self.thread),
                jobs=self.jobs,
            )
            tools += offer.tools({*taken, *(tool.name for tool in tools)}) if offer else []
            return map(self._languages.wrap, map(self.undo.wrap, tools))

        coding = replace(self._coding, mcp_prompt=offer.prompt if offer else "")
        self._agent = coding.lead(
            self._chat_model,
            shared_tools,
            interactive=attended,
            can_ask_user=attended,
            checkpointer=self._saver,
        )
        callbacks = [self._tracer] if self._tracer else None
        self._graph = build_graph(self._agent).with_config(
            run_name=self.settings.agent_name, callbacks=callbacks
        )

    def _step(self) -> Step:
        """For work on the conversation between turns."""
        return Step(RunControl(self._logs), ASYNC, self._observe, self.thread.id)

    async def _conversation(self) -> Conversation:
        return await Conversation.load(self._graph, self.thread.id)

    def _send(self, prompt: Prompt) -> HumanMessage:
        self.thread = self._store.record(self.thread, well_formed(prompt.text))
        self._listed = True
        if note := self.confinement.take_note():
            self.note(note)
        attached = list(map(self._coding.workspace.mask, prompt.context))
        notes = [*self.undo.take_notes(), *self._interruption, *self._notes]
        self._interruption, self._notes = [], []
        return to_message(replace(prompt, context=attached), notes)

    def _notify(self, text: str) -> None:
        self._emit(events.Notice(text))

    def _observe(self, event: events.Event) -> None:
        self.tally.observe(event)
        if isinstance(event, events.ToolFinished):
            self.jobs.watch()
        if isinstance(event, events.Reply) and event.parent is None:
            self.context_tokens = event.usage.input_tokens + event.usage.output_tokens
        elif isinstance(event, events.Compacted) and event.parent is None:
            self.context_tokens = event.after
            self.confinement.forget_note()
            self._notify(f"Compacted from about {event.before:,} tokens to {event.after:,}.")
        elif isinstance(event, events.ModelStarted) and (notice := self._languages.take_notice()):
            self._notify(notice)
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
