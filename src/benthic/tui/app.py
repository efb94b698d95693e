"""Runs `dcode` in the terminal: a conversation, or only a login."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from benthic.base.errors import BenthicError, UsageError
from benthic.models.choice import MissingKey
from benthic.session.launch import Launch, LaunchOptions, plan_launch
from benthic.settings.config import read_toml
from benthic.settings.paths import UserPaths
from benthic.settings.providers import HOSTED, LOCAL, Provider
from benthic.tui.driver import Driver
from benthic.tui.first_start import ask_for_provider
from benthic.tui.local import LocalPartner, local_keys
from benthic.tui.session_terminal import SessionTerminal
from benthic.tui.status import TITLE, banner


def run_terminal(
    options: LaunchOptions, first_message: str | None, images: Sequence[Path], piped: str
) -> int:
    """`piped` is the part of the first message that came from stdin."""
    if options.env.get("TERM") == "dumb":
        raise UsageError(
            "This terminal can't move its cursor (TERM is dumb). Use another, or pass -n 'TEXT'."
        )
    return asyncio.run(_run(options, first_message, images, piped))


async def _run(options: LaunchOptions, first_message: str | None, images: Sequence[Path], piped: str) -> int:
    paths = _user_paths(options)
    terminal = SessionTerminal(options, paths)
    terminal.piped = piped.strip()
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
    driver, screen = _driver(terminal), terminal.screen
    inbox = driver.inbox
    driver.call_attention(read_toml(paths.config))

    async def converse() -> None:
        launch = planned if isinstance(planned, Launch) else await _first_start(terminal, paths, planned)
        if first_message:
            # It may have been piped in, and `!` runs a command with no approval.
            inbox.submit(f" {first_message}" if first_message.startswith("!") else first_message)
        await painted.wait()  # loading the engine slows everything else down
        await terminal.sessions.open(launch)
        if launch.thread:
            await terminal.replay()
        driver.suggestions.update()
        screen.refresh()
        await inbox.serve()

    painted = asyncio.Event()
    screen.app.after_render += lambda app: painted.set()
    return await driver.run(converse(), lambda: _close(terminal))


def run_login(options: LaunchOptions) -> int:
    """Ask for a key and exit, with 0 only if one was stored, since editors go by that."""
    return asyncio.run(_log_in(options))


async def _log_in(options: LaunchOptions) -> int:
    paths, providers = _user_paths(options), _providers_for(options)
    terminal = SessionTerminal(options, paths)
    stored: str | None = None

    async def ask() -> None:
        nonlocal stored
        stored = await ask_for_provider(terminal, paths, providers)

    await _driver(terminal).run(ask(), terminal.sessions.close)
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


def _driver(terminal: SessionTerminal) -> Driver:
    driver = Driver(terminal, LocalPartner(terminal))
    driver.add_keys(local_keys(terminal, driver.inbox))
    return driver


def _plan(terminal: SessionTerminal) -> Launch:
    notices: list[str] = []
    launch = plan_launch(terminal.options, notices.append)
    terminal.transcript.print(banner(launch, terminal.screen.width))
    for notice in notices:
        terminal.warn(notice)
    return launch


async def _first_start(terminal: SessionTerminal, paths: UserPaths, missing: MissingKey) -> Launch:
    terminal.transcript.print([TITLE, [("dim", "  No key is set yet. You are asked only once.")]])
    if not await ask_for_provider(terminal, paths, missing.providers):
        raise missing
    return _plan(terminal)


async def _close(terminal: SessionTerminal) -> None:
    session = terminal.sessions.current
    await terminal.sessions.close()
    if session and session.is_saved:
        terminal.transcript.print([[("dim", "To go on: "), ("", f"dcode -r {session.thread.id}")]])
