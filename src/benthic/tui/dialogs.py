"""Questions in the live area: a menu, a picker and a line of text, and which of them gets the keys."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Literal

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, HSplit, Window
from prompt_toolkit.layout.processors import BeforeInput, PasswordProcessor, Processor

from benthic.base.frozen import frozen
from benthic.session.command import Choice
from benthic.tui.draft import Draft
from benthic.tui.lines import Line, clean, clip, indent, pad, paragraph, text_width, wrap
from benthic.tui.screen import Screen, lines_window

_LIST_ROWS = 8
_WORD_SECONDS = 0.25  # a key that is followed by another this soon began a word
_SETTLE_SECONDS = 0.4  # a key that comes sooner was on its way before the question could be read

# A "user" dialog was opened by the last key. The others come unasked, and a turn waits on an "agent" one.
Origin = Literal["user", "offer", "agent"]


class Dialog:
    """A question in the live area. Its answer is None if it was dismissed."""

    hint = ""

    def __init__(self, screen: Screen, title: str, field: Window | None = None) -> None:
        self.answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.keys = KeyBindings()
        self.listening = False
        self.unasked = False
        self.held_key = ""
        self.takes_messages = False  # if so, a message that is sent dismisses it, and is kept here:
        self.message = ""
        self.details: Callable[[], list[Line]] = list
        self._screen = screen
        self._title = title
        body = lines_window(self.body, focusable=field is None)
        parts = [lines_window(self._heading), *([field] if field else []), body]
        self.window = field or body
        self.container = HSplit(parts, key_bindings=self.keys)

    def resolve(self, answer: str | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def _heading(self) -> list[Line]:
        title = paragraph(self._title, self._screen.width, "bold") if self._title else []
        return [[], *self.details(), *title]

    def body(self) -> list[Line]:
        return []


@frozen
class Option:
    key: str  # pressing it picks the option; also the menu's answer
    label: str


class Menu(Dialog):
    """Options chosen by keys. With `multiple`, the answer is the ticked keys with spaces between."""

    def __init__(
        self, screen: Screen, title: str, options: Sequence[Option], *, multiple: bool = False
    ) -> None:
        super().__init__(screen, title)
        self._options = options
        self._multiple = multiple
        self._ticked: set[str] = set()
        self._index = 0
        self.hint = "space ticks, then enter" if multiple else "press a key or enter"
        undecided = Condition(lambda: not self.held_key)
        self.keys.add("up", filter=undecided)(lambda event: self._move(-1))
        self.keys.add("down", filter=undecided)(lambda event: self._move(1))
        self.keys.add("enter")(lambda event: self._confirm())
        if multiple:
            self.keys.add(" ")(lambda event: self._press(options[self._index].key))
        for option in options:
            if len(option.key) == 1:
                for key in {option.key, option.key.upper()}:
                    self.keys.add(key, filter=undecided)(lambda event: self._press(event.data))

    def _move(self, step: int) -> None:
        self._index = (self._index + step) % len(self._options)

    def _press(self, key: str) -> None:
        if self._multiple:
            self._ticked ^= {key}
        elif self.unasked:
            self._index = [option.key for option in self._options].index(key.lower())
            self.held_key = key
            asyncio.get_running_loop().call_later(_WORD_SECONDS, self._release)
        else:
            self.resolve(key.lower())

    def _release(self) -> None:
        if self.held_key:
            self._confirm()

    def take_back(self) -> str:
        key, self.held_key, self._index = self.held_key, "", 0
        return key

    def lean_to_no(self) -> None:
        keys = [option.key for option in self._options]
        self._index = keys.index("n") if "n" in keys else self._index

    def _confirm(self) -> None:
        ticked = " ".join(option.key for option in self._options if option.key in self._ticked)
        self.resolve(ticked or self._options[self._index].key)

    def body(self) -> list[Line]:
        lines: list[Line] = []
        key_width = max(len(option.key) for option in self._options)
        for number in _in_view(self._index, len(self._options), max(3, self._screen.height // 2)):
            option = self._options[number]
            chosen = self.listening and number == self._index
            style = "class:accent bold" if chosen else "" if self.listening else "dim"
            box = ("[x] " if option.key in self._ticked else "[ ] ") if self._multiple else ""
            marker = f"{'❯' if chosen else ' '} {option.key.rjust(key_width)}  {box}"
            rows = wrap([(style, option.label)], self._screen.width - len(marker))
            lines += indent(rows, ("class:accent bold" if self.listening else "dim", marker))
        return lines


class TextField(Dialog):
    hint = "enter to confirm"

    def __init__(self, screen: Screen, title: str, *, default: str = "", secret: bool = False) -> None:
        self._buffer = Buffer(document=Document(default), multiline=False)
        processors: list[Processor] = [PasswordProcessor("•")] if secret else []
        control = BufferControl(self._buffer, [*processors, BeforeInput("❯ ", "class:accent bold")])
        super().__init__(screen, title, Window(control, wrap_lines=True, dont_extend_height=True))
        self.keys.add("enter")(lambda event: self._confirm())
        self.keys.add("c-j")(lambda event: None)
        self.keys.add(Keys.BracketedPaste)(self._paste)

    def _confirm(self) -> None:
        self.resolve(self._buffer.text.strip())

    def _paste(self, event: KeyPressEvent) -> None:
        self._buffer.insert_text(event.data.replace("\r\n", "\n").replace("\r", "\n"))


class Picker(TextField):
    """A list that narrows as the user types. `search` is called in a worker thread."""

    hint = "type to search · enter"

    def __init__(
        self, screen: Screen, title: str, search: Callable[[str], Sequence[Choice]], query: str = ""
    ) -> None:
        super().__init__(screen, title, default=query)
        self._search = search
        self._choices: Sequence[Choice] | None = None
        self._index = 0
        self._start_search()
        self._buffer.on_text_changed += lambda buffer: self._start_search()
        self.keys.add("up")(lambda event: self._move(-1))
        self.keys.add("down")(lambda event: self._move(1))

    def _start_search(self) -> None:
        self._searching = asyncio.ensure_future(asyncio.to_thread(self._search, self._buffer.text))
        self._searching.add_done_callback(self._show_found)

    def _show_found(self, search: asyncio.Future[Sequence[Choice]]) -> None:
        if search is not self._searching or search.cancelled() or self.answer.done():
            return
        if error := search.exception():
            self.answer.set_exception(error)
        else:
            self._choices = found = search.result()
            current = (at for at, choice in enumerate(found) if choice.is_current and not self._buffer.text)
            self._index = next(current, 0)
            self._screen.refresh()

    def _move(self, step: int) -> None:
        self._index = (self._index + step) % len(self._choices or [None])

    def _confirm(self) -> None:
        # Enter may come before the results for the last key have.
        self._searching.add_done_callback(lambda search: self._pick())

    def _pick(self) -> None:
        if self._choices:
            self.resolve(self._choices[self._index].value)

    def body(self) -> list[Line]:
        if not self._choices:
            return [[("dim", "  Looking…" if self._choices is None else "  Nothing matches.")]]
        return choice_lines(self._choices, self._index, self._screen.width)


def choice_lines(choices: Sequence[Choice], index: int, width: int) -> list[Line]:
    shown = _in_view(index, len(choices), _LIST_ROWS)
    size = max(text_width(clean(choice.label or choice.value)) for choice in choices)
    size = min(size + 2, width * 3 // 5 if any(choice.detail for choice in choices) else width)
    lines = []
    for number in shown:
        choice = choices[number]
        style, marker = ("class:accent bold", "▸ ") if number == index else ("", "  ")
        name = pad(clip([(style, marker + (choice.label or choice.value))], size), size + 2)
        lines.append(clip([*name, ("dim", choice.detail)], width) if choice.detail else name[:-1])
    if len(shown) < len(choices):
        lines.append([("dim", f"  {index + 1} of {len(choices)}")])
    return lines


def _in_view(index: int, count: int, rows: int) -> range:
    first = max(0, min(index - rows // 2, count - rows))
    return range(first, min(count, first + rows))


class Focus:
    def __init__(self, screen: Screen, draft: Draft) -> None:
        self._screen = screen
        self._draft = draft
        self._one_at_a_time = asyncio.Lock()
        self._quiet_since: float | None = None
        self.dialog: Dialog | None = None
        self.origin: Origin = "user"
        draft.buffer.on_text_changed += lambda buffer: self._yield_to_draft()
        screen.before_frame.append(self._settle)

    @property
    def on_dialog(self) -> bool:
        return self.dialog is not None and self.dialog.listening

    async def ask(self, dialog: Dialog, origin: Origin = "user") -> str | None:
        async with self._one_at_a_time:
            self.dialog, self.origin, self._quiet_since = dialog, origin, None
            dialog.listening, dialog.unasked = origin == "user", origin != "user"
            self._screen.refresh()
            try:
                return await dialog.answer
            finally:
                self.dialog = None
                self._screen.refresh()

    def turn_to_dialog(self) -> None:
        if self.dialog and self._quiet_since is not None:
            self.dialog.listening = True

    def type_in_draft(self, event: KeyPressEvent) -> None:
        """Text that a menu has no use for is the start of a message."""
        key = event.key_sequence[0].key
        held = self.dialog.take_back() if isinstance(self.dialog, Menu) and self.dialog.held_key else ""
        if self.origin != "user" and (key is Keys.BracketedPaste or not isinstance(key, Keys)):
            self._draft.paste(held + event.data)

    def _yield_to_draft(self) -> None:
        if self.dialog and self.origin != "user":
            self.dialog.listening, self._quiet_since = False, None
            if isinstance(self.dialog, Menu):  # so that a second Enter after a message approves nothing
                self.dialog.lean_to_no()

    def _settle(self) -> None:
        """The clock starts at a frame, so it measures how long the question has been on screen."""
        if not self.dialog or self.dialog.listening:
            return
        self._quiet_since = self._quiet_since or time.monotonic()
        left = self._quiet_since + _SETTLE_SECONDS - time.monotonic()
        if left > 0:
            self._screen.refresh_in(left)
        elif not self._draft.buffer.text and not self._screen.app.layout.is_searching:
            self.dialog.listening = True
