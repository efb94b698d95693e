"""One job with nobody to ask: `dcode -n`, and what is piped to it."""

import asyncio
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from benthic.agent import events
from benthic.base.console import warn
from benthic.base.errors import BenthicError, UsageError
from benthic.base.frozen import frozen
from benthic.cli.printers import Printer
from benthic.remote.options import SandboxOptions
from benthic.session.command import Prompt
from benthic.session.commands.knowledge import skill_prompt, typed_prompt
from benthic.session.engine import loading_engine
from benthic.session.finishing import AnswerSchema
from benthic.session.launch import LaunchOptions, plan_launch
from benthic.settings.load import Settings

if TYPE_CHECKING:
    from benthic.remote.connection import Connection
    from benthic.session.session import Session

EXIT_CODES = {"done": 0, "error": 1, "timeout": 124, "max_turns": 124, "max_cost": 124}
MAX_BYTES = 10 * 1024 * 1024
FIRST_BYTE_SECONDS = 3.0
PAUSE_SECONDS = 10.0


class PipedInput:
    """Reads in the background, so that the wait for a first byte overlaps with loading the engine."""

    def __init__(self, *, patient: bool) -> None:
        self._patient = patient
        self._data = bytearray()
        self.gave_up = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        if stdin_is_piped():
            self._reader.start()

    def text(self, deadline: float | None) -> str:
        """Wait for the piped text. Raises TimeoutError at the deadline, on the monotonic clock."""
        if self._reader.is_alive():
            self._reader.join(None if deadline is None else max(0, deadline - time.monotonic()))
            if self._reader.is_alive():
                raise TimeoutError
        if len(self._data) > MAX_BYTES:
            raise BenthicError(
                "The piped input is over 10 MB. Save it to a file, and name that in the prompt."
            )
        if b"\0" in self._data:
            raise BenthicError(
                "The piped input is not UTF-8 text. Save it to a file, and name that in the prompt."
            )
        return self._data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip("\n").rstrip()

    def _read(self) -> None:
        while len(self._data) <= MAX_BYTES:
            patience = None if self._patient else PAUSE_SECONDS if self._data else FIRST_BYTE_SECONDS
            if not select.select([0], [], [], patience)[0]:
                self.gave_up = True
                return
            try:
                chunk = os.read(0, 1 << 20)
            except OSError:  # nohup leaves stdin open for writing only
                return
            if not chunk:
                return
            self._data += chunk


@frozen
class HeadlessJob:
    text: str
    piped: PipedInput | None = None
    skill: str | None = None
    timeout: float | None = None
    sandbox: SandboxOptions | None = None
    until: str | None = None
    schema: AnswerSchema | None = None
    keep_jobs: bool = False
    images: Sequence[Path] = ()


def run_headless(options: LaunchOptions, job: HeadlessJob, printer: Printer) -> int:
    deadline = time.monotonic() + job.timeout if job.timeout else None
    try:
        launch = plan_launch(options, lambda text: printer(events.Notice(text)))
        listener = _Listener(printer)
        with ExitStack() as resources:
            with loading_engine():
                from benthic.session.session import Session

                prompt = _prompt(job, launch.settings, deadline, printer)
                sandbox = resources.enter_context(opened_sandbox(job.sandbox, launch.settings))
                session = resources.enter_context(Session(replace(launch, sandbox=sandbox), listener))
            session.jobs.exit_after_turn(keep=job.keep_jobs)
            prompt = _with_images(prompt, job.images, session)
            prompt = _with_mentions(prompt, job.text, session, printer) if "@" in job.text else prompt
            return asyncio.run(
                listener.run(session, replace(prompt, until=job.until, schema=job.schema), deadline)
            )
    except UsageError:
        raise
    except KeyboardInterrupt:
        printer(events.TurnEnded("interrupted", "", events.Usage(), 0, None, None))
        return 128 + signal.SIGINT
    except (BenthicError, TimeoutError) as error:
        # Reported as an event, so that --json always ends in a result.
        status: events.Status = "timeout" if isinstance(error, TimeoutError) else "error"
        printer(events.TurnEnded(status, "", events.Usage(), 0, None, str(error) or None))
        return EXIT_CODES[status]


def _prompt(job: HeadlessJob, settings: Settings, deadline: float | None, printer: Printer) -> Prompt:
    piped = job.piped
    text = piped.text(deadline) if piped else ""
    if piped and piped.gave_up:
        what = "stdin went quiet, so only what had arrived was used" if text else "Nothing arrived on stdin"
        printer(events.Notice(f"{what}. Pass --stdin to wait for it, or add </dev/null to skip the wait."))
    if "\ufffd" in text:
        printer(events.Notice("Some bytes of the piped input are not UTF-8, and reach the model as \ufffd."))
    if job.skill is None and (own := typed_prompt(settings, job.text.strip(), text, printer)):
        return own
    text = "\n\n".join(part for part in (text, job.text.strip()) if part)
    if job.skill is not None:
        return skill_prompt(settings, job.skill, text)
    if not text:
        raise UsageError("The prompt is empty. Pass one with -n 'TEXT', or pipe it in.")
    return Prompt(text)


def _with_images(prompt: Prompt, files: Sequence[Path], session: "Session") -> Prompt:
    from benthic.session.mentions import NO_IMAGES, read_images

    if files and not session.accepts_images:
        raise BenthicError(f"{NO_IMAGES} Leave out --image, or choose another with --model.")
    read = read_images(files)
    context = [*prompt.context, *(each.text for each in read)]
    return replace(prompt, context=context, images=[image for each in read for image in each.images])


def _with_mentions(prompt: Prompt, typed: str, session: "Session", printer: Printer) -> Prompt:
    """Piped text is often someone else's, so it attaches nothing."""
    from benthic.session.mentions import attach_mentions

    rules = session.gate.permissions
    attached = attach_mentions(typed, session.files, session.accepts_images, rules, dropped=False)
    for note in attached.notes:
        printer(events.Notice(note))
    return prompt.with_attachments_of(attached.prompt)


class _Listener:
    """Prints events, and stops the turn at a signal, at the deadline, or when nobody reads the output."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._session: Session | None = None
        self._signal = signal.SIGINT

    def __call__(self, event: events.Event) -> None:
        try:
            self._printer(event)
        except BrokenPipeError:
            self._stop(signal.SIGPIPE)

    async def run(self, session: "Session", prompt: Prompt, deadline: float | None) -> int:
        self._session = session
        stop_at_signals(self._stop)
        if deadline is not None:
            asyncio.get_running_loop().call_later(deadline - time.monotonic(), session.stop, "timeout")
        ended = await session.run(prompt)
        return EXIT_CODES.get(ended.status, 128 + self._signal)

    def _stop(self, number: signal.Signals) -> None:
        self._signal = number
        if self._session:
            self._session.stop()


def stop_at_signals(stop: Callable[[signal.Signals], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop, number)


def stdin_is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


def opened_sandbox(
    wanted: SandboxOptions | None, settings: Settings
) -> AbstractContextManager["Connection | None"]:
    if wanted is None:
        return nullcontext()
    from benthic.remote.lifecycle import open_sandbox

    return open_sandbox(wanted, settings, warn)
