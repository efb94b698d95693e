"""One conversation in the editor: carries out each message, and offers the menus of modes and models."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import acp
from acp import schema

from benthic.acp import inputs, updates
from benthic.acp.questions import Questions
from benthic.acp.updates import Outbox, Updates
from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.policy.modes import MODES, Mode
from benthic.session.command import TYPED_COMMAND, Catalog, Choice, Command, FrontEnd, Interrupted, Prompt
from benthic.session.commands.controls import ask_for_models, efforts, known_models, modes
from benthic.session.engine import open_session
from benthic.session.launch import Launch, LaunchOptions, plan_launch
from benthic.tools.display import Diff, outcome_line

if TYPE_CHECKING:
    from benthic.session.session import Session

T = TypeVar("T")
StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "cancelled"]
CATALOG = Catalog()
SERVERS_OWN = "default"  # the effort of a model that we send none to


class EditorSession:
    session: "Session"

    def __init__(self, client: acp.Client, options: LaunchOptions) -> None:
        self.outbox = Outbox(client)
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._updates = Updates(self.outbox)
        self._questions = Questions(client, self.outbox, self._updates, self.stop, self.set_mode)
        self._one_at_a_time = asyncio.Lock()
        self._job: asyncio.Task[None] | None = None  # outlives its request while a question waits
        self._work: set[asyncio.Future[Any]] = set()
        self._attached = Prompt("")
        self._stop_reason: StopReason = "end_turn"
        self._stops = 0
        self._closed = False

    async def open(self) -> None:
        await self._open(plan_launch(self._options, self.say))
        self.outbox.session_id = self.session.thread.id
        self._list_models()

    async def close(self) -> None:
        self._closed = True
        await self._end_job()
        async with self._one_at_a_time:
            await asyncio.to_thread(self.session.close)
        self.outbox.close()

    async def show_history(self) -> None:
        for event in await self.session.history():
            self._updates.show(event)
        await self._show_usage()
        await self.outbox.flush()

    async def prompt(self, blocks: Sequence[inputs.Block]) -> StopReason:
        """Returns when the work is done, or has a question for the user's next message to answer."""
        text, stops = inputs.typed_text(blocks, self._updates.cwd), self._stops
        async with self._one_at_a_time:
            if self._closed:
                raise BenthicError("This thread is closed. Open it again from the editor's history.")
            if TYPED_COMMAND.fullmatch(text) or not self._questions.take_reply(text):
                await self._end_job()
                if self._stops != stops:  # cancelled while it waited its turn
                    return "cancelled"
                self._job = asyncio.create_task(self._carry_out(text, blocks))
            self._stop_reason = "end_turn"
            self._updates.begin_message()
            try:
                await self._until_done_or_asked()
            finally:
                await self.outbox.flush()
            return self._stop_reason

    def stop(self) -> None:
        self._stops += 1
        self._interrupt()

    async def switch_model(self, spec: str) -> None:
        await self._between_turns(self.session.switch_model, spec)
        self._list_models()

    async def set_effort(self, level: str) -> None:
        await self._between_turns(self.session.set_effort, level)

    @property
    def mode(self) -> Mode:
        return self.session.gate.mode

    def set_mode(self, mode: Mode) -> None:
        self.session.set_mode(mode)
        self.outbox.put(schema.CurrentModeUpdate(current_mode_id=mode))
        self._show_options()

    def say(self, text: str) -> None:
        self._updates.say(text)

    def table(self, rows: Sequence[Sequence[str]], header: Sequence[str] | None = None) -> None:
        self._updates.write(updates.table(rows, header))

    def diff(self, diff: Diff) -> None:
        self.say(f"{diff['path']} · {outcome_line(diff, '')}")
        self._updates.write(updates.block(diff["diff"], "diff"))

    def set_draft(self, text: str) -> None:
        self._updates.write(f"That turn's message was:\n\n{updates.block(text)}")

    def spinner(self, label: str) -> AbstractContextManager[None]:
        return nullcontext()  # the editor has its own

    async def confirm(self, question: str) -> bool:
        return await self.working(question, self._questions.confirm(question))

    async def pick(self, title: str, choices: Sequence[Choice]) -> str | None:
        return await self.working(title, self._questions.pick(title, choices))

    async def search(self, title: str, find: Callable[[str], Sequence[Choice]]) -> str | None:
        return await self.pick(title, find(""))

    async def edit_file(self, path: Path) -> None:
        self._updates.write(f"Open [{updates.escaped(str(path))}](<{path.as_uri()}>) to edit it.")

    async def send(self, prompt: Prompt) -> events.TurnEnded:
        if self._stop_reason == "cancelled":
            raise Interrupted
        if not self.session.is_saved:
            self._updates.show_title(prompt.text)
        ended = await self.session.run(prompt.with_attachments_of(self._attached))
        if ended.error and self._updates.truncated:
            self.say(ended.error)
            self._stop_reason = "max_tokens"
        elif ended.error:
            raise BenthicError(ended.error)
        elif ended.status in ("max_turns", "max_cost"):
            self._stop_reason = "max_turn_requests"
        return ended

    async def working(self, label: str, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        self._work.add(task)
        if self._stop_reason == "cancelled":
            task.cancel()
        await asyncio.wait([task])
        self._work.discard(task)
        if task.cancelled():
            raise Interrupted
        return task.result()

    async def reopen(self) -> None:
        session = self.session
        options = replace(
            self._options.going_on_with(session.model),
            mode=self.mode,
            mode_is_default=False,
            resume=session.thread.id if session.is_saved else None,
            new_thread_id=session.thread.id,
        )
        launch = plan_launch(options, self.say)  # first, so that a bad setting leaves the session open
        await asyncio.to_thread(session.close)
        try:
            await self._open(launch)
        except (BenthicError, OSError) as error:
            self._closed = True
            raise BenthicError(f"{error} Then open this thread again from the editor's history.") from error

    async def replay(self) -> None:
        self.say("The editor still shows the dropped turns, but the agent no longer has them.")

    async def _between_turns(self, change: Callable[[str], None], value: str) -> None:
        if self._job and not self._job.done():
            raise BenthicError("The model can change only between turns. Wait for this one, or stop it.")
        async with self._one_at_a_time:
            await asyncio.to_thread(change, value)

    def _list_models(self) -> None:
        """Fills the editor's selector once the provider answers. If it doesn't, /model says why."""

        def show(asked: asyncio.Future[None]) -> None:
            if not (asked.cancelled() or asked.exception() or self._closed):
                self._show_options()

        self._loop.run_in_executor(None, ask_for_models, self.session).add_done_callback(show)

    async def _carry_out(self, text: str, blocks: Sequence[inputs.Block]) -> None:
        model = self.session.model
        try:
            attached = await self.working(text, asyncio.to_thread(inputs.attach, text, blocks, self.session))
            self._attached = attached.prompt
            for note in attached.notes:
                self.say(note)
            if typed := TYPED_COMMAND.fullmatch(text):
                await CATALOG.run(self, typed[1], typed[2] or "")
            elif text or attached.prompt.images:
                await self.send(Prompt(text or "See the image."))
        except Interrupted:
            pass
        finally:
            self._attached = Prompt("")
        if self.session.model != model:
            self._show_options()
        await self._show_usage()

    async def _until_done_or_asked(self) -> None:
        assert self._job
        job, asked = self._job, asyncio.create_task(self._questions.asked.wait())
        ends: list[asyncio.Task[Any]] = [job, asked]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._interrupt()
            raise
        finally:
            asked.cancel()
        if job.done():
            job.result()

    def _interrupt(self) -> None:
        self._stop_reason = "cancelled"
        self.session.stop()
        for work in self._work:
            work.cancel()

    async def _end_job(self) -> None:
        if self._job:
            self._interrupt()
            await asyncio.gather(self._job, return_exceptions=True)

    async def _open(self, launch: Launch) -> None:
        self.session = await open_session(launch, self._updates.show, self._questions)
        self._updates.cwd = self.session.files.cwd
        self.outbox.put(available_commands((await asyncio.to_thread(CATALOG.all, self)).values()))
        if clashes := await asyncio.to_thread(CATALOG.clashes, launch.settings):
            self.say(clashes)

    def _show_options(self) -> None:
        self.outbox.put(schema.ConfigOptionUpdate(config_options=config_options(self)))

    async def _show_usage(self) -> None:
        session = self.session
        if session.context_window and session.context_tokens:
            dollars = await asyncio.to_thread(lambda: session.tally.cost)
            cost = None if dollars is None else schema.Cost(amount=dollars, currency="USD")
            self.outbox.put(
                schema.UsageUpdate(used=session.context_tokens, size=session.context_window, cost=cost)
            )


def mode_state(current: Mode) -> schema.SessionModeState:
    available = [
        schema.SessionMode(id=mode, name=mode.title(), description=meaning) for mode, meaning in MODES.items()
    ]
    return schema.SessionModeState(current_mode_id=current, available_modes=available)


def config_options(front: FrontEnd) -> list[Any]:
    model = front.session.model
    options = [_select("mode", front.mode, modes(front)), _select("model", model.spec, known_models(front))]
    if levels := efforts(front):
        unset = [] if model.effort else [Choice(SERVERS_OWN, detail="as the server decides")]
        options.append(_select("effort", model.effort or SERVERS_OWN, [*unset, *levels], "thought_level"))
    return options


def available_commands(commands: Iterable[Command[Any]]) -> schema.AvailableCommandsUpdate:
    return schema.AvailableCommandsUpdate(
        available_commands=[
            schema.AvailableCommand(
                name=command.name,
                description=command.summary,
                input=schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.usage))
                if command.usage
                else None,
            )
            for command in commands
        ]
    )


def _select(
    name: str, current: str, choices: Iterable[Choice], category: str | None = None
) -> schema.SessionConfigOptionSelect:
    options = [
        schema.SessionConfigSelectOption(value=choice.value, name=choice.value, description=choice.detail)
        for choice in choices
    ]
    return schema.SessionConfigOptionSelect(
        id=name, name=name.title(), category=category or name, current_value=current, options=options
    )
