"""Opens sessions away from the event loop, so that typing never waits for the engine."""

import asyncio
import importlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.policy.modes import MODES, Mode
from benthic.pricing import price
from benthic.session.command import Catalog
from benthic.session.engine import open_session
from benthic.session.launch import Launch, LaunchOptions

if TYPE_CHECKING:
    from benthic.session.session import Session

CATALOG = Catalog("benthic.tui.commands")


class Sessions:
    def __init__(
        self, options: LaunchOptions, show: Callable[[events.Event], None], responder: events.Responder
    ) -> None:
        self.options = options
        self.current: Session | None = None
        self._show = show
        self._responder = responder
        self._loop = asyncio.get_running_loop()
        self._opening: asyncio.Future[Session] | None = None
        self._before_auto = Mode.ASK
        self.after_plan = Mode.ASK

    @property
    def mode(self) -> Mode:
        return self.current.gate.mode if self.current else self.options.mode

    def can_background(self) -> bool:
        return self.current is not None and self.current.jobs.can_detach

    def set_mode(self, mode: Mode) -> None:
        before = self.mode
        if self.current:
            self.current.set_mode(mode)  # first, since it may refuse
        self.options = replace(self.options, mode=mode)
        if before is not Mode.AUTO:
            self._before_auto = before
        if before is not Mode.PLAN:
            self.after_plan = Mode.CONFINED if before is Mode.CONFINED else Mode.ASK

    def toggle_auto(self) -> None:
        self.set_mode(self._before_auto if self.mode is Mode.AUTO else Mode.AUTO)

    def cycle_mode(self) -> None:
        """Go to the next mode. Never through auto, in which a call could run unasked on the way."""
        modes = [mode for mode in MODES if mode is not Mode.AUTO]
        position = modes.index(self.mode) if self.mode in modes else -1
        try:
            self.set_mode(modes[(position + 1) % len(modes)])
        except BenthicError as error:  # confined mode is not to be had everywhere
            self._show(events.Notice(str(error)))
            self.set_mode(modes[(position + 2) % len(modes)])

    async def open(self, launch: Launch) -> None:
        """The old session stays if the new one can't be opened, unless they share a thread."""
        if self.current and launch.thread and launch.thread.id == self.current.thread.id:
            await self._close_current()
        self._opening = asyncio.ensure_future(open_session(launch, self._show, self._responder, _preload))
        session = await asyncio.shield(self._opening)
        await self._close_current()
        self.current = session
        self.options = replace(self.options, mode_is_default=False)  # later sessions keep this one's mode
        if self.options.mode is not launch.mode:  # changed while it was loading
            session.set_mode(self.options.mode)
        if clashes := await asyncio.to_thread(CATALOG.clashes, launch.settings):
            self._show(events.Notice(clashes))
        # The first look-up reads the whole price list.
        self._loop.run_in_executor(None, price, events.Usage(input_tokens=1), session.model.spec)

    async def close(self) -> None:
        if self._opening:
            self._opening.cancel()
            (opened,) = await asyncio.gather(self._opening, return_exceptions=True)
            if not isinstance(opened, BaseException) and opened is not self.current:
                await asyncio.to_thread(opened.close)
        await self._close_current()

    async def _close_current(self) -> None:
        session, self.current = self.current, None
        if session:
            await asyncio.to_thread(session.close)


def _preload() -> None:
    CATALOG.fixed()
    importlib.import_module("benthic.tui.markdown")
