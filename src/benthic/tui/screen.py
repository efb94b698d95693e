"""The only writer to the terminal. Each frame prints what is finished, then repaints the live area."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import Dimension, FormattedTextControl, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer

from benthic.base.text import visible
from benthic.tui.keyboard import Keyboard
from benthic.tui.lines import Line, Rgb, build_style, color_depth

_FRAME_SECONDS = 0.03
_PAUSE_SECONDS = 0.04  # after which an Esc or an Enter is known to stand alone
_REWRAPPING_VARIABLES = ("TMUX", "TERM_PROGRAM", "VTE_VERSION", "KONSOLE_VERSION", "WT_SESSION")
_REWRAPPING_TERMS = ("tmux", "xterm-kitty", "xterm-ghostty", "alacritty", "foot", "wezterm")


class _FrameOutput(Vt100_Output):
    """Sends a frame in one write, marked so that terminals show it only when it is whole."""

    _in_frame = False

    def begin_frame(self) -> None:
        self._in_frame = True
        self.write_raw("\x1b[?2026h")

    def end_frame(self) -> None:
        self._in_frame = False
        self.write_raw("\x1b[?2026l")
        self.flush()

    def flush(self) -> None:
        if not self._in_frame:
            with suppress(OSError):  # the window has been closed; SIGHUP follows
                super().flush()

    def disable_bracketed_paste(self) -> None:
        if not self._in_frame:
            super().disable_bracketed_paste()


class Screen:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._output = _FrameOutput(sys.stdout, _size, env.get("TERM"), enable_bell=False, enable_cpr=False)
        self._finished: list[Line] = []
        self._drawn_for = _size()
        self._timer: asyncio.TimerHandle | None = None
        self.before_frame: list[Callable[[], None]] = []
        self.app: Application[None] = Application(
            style=build_style(),
            include_default_pygments_style=False,
            color_depth=color_depth(env),
            erase_when_done=True,
            min_redraw_interval=_FRAME_SECONDS,
            terminal_size_polling_interval=None,
            before_render=self._begin_frame,
            after_render=lambda app: self._output.end_frame(),
            input=Keyboard(sys.stdin, self._use_background),
            output=self._output,
        )
        if rewraps(env):
            self.app.renderer = RewrapAwareRenderer(self.app.renderer.style, self._output)
        self.app.ttimeoutlen = self.app.timeoutlen = _PAUSE_SECONDS

    @property
    def width(self) -> int:
        """One less than the terminal's, since terminals disagree about a full row."""
        return max(_size().columns - 1, 10)

    @property
    def height(self) -> int:
        return _size().rows

    async def run(self) -> None:
        try:
            with suppress(EOFError):
                await self.app.run_async(set_exception_handler=False)
        finally:
            self.finish()

    def finish(self) -> None:
        """Write what is left to print, after `run` has ended."""
        self._write_finished()
        self._output.end_frame()
        self._output.disable_bracketed_paste()
        self._output.flush()

    def print(self, lines: Sequence[Line], *, gap: bool = True) -> None:
        if lines:
            self._finished += [[], *lines] if gap else lines
            self.refresh()

    def refresh(self) -> None:
        self.app.invalidate()

    def refresh_in(self, seconds: float) -> None:
        """Whatever moves asks for this at each frame, so no timer runs while nothing does."""
        loop = asyncio.get_running_loop()
        if self._timer and loop.time() < self._timer.when() <= loop.time() + seconds:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_later(seconds, self.refresh)

    def copy(self, encoded: str) -> None:
        """Ask the terminal to put this base64 text on the clipboard."""
        self._output.write_raw(f"\x1b]52;c;{encoded}\x07")
        self._output.flush()

    def _use_background(self, background: Rgb) -> None:
        self.app.style = build_style(background)
        self.refresh()

    def _begin_frame(self, app: Application[None]) -> None:
        self._output.begin_frame()
        if app.render_counter == 1 and app.color_depth is ColorDepth.DEPTH_24_BIT:
            self._output.write_raw("\x1b]11;?\x07")  # any sooner, the terminal's answer would be echoed
        for prepare in self.before_frame:
            prepare()
        drawn_for, self._drawn_for = self._drawn_for, _size()
        if self._finished or drawn_for != self._drawn_for:
            app.renderer.erase()
            self._write_finished()

    def _write_finished(self) -> None:
        assert self.app.style
        lines, self._finished = self._finished, []
        styles = {style for line in lines for style, _ in line}
        attributes = {style: self.app.style.get_attrs_for_style_str(style) for style in styles}
        for line in lines:
            current = ""
            for style, text in line:
                if style != current:
                    self._output.set_attributes(attributes[current := style], self.app.color_depth)
                self._output.write(visible(text))
            self._output.reset_attributes()
            self._output.write_raw("\r\n")


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    except OSError:
        columns = rows = 0
    return Size(rows or 24, columns or 80)


def lines_window(get_lines: Callable[[], Sequence[Line]], *, focusable: bool = False) -> Window:
    """A part of the live area that is as tall as its lines."""
    lines: Sequence[Line] = []

    def fragments() -> StyleAndTextTuples:
        nonlocal lines
        lines = get_lines()
        spans: StyleAndTextTuples = [span for line in lines for span in (*line, ("", "\n"))]
        return spans[:-1]

    control = FormattedTextControl(fragments, focusable=focusable, show_cursor=False)

    def height() -> Dimension:
        control.preferred_width(0)  # calls `fragments`, once a frame
        return Dimension(min=0, preferred=len(lines), max=len(lines))

    return Window(control, height=height)


def rewraps(env: Mapping[str, str]) -> bool:
    """Only where it is known: elsewhere, erasing further up would take finished text."""
    return any(map(env.get, _REWRAPPING_VARIABLES)) or env.get("TERM", "").startswith(_REWRAPPING_TERMS)


class RewrapAwareRenderer(Renderer):
    """Erases the rows that the terminal added when it rewrapped the last frame, too."""

    def erase(self, leave_alternate_screen: bool = True) -> None:
        screen, columns = self.last_rendered_screen, self.output.get_size().columns
        if screen and self._last_size and columns < self._last_size.columns:
            rows = (screen.data_buffer[y] for y in range(self._cursor_pos.y))
            ends = [max((x for x, cell in row.items() if cell.char != " "), default=0) for row in rows]
            self.output.cursor_up(sum(end // columns for end in (*ends, self._cursor_pos.x)))
        super().erase(leave_alternate_screen)
