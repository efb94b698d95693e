"""A conversation that a server runs: starting runs, following them, answering them and stopping them."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

import httpx
from langgraph_sdk.errors import APIStatusError, ConflictError, NotFoundError, PermissionDeniedError
from langgraph_sdk.schema import StreamPart

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.base.text import one_line, well_formed
from benthic.chat.questions import LeftPaused, Pause
from benthic.chat.server import ServerClient, is_passing
from benthic.chat.translate import STREAM_MODES, Json, Translator, messages_in, missing_result
from benthic.network import unreachable_behind

STOP_SECONDS = 10
_OUTAGE_SECONDS = 120
_FROM_THE_START = "-1"
_UNFINISHED = ("pending", "running")
_GO_ON = "Go on"


class ServedThread:
    """It is made on the server with its first message. Use it from one event loop."""

    def __init__(
        self,
        server: ServerClient,
        assistant: str,
        emit: Callable[[events.Event], None],
        id: str | None = None,
    ) -> None:
        self.id = id
        self.assistant = assistant
        self.usage = events.Usage()
        self.pause = Pause({}, ())
        self._server = server
        self._runs, self._threads = server.client.runs, server.client.threads
        self.emit = emit
        self._translator = Translator(self._observe)
        self._state: Json = {}
        self._last_run: Json = {}
        self._unfinished: list[str] = []  # runs, the oldest first
        self._stopped = asyncio.Event()
        self._accepted = asyncio.Event()  # clear while a run that we asked for has no ID yet
        self._begin_turn(None)

    async def history(self) -> list[events.Event]:
        """Read what has been said so far. Later turns don't repeat it."""
        past: list[events.Event] = []
        self._translator.send_to(past.append)
        try:
            with self._server.explaining():
                await self._look()
                if self.id and self._last_run["status"] == "error":
                    failure = (await self._threads.get(self.id)).get("error") or "The server's log shows why."
                    past.append(events.Notice(_explain_failure(failure)))
        finally:
            self._translator.send_to(self._observe)
        return past

    async def run(self, text: str | None, responder: events.Responder) -> events.TurnEnded:
        """Take one turn. With no text, go on with whatever the thread is running or waiting for."""
        self._begin_turn(text)
        turn = asyncio.create_task(self._take(text, responder))
        stopped = asyncio.create_task(self._stopped.wait())
        status: events.Status = "done"
        error = None
        try:
            await asyncio.wait([turn, stopped], return_when=asyncio.FIRST_COMPLETED)
            with self._server.explaining():
                if turn.done():
                    turn.result()
                else:
                    status = "interrupted"
                    await self._cancel(turn)
        except LeftPaused as unanswered:
            status = "interrupted"
            if str(unanswered):
                self.emit(events.Notice(str(unanswered)))
        except BenthicError as failure:
            status, error = "error", str(failure)
        finally:
            turn.cancel()
            stopped.cancel()
        self._translator.close(self.pause.not_run, may_go_on=bool(self._unfinished))
        unsent = [each for each in self._unsent if each]
        ended = events.TurnEnded(status, self._reply, self._usage, self._replies, self.id, error, unsent)
        self.emit(ended)
        return ended

    def stop(self) -> None:
        self._stopped.set()

    def _begin_turn(self, text: str | None) -> None:
        self._stopped.clear()
        self._accepted.set()
        self._reply, self._usage, self._replies = "", events.Usage(), 0
        self.has_resumed = False
        self._sent: Json | None = None  # the turn's message
        self._unsent = [text] if text else []  # what the user has typed, and the server has not taken

    async def _take(self, text: str | None, responder: events.Responder) -> None:
        if self.id:
            known = self._last_run.get("run_id")
            await self._look()
            while self._unfinished:
                self.emit(events.Notice("This thread has a run under way. Following it."))
                await self._follow(None)
            if text and known and known != self._last_run.get("run_id"):
                self.emit(events.Notice("The thread had gone on elsewhere. Your message comes after that."))
        given = None if text is None else await self._input(well_formed(text))
        if self.id is None:
            metadata = {"title": one_line(text or "", 80), "graph_id": self.assistant}
            self.id = (await self._threads.create(metadata=metadata))["thread_id"]
        self.emit(
            events.TurnStarted(self.id, self.assistant, self.assistant, self._server.url, "served", None)
        )
        has_run = given is not None
        if given is None:
            self._translator.reopen()
        else:
            await self._start(input=given)
        while self.pause.interrupts or (has_run and self._state.get("next")):
            await (self._answer(responder) if self.pause.interrupts else self._pass_breakpoint(responder))
            has_run = True
        if has_run:
            self._translator.result(self._state.get("values"))

    async def _input(self, text: str) -> Json:
        if not any(messages_in(self._state.get("values"))):
            fields = await self._server.input_fields(self.assistant)
            with suppress(ValueError):
                if "messages" not in fields and isinstance(given := json.loads(text), dict):
                    return given
            if fields and "messages" not in fields:
                raise BenthicError(
                    f"{self.assistant} takes no messages. Send a JSON object, with: {', '.join(fields)}."
                )
        self._sent = {"role": "user", "content": text, "id": str(uuid.uuid4())}
        self._translator.close(self.pause.not_run)
        return {"messages": [*await self._close_calls(), self._sent]}

    async def _close_calls(self) -> list[Json]:
        """Keep what finished calls did, and give results for the rest, since providers need one for each."""
        messages = list(messages_in(self._state.get("values")))
        reply = next((each for each in reversed(messages) if each["type"] != "tool"), {})
        finished = {
            each.get("tool_call_id") for each in takewhile(lambda each: each is not reply, reversed(messages))
        }
        results = [
            missing_result(may_have_run=call["id"] not in self.pause.not_run)
            | {"type": "tool", "tool_call_id": call["id"], "name": call["name"]}
            for call in reply.get("tool_calls") or ()
            if call["id"] not in finished
        ]
        has_writes = any(task.get("result") for task in self._state.get("tasks") or ())
        # On another server, new input would discard the writes of an unfinished step.
        if self.id and has_writes and not await self._server.is_ours():
            with suppress(PermissionDeniedError):
                await self._threads.update_state(self.id, None, as_node="__end__")
            await self._look()
        return results

    async def _answer(self, responder: events.Responder) -> None:
        asked = self.pause
        self._translator.reopen(asked.requests)
        answers = await asked.ask(responder, self._unsent)
        await self._look()
        if self._unfinished or self.pause.interrupts != asked.interrupts:
            self.emit(events.Notice("That was answered elsewhere meanwhile, so your answer was not sent."))
            while self._unfinished:
                await self._follow(None)
            return
        self.has_resumed = True
        await self._start(command={"resume": answers})

    async def _pass_breakpoint(self, responder: events.Responder) -> None:
        question = events.Question(f"The graph paused before {', '.join(self._state['next'])}.", [_GO_ON])
        if (answer := await responder.answer(question)) != _GO_ON:
            self._unsent.append(answer)
            raise LeftPaused
        await self._start()

    async def _start(self, **what: Any) -> None:
        assert self.id

        def created(run: Any) -> None:
            self._unfinished, self._unsent = [run["run_id"]], []
            for message in messages_in(what.get("input")):
                self._translator.skip(message)
            if "input" in what:
                self._translator.abandon()
            else:
                self._translator.rejected = waiting.rejected
            self._accepted.set()

        waiting, self.pause = self.pause, Pause({}, ())  # from here on, its calls may run
        self._accepted.clear()
        stream = self._runs.stream(
            self.id,
            self.assistant,
            stream_mode=STREAM_MODES,
            stream_subgraphs=True,
            stream_resumable=True,
            on_disconnect="continue",
            multitask_strategy="reject",
            on_run_created=created,
            **what,
        )
        try:
            await self._follow(stream)
        except httpx.HTTPError as error:
            if self._accepted.is_set():
                raise
            if unreachable_behind(error) or (isinstance(error, APIStatusError) and error.status_code < 500):
                self.pause = waiting
                raise
            # Only the answer may have been lost, and then sending again would do the work twice.
            newest = await self._runs.list(self.id, limit=1)
            if not newest or newest[0]["run_id"] == self._last_run.get("run_id"):
                self.pause = waiting
                raise
            created(newest[0])
            await self._follow(None)

    async def _follow(self, stream: AsyncIterator[StreamPart] | None) -> None:
        """Show the oldest unfinished run to its end, through outages longer than the SDK waits out."""
        assert self.id
        last_event, failure, give_up = _FROM_THE_START, None, None
        if stream is None:
            self._translator.reopen()
        while True:
            try:
                if stream is None and give_up:
                    await self._runs.get(self.id, self._unfinished[0])
                    self.emit(events.Notice("Connected again."))
                    give_up = None
                stream = stream or self._runs.join_stream(
                    self.id, self._unfinished[0], last_event_id=last_event
                )
                async for part in stream:
                    last_event = part.id or last_event
                    failure = part.data if part.event == "error" else failure
                    self._translator.part(part.event, part.data)
                stream = None
                await self._look()
                break
            except httpx.HTTPError as error:
                if not (self._unfinished and is_passing(error)):
                    raise
                if give_up is None:
                    give_up = time.monotonic() + _OUTAGE_SECONDS
                    self.emit(events.Notice("The connection was lost. Trying again…"))
                elif time.monotonic() > give_up:
                    raise BenthicError(
                        f"{self._server.explain(error)} The run may still be going on."
                    ) from error
                stream = None
                await asyncio.sleep(1)
        if failure:
            self._check_delivery()
            raise BenthicError(_explain_failure(failure))
        status = self._last_run["status"]
        if status not in ("success", *_UNFINISHED) and not self.pause.interrupts:
            stopped = status == "interrupted"
            raise BenthicError("The run was stopped elsewhere." if stopped else f"The run ended: {status}.")

    async def _look(self) -> None:
        """Read the thread's runs and state, and show what no stream has."""
        assert self.id
        runs: list[Any] = await self._runs.list(self.id, limit=20)
        state: Any = await self._threads.get_state(self.id)
        self._state, self._last_run = state, runs[0] if runs else {"status": "success"}
        going = [run for run in reversed(runs) if run["status"] in _UNFINISHED]
        self._unfinished = [run["run_id"] for run in going]
        # If another client's run streams no whole messages, its chunks would be shown again from the state.
        modes = (going[0].get("kwargs") or {}).get("stream_mode") if going else None
        self._translator.shows_chunks = not modes or "updates" in modes or "values" in modes
        self._translator.state(state)
        # An interrupt stays in the state until its step ends, even if its calls were let through and began.
        cut_short = self._last_run.get("kwargs") if self._last_run["status"] != "success" else None
        resume = ((cut_short or {}).get("command") or {}).get("resume")
        self.pause = Pause(state, self._translator.unanswered(), resume if isinstance(resume, dict) else ())

    async def _cancel(self, turn: asyncio.Task[None]) -> None:
        """Stop the turn here and its run on the server, then see how far that had got."""
        try:
            async with asyncio.timeout(STOP_SECONDS):
                accepted = asyncio.create_task(self._accepted.wait())
                await asyncio.wait([turn, accepted], return_when=asyncio.FIRST_COMPLETED)
                accepted.cancel()
                turn.cancel()
                await asyncio.gather(turn, return_exceptions=True)
                for run in reversed(self._unfinished):
                    with suppress(NotFoundError, ConflictError):  # it has just ended
                        await self._runs.cancel(self.id or "", run, wait=True)
                if self.id:  # even at a question, which may have been answered elsewhere
                    await self._look()
                    self._check_delivery()
        except (TimeoutError, httpx.HTTPError) as error:
            if self._unfinished or not self._accepted.is_set():
                cause = (
                    self._server.explain(error) if isinstance(error, httpx.HTTPError) else "No answer came."
                )
                raise BenthicError(
                    f"The run could not be stopped, and may still be going on. {cause}"
                ) from error

    def _check_delivery(self) -> None:
        """A run that ends at once may not have stored its message."""
        stored = [each.get("id") for each in messages_in(self._state.get("values"))]
        if self._sent and not self._replies and self._sent["id"] not in stored:
            self._unsent = [self._sent["content"]]

    def _observe(self, event: events.Event) -> None:
        if isinstance(event, events.Reply):
            self.usage += event.usage
            self._usage += event.usage
            self._replies += 1
            if event.final and event.parent is None:
                self._reply = event.earlier + event.text
        self.emit(event)


def _explain_failure(failure: Any) -> str:
    told = failure if isinstance(failure, dict) else {"message": failure}
    kind, message = told.get("error"), told.get("message") or ""
    if kind == "LimitReached":
        return f"Stopped at a limit: {message}"
    cause = message if kind in (None, "BenthicError") else f"{kind}: {message}".removesuffix(": ")
    return f"The run failed: {cause}"
