"""Puts the terminal together, runs it, and takes it down."""

import asyncio
import signal
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prompt_toolkit.key_binding import merge_key_bindings

from benthic.agent.events import Notice
from benthic.base.errors import BenthicError, UsageError
from benthic.models.choice import MissingKey
from benthic.session.launch import Launch, LaunchOptions, plan_launch
from benthic.session.threads import ThreadStore
from benthic.settings.config import read_toml
from benthic.settings.paths import ProjectContext, UserPaths
from benthic.settings.providers import HOSTED, LOCAL, Provider
from benthic.tui.approvals import ApprovalDialogs
from benthic.tui.attention import Attention
from benthic.tui.dialogs import Focus
from benthic.tui.draft import Draft, PromptHistory
from benthic.tui.first_start import ask_for_provider
from benthic.tui.inbox import Inbox
from benthic.tui.live_area import ExitGuard, LiveArea, draft_keys, session_keys
from benthic.tui.screen import Screen
from benthic.tui.sessions import Sessions
from benthic.tui.status import TITLE, Activity, banner
from benthic.tui.suggestions import Suggestions
from benthic.tui.terminal import Terminal
from benthic.tui.transcript import Transcript

_STOP_SECONDS = 2


def run_terminal(options: LaunchOptions, first_message: str | None, images: Sequence[Path] = ()) -> int:
    if options.env.get("TERM") == "dumb":
        raise UsageError(
            "This terminal can't move its cursor (TERM is dumb). Use another, or pass -n 'TEXT'."
        )
    return asyncio.run(_run(options, first_message, images))


async def _run(options: LaunchOptions, first_message: str | None, images: Sequence[Path]) -> int:
    paths = _user_paths(options)
    terminal = _build_terminal(options, paths)
    if images:
        labels = " ".join(terminal.images.add_files(images))
        first_message = first_message and f"{first_message} {labels}"
        terminal.set_draft("" if first_message else f"{labels} ")
    planned: Launch | MissingKey
    try:
        planned = _plan(terminal)
    except MissingKey as missing:
        if not missing.providers:
            raise
        planned = missing
    inbox, screen = Inbox(terminal), terminal.screen
    suggestions = _connect_keyboard(terminal, inbox)
    Attention(terminal, inbox, read_toml(paths.config)).connect()
    _handle_process_events(terminal)

    async def converse() -> None:
        launch = planned if isinstance(planned, Launch) else await _first_start(terminal, paths, planned)
        if first_message:
            # It may have been piped in, and `!` runs a command with no approval.
            inbox.submit(f" {first_message}" if first_message.startswith("!") else first_message)
        await painted.wait()  # loading the engine slows everything else down
        await terminal.sessions.open(launch)
        if launch.thread:
            await terminal.replay()
        suggestions.update()
        screen.refresh()
        await inbox.serve()

    painted = asyncio.Event()
    screen.app.after_render += lambda app: painted.set()
    await _draw_during(terminal, inbox, converse())
    return terminal.exit_code.result() if terminal.exit_code.done() else 128 + signal.SIGHUP


def run_login(options: LaunchOptions) -> int:
    """Ask for a key and exit, with 0 only if one was stored, since editors go by that."""
    return asyncio.run(_log_in(options))


async def _log_in(options: LaunchOptions) -> int:
    paths, providers = _user_paths(options), _providers_for(options)
    terminal = _build_terminal(options, paths)
    inbox = Inbox(terminal)
    _connect_keyboard(terminal, inbox)
    _handle_process_events(terminal)
    stored: str | None = None

    async def ask() -> None:
        nonlocal stored
        stored = await ask_for_provider(terminal, paths, providers)

    await _draw_during(terminal, inbox, ask())
    if stored:
        return 0
    if terminal.exit_code.done() and (signalled := terminal.exit_code.result()):
        return signalled
    raise BenthicError("Nothing was stored.")


def _providers_for(options: LaunchOptions) -> list[Provider]:
    """A model that is named, and lacks its key, needs that one. Otherwise the user chooses."""
    try:
        plan_launch(options, lambda notice: None)
    except MissingKey as missing:
        return list(missing.providers) or [*HOSTED, LOCAL]
    except BenthicError:
        pass  # a login may be what repairs it
    return [*HOSTED, LOCAL]


def _user_paths(options: LaunchOptions) -> UserPaths:
    return UserPaths(Path(options.env.get("HOME") or Path.home()).resolve())


async def _draw_during(terminal: Terminal, inbox: Inbox, work: Coroutine[None, None, None]) -> None:
    """Draws the screen while the work runs, until the work, the screen or the user ends it."""
    conversation, drawing = asyncio.create_task(work), asyncio.create_task(terminal.screen.run())
    ends: list[asyncio.Future[Any]] = [conversation, drawing, terminal.exit_code]
    try:
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        for task in (conversation, drawing):
            if task.done():
                task.result()
    finally:
        await _wind_down(terminal, inbox, conversation, drawing)


def _build_terminal(options: LaunchOptions, paths: UserPaths) -> Terminal:
    screen = Screen(options.env)
    activity = Activity(screen)
    transcript = Transcript(screen, activity)
    project = ProjectContext.from_user_cwd(options.cwd)
    draft = Draft(PromptHistory(paths, project, lambda text: transcript.show(Notice(text))))
    focus = Focus(screen, draft)
    sessions = Sessions(options, transcript.show, ApprovalDialogs(screen, focus, transcript))
    return Terminal(screen, draft, focus, activity, transcript, sessions, asyncio.Future())


def _connect_keyboard(terminal: Terminal, inbox: Inbox) -> Suggestions:
    suggestions, guard, app = Suggestions(terminal), ExitGuard(), terminal.screen.app
    area = LiveArea(terminal, suggestions, guard)
    app.layout = area.layout
    app.key_bindings = merge_key_bindings(
        [draft_keys(terminal, inbox, suggestions), session_keys(terminal, inbox, suggestions, guard)]
    )
    terminal.screen.before_frame.append(area.place_focus)
    app.key_processor.before_key_press += lambda processor: area.place_focus()
    return suggestions


def _handle_process_events(terminal: Terminal) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        loop.add_signal_handler(number, terminal.quit, 128 + number)
    reported: set[str] = set()

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """asyncio would write a traceback across the live area. Tasks that an interrupt left are no news."""
        error = context.get("exception")
        if isinstance(error, Exception) and "handle" in context and repr(error) not in reported:
            reported.add(repr(error))
            with terminal.showing_errors():
                raise error

    loop.set_exception_handler(report)


def _plan(terminal: Terminal) -> Launch:
    notices: list[str] = []
    launch = plan_launch(terminal.options, notices.append)
    terminal.transcript.print(banner(launch, terminal.screen.width))
    for notice in notices:
        terminal.warn(notice)
    return launch


async def _first_start(terminal: Terminal, paths: UserPaths, missing: MissingKey) -> Launch:
    terminal.transcript.print([TITLE, [("dim", "  No key is set yet. You are asked only once.")]])
    if not await ask_for_provider(terminal, paths, missing.providers):
        raise missing
    return _plan(terminal)


async def _wind_down(
    terminal: Terminal, inbox: Inbox, conversation: asyncio.Task[None], drawing: asyncio.Task[None]
) -> None:
    screen, session = terminal.screen, terminal.sessions.current
    try:
        inbox.interrupt()
        if terminal.focus.dialog and terminal.focus.origin != "agent":
            terminal.focus.dialog.resolve(None)
        if not conversation.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(inbox.idle.wait(), _STOP_SECONDS)
        conversation.cancel()
        terminal.draft.take()  # what was never sent can be recalled next time
        if screen.app.is_running and not screen.app.is_done:
            screen.app.exit()
        await asyncio.wait([conversation, drawing])
    finally:
        await terminal.sessions.close()
    if session:
        with suppress(BenthicError):  # a thread in which nothing was said isn't kept
            thread = ThreadStore(session.settings.paths).find(session.thread.id)
            terminal.transcript.print([[("dim", "To go on: "), ("", f"dcode -r {thread.id}")]])
    screen.finish()
