"""`mda chat`: a conversation in the terminal, or one turn for a script."""

import argparse
import asyncio
import os
import signal
import sys
import warnings
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from benthic.agent import events
from benthic.base.console import warn
from benthic.base.errors import BenthicError, UsageError
from benthic.chat.places import opened_place
from benthic.chat.questions import LeftPaused
from benthic.chat.server import Destination, ServerClient
from benthic.chat.thread import ServedThread
from benthic.cli.headless import PipedInput, stdin_is_piped, stop_at_signals
from benthic.cli.printers import AnswerPrinter, JsonPrinter, Printer, ProgressPrinter
from benthic.settings.paths import UserPaths

WAITING = 3  # the exit code when the agent waits for a person


def run_chat(args: argparse.Namespace) -> int:
    decides = args.approve or args.reject is not None or args.answer is not None
    if decides and not args.thread:
        raise UsageError("--approve, --reject and --answer need --thread.")
    text = None if decides or (args.message is None and not stdin_is_piped()) else _message(args.message)
    is_one_turn = decides or text is not None
    if not is_one_turn and (args.quiet or args.json):
        raise UsageError("--quiet and --json need -m 'TEXT'.")
    if not (is_one_turn or _has_terminal()):
        raise UsageError("There is no terminal to talk in. To run without one, pass -m 'TEXT'.")
    warnings.filterwarnings("ignore", module="langgraph_sdk")  # it would write across the screen
    with opened_place(args) as place:
        return asyncio.run(_chat(place, args, text, is_one_turn=is_one_turn))


def _message(given: str | None) -> str:
    piped = PipedInput(patient=not (given or "").strip())
    if not (text := "\n\n".join(part for part in (piped.text(None), given) if part and part.strip())):
        raise UsageError("The message is empty. Pass one with -m 'TEXT', or pipe it in.")
    if piped.gave_up:
        warn("note: stdin went quiet, so only what had arrived was used. Add </dev/null to skip the wait.")
    return text


def _has_terminal() -> bool:
    return not stdin_is_piped() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


async def _chat(place: Destination, args: argparse.Namespace, text: str | None, *, is_one_turn: bool) -> int:
    paths = UserPaths(Path.home().resolve())
    async with aclosing(ServerClient(place)) as server:
        await server.sign_in(paths)
        graph = await server.graph_of(args.thread) if args.thread else None
        assistants = await server.assistants(args.assistant or graph)
        if not is_one_turn:
            from benthic.chat.interactive import ServedPartner

            return await ServedPartner(server, assistants, paths).converse(args.thread)
        if len(assistants) > 1:
            raise UsageError(f"Choose a graph with --assistant: {', '.join(assistants)}.")
        return await _OneTurn(server, assistants[0], args).run(text, paths)


class _OneTurn:
    """Prints a turn. As its responder, it gives only what the command line says about what was waiting."""

    def __init__(self, server: ServerClient, assistant: str, args: argparse.Namespace) -> None:
        self._server = server
        self._args = args
        self._thread = ServedThread(server, assistant, self._show, args.thread)
        self._printer: Printer = AnswerPrinter() if args.quiet else ProgressPrinter(stream=True)
        if args.json:
            self._printer = JsonPrinter(stream=True)
        self._printer.how_to_go_on = server.place.command
        self._may_ask = _has_terminal() and not (args.quiet or args.json)
        self._answerable: object = None  # the interrupts that the command line is about
        self._is_waiting = False
        self._signal = signal.SIGINT

    async def run(self, text: str | None, paths: UserPaths) -> int:
        thread = self._thread
        if thread.id:
            await thread.history()
        if text is None and not thread.pause.interrupts:
            raise BenthicError(f"The thread {thread.id} is not waiting for anything.")
        if text is None:
            self._answerable = thread.pause.interrupts
        elif thread.pause.interrupts:
            self._printer(
                events.Notice("The thread was waiting for you. This message takes the answer's place.")
            )
        stop_at_signals(self._stop)
        ended: events.TurnEnded | None = await thread.run(text, self)
        if self._is_waiting and self._may_ask:
            from benthic.chat.interactive import ServedPartner

            ended = await ServedPartner(self._server, [thread.assistant], paths).finish(thread)
        if ended and ended.status != "interrupted":
            return 0 if ended.status == "done" else 1
        return WAITING if self._is_waiting and thread.pause.interrupts else 128 + self._signal

    async def approve(self, request: events.ApprovalRequest) -> events.Decision:
        self._require(self._args.approve or self._args.reject is not None, "--approve or --reject 'REASON'")
        return events.Decision(self._args.approve, self._args.reject or "")

    async def answer(self, question: events.Question) -> str:
        self._require(bool(self._args.answer), "--answer 'TEXT' for each question")
        return str(self._args.answer.pop(0))

    def _require(self, is_given: bool, flags: str) -> None:
        thread = self._thread
        if is_given and thread.pause.interrupts == self._answerable and not thread.has_resumed:
            return
        self._is_waiting = True
        waits = "".join(f"The agent waits for {each}\n" for each in thread.pause.describe())
        command = self._server.place.command(thread.id or "")
        advice = (
            f"{waits}Nobody is here to ask. To go on, run this in a terminal, or add {flags}:\n  {command}"
        )
        raise LeftPaused("" if self._may_ask else advice)

    def _show(self, event: events.Event) -> None:
        if self._is_waiting and isinstance(event, events.ToolFinished):
            return  # it has only been put off
        if self._is_waiting and isinstance(event, events.TurnEnded):
            if self._may_ask:
                return
            event = replace(event, status="waiting")
        try:
            self._printer(event)
        except BrokenPipeError:
            self._stop(signal.SIGPIPE)

    def _stop(self, number: signal.Signals) -> None:
        self._signal = number
        self._thread.stop()
