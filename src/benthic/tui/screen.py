"""The only code that touches the terminal: it reads keys and pastes, and draws each frame."""

import asyncio
import os
import re
import select
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TextIO

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import Dimension, FormattedTextControl, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer

from benthic.base.text import one_line, visible
from benthic.tui.lines import Line, Rgb, build_style, color_depth

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_TEXT = re.compile(r"[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]+")
_BREAK = re.compile(r"[\r\n\t]")
_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|\r)")
_UNFINISHED = re.compile(r"\x1b(\[[0-?]*[ -/]*|O|\][^\x07\x1b]*\x1b?)?\Z")
# Alt+Enter, and Enter with a modifier as xterm and kitty spell it.
_NEWLINE = re.compile(r"\x1b(\r|\[27;[2-8];13~|\[13;[2-8]u)")
_BACKGROUND = re.compile(r"\x1b\]11;rgba?:" + "/".join([r"([0-9a-fA-F]{2})\w*"] * 3))
_FOCUS = {"\x1b[I": True, "\x1b[O": False}
_FRAME_SECONDS = 0.03
_PAUSE_SECONDS = 0.04  # after which an Esc or an Enter is known to stand alone
_REWRAPPING_VARIABLES = ("TMUX", "TERM_PROGRAM", "VTE_VERSION", "KONSOLE_VERSION", "WT_SESSION")
_REWRAPPING_TERMS = ("tmux", "xterm-kitty", "xterm-ghostty", "alacritty", "foot", "wezterm")


class KeyDecoder:
    def __init__(self, on_background: Callable[[Rgb], None]) -> None:
        self._on_background = on_background
        self._held = ""
        self.has_focus = False  # also in a terminal that doesn't report it

    def feed(self, data: str, *, paused: bool = False) -> list[KeyPress]:
        """What could be the start of something longer is held back until the input has `paused`."""
        data, position = self._held + data, 0
        keys: list[KeyPress] = []
        while position < len(data):
            if data.startswith(_PASTE_START, position):
                end = data.find(_PASTE_END, position)
                if end < 0:
                    break
                keys.append(KeyPress(Keys.BracketedPaste, data[position + len(_PASTE_START) : end]))
                position = end + len(_PASTE_END)
            elif text := _TEXT.match(data, position):
                if not paused and text.end() == len(data) and _BREAK.search(text[0]):
                    break
                keys += _typed_or_pasted(text[0])
                position = text.end()
            elif sequence := _SEQUENCE.match(data, position):
                keys += self._sequence(sequence[0])
                position = sequence.end()
            elif (start := _UNFINISHED.match(data, position)) and not (paused and len(start[0]) <= 2):
                break
            else:
                keys += _keys(data[position])
                position += 1
        self._held = data[position:]
        return keys

    def _sequence(self, sequence: str) -> list[KeyPress]:
        if color := _BACKGROUND.match(sequence):
            self._on_background((int(color[1], 16), int(color[2], 16), int(color[3], 16)))
        if sequence in _FOCUS:
            self.has_focus = _FOCUS[sequence]
            return []
        if _NEWLINE.fullmatch(sequence):
            return _keys("\n")
        return _keys(sequence) if sequence in ANSI_SEQUENCES else []


def _typed_or_pasted(text: str) -> Iterator[KeyPress]:
    """Fingers send one character at a time. A final Enter counts as a key only after a single line."""
    body, last = text[:-1], text[-1]
    parts = [body, last] if body and last in "\r\t" and not _BREAK.search(body) else [text]
    for part in parts:
        yield from _keys(part) if len(text) == 1 or part in "\r\t" else [KeyPress(Keys.BracketedPaste, part)]


def _keys(sequence: str) -> list[KeyPress]:
    known = ANSI_SEQUENCES.get(sequence, sequence)
    return [KeyPress(key, sequence) for key in (known if isinstance(known, tuple) else (known,))]


class Keyboard(Vt100Input):
    def __init__(self, stdin: TextIO, on_background: Callable[[Rgb], None]) -> None:
        super().__init__(stdin)
        self._decoder = KeyDecoder(on_background)

    @property
    def has_focus(self) -> bool:
        return self._decoder.has_focus

    def read_keys(self) -> list[KeyPress]:
        return self._decoder.feed(self.stdin_reader.read(65536))

    def flush_keys(self) -> list[KeyPress]:
        # When this process was busy, the timer can fire although the input never paused.
        waiting = select.select([self.fileno()], [], [], 0)[0]
        return self._decoder.feed("", paused=not waiting)


class _FrameOutput(Vt100_Output):
    """Sends a frame in one write, marked so that terminals show it only when it is whole."""

    _in_frame = False
    _reports_focus = False
    _title: str | None = None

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

    def set_title(self, title: str) -> None:
        if self._title is None:
            self.write_raw("\x1b[22;2t")  # saves the old one
        if title != self._title:
            self.write_raw(f"\x1b]2;{title}\x1b\\")
        self._title = title

    def enable_bracketed_paste(self) -> None:
        super().enable_bracketed_paste()
        if not self._reports_focus:
            self.write_raw("\x1b[?1004h")
        self._reports_focus = True

    def disable_bracketed_paste(self) -> None:
        """Outside a frame, this means that the terminal is handed back: at exit, or to a shell or editor."""
        if self._in_frame:
            return
        super().disable_bracketed_paste()
        self.write_raw("\x1b[?1004l")
        if self._title is not None:  # a terminal that saved none goes back to its own default
            self.write_raw("\x1b]2;\x1b\\\x1b[23;2t")
        self._reports_focus, self._title = False, None


class Screen:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._output = _FrameOutput(sys.stdout, _size, env.get("TERM"), enable_bell=False, enable_cpr=False)
        self._keyboard = Keyboard(sys.stdin, self._use_background)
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
            input=self._keyboard,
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

    @property
    def is_watched(self) -> bool:
        return self._keyboard.has_focus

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

    def set_title(self, title: str) -> None:
        """Call during a frame, as for `ring`."""
        self._output.set_title(one_line(title))

    def ring(self, notification: str | None) -> None:
        self._output.write_raw(f"\x1b]9;{one_line(notification)}\x1b\\\a" if notification else "\a")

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
    """Whether the terminal is known to rewrap lines. In others, erasing further up would take text."""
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
