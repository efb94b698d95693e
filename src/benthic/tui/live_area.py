"""The bottom of the window, and what the keys do there."""

import time

from prompt_toolkit.filters import Condition, buffer_has_focus, has_focus, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    ConditionalContainer,
    Dimension,
    DynamicContainer,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.search import stop_search
from prompt_toolkit.widgets import SearchToolbar

from benthic.tui.dialogs import choice_lines
from benthic.tui.draft import edit_text
from benthic.tui.inbox import Inbox
from benthic.tui.lines import Line, clip, wrap
from benthic.tui.screen import lines_window
from benthic.tui.suggestions import Suggestions
from benthic.tui.terminal import Partner, Terminal

_EXIT_SECONDS = 2


class ExitGuard:
    """Ctrl+C exits only when pressed twice, since once is how work is interrupted."""

    def __init__(self) -> None:
        self._until = 0.0

    @property
    def seconds_left(self) -> float:
        return max(0, self._until - time.monotonic())

    def arm(self) -> None:
        self._until = time.monotonic() + _EXIT_SECONDS


def draft_keys(terminal: Terminal, inbox: Inbox, suggestions: Suggestions) -> KeyBindings:
    keys, draft = KeyBindings(), terminal.draft
    writing = has_focus(draft.buffer)
    suggesting = writing & Condition(lambda: bool(suggestions.choices))

    @keys.add("enter", filter=writing)
    def submit(event: KeyPressEvent) -> None:
        if not suggestions.accept_on_enter() and draft.buffer.text:
            inbox.submit(draft.take())

    @keys.add("tab", filter=writing)
    def complete(event: KeyPressEvent) -> None:
        if terminal.focus.dialog and not suggestions.choices:
            terminal.focus.turn_to_dialog()
        else:
            suggestions.accept()

    async def edit() -> None:
        draft.replace(await edit_text(draft.text, terminal.env))

    keys.add("c-j", filter=writing)(lambda event: draft.buffer.insert_text("\n"))
    keys.add("c-e", filter=writing)(lambda event: inbox.start(edit()))
    keys.add(Keys.BracketedPaste, filter=writing)(lambda event: draft.paste(event.data))
    after_paste = writing & Condition(lambda: bool(draft.stand_in_at(-1)))
    keys.add("backspace", filter=after_paste)(lambda event: draft.delete_stand_in(-1))
    keys.add("c-w", filter=after_paste)(lambda event: draft.delete_stand_in(-1))
    on_paste = writing & Condition(lambda: bool(draft.stand_in_at(0)))
    keys.add("delete", filter=on_paste)(lambda event: draft.delete_stand_in(0))
    keys.add("up", filter=suggesting)(lambda event: suggestions.move(-1))
    keys.add("down", filter=suggesting)(lambda event: suggestions.move(1))
    keys.add("c-d", filter=writing & Condition(lambda: not draft.buffer.text))(lambda event: terminal.quit())
    return keys


def general_keys(terminal: Terminal, inbox: Inbox, suggestions: Suggestions, guard: ExitGuard) -> KeyBindings:
    keys, focus = KeyBindings(), terminal.focus

    def back_out() -> bool:
        if suggestions.choices:
            suggestions.close()
        elif focus.dialog and focus.origin != "agent":
            focus.dialog.resolve(None)
        else:
            return inbox.interrupt()
        return True

    @keys.add("escape", filter=~is_searching)
    def escape(event: KeyPressEvent) -> None:
        back_out()

    @keys.add(Keys.SIGINT)
    @keys.add("c-c", filter=~is_searching)
    def cancel(event: KeyPressEvent) -> None:
        suggestions.close()
        if back_out() or terminal.draft.take():
            return
        if guard.seconds_left:
            terminal.quit(130)
        guard.arm()

    keys.add(
        "c-d", filter=Condition(lambda: focus.on_dialog and not terminal.screen.app.current_buffer.text)
    )(lambda event: terminal.quit())
    on_menu = Condition(lambda: focus.on_dialog) & ~buffer_has_focus
    keys.add(Keys.Any, filter=on_menu)(focus.type_in_draft)
    keys.add(Keys.BracketedPaste, filter=on_menu)(focus.type_in_draft)
    keys.add("c-o")(lambda event: terminal.transcript.unfold())
    keys.add("c-z")(lambda event: event.app.suspend_to_background())
    return keys


class LiveArea:
    def __init__(
        self, terminal: Terminal, partner: Partner, suggestions: Suggestions, guard: ExitGuard
    ) -> None:
        self._terminal = terminal
        self._partner = partner
        self._screen = terminal.screen
        self._focus = terminal.focus
        self._buffer = terminal.draft.buffer
        self._suggestions = suggestions
        self._guard = guard
        search = SearchToolbar(
            forward_search_prompt="  search: ", backward_search_prompt="  search: ", ignore_case=True
        )
        placeholder = ConditionalProcessor(
            AfterInput(partner.placeholder, "dim"), Condition(lambda: not self._buffer.text) & ~is_searching
        )
        self._draft = Window(
            BufferControl(
                self._buffer, [placeholder], search_buffer_control=search.control, preview_search=True
            ),
            height=lambda: Dimension(min=1, max=self._draft_rows),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=self._prefix,
        )
        nothing = Window(height=0)
        writing = Condition(
            lambda: not self._focus.dialog or (bool(self._buffer.text) and self._focus.origin != "user")
        )
        parts: list[AnyContainer] = [
            lines_window(self._progress),
            DynamicContainer(lambda: self._focus.dialog.container if self._focus.dialog else nothing),
            ConditionalContainer(HSplit([Window(height=1), self._draft]), writing),
            search,
            lines_window(self._footer),
        ]
        self.layout = Layout(HSplit(parts, align=VerticalAlign.TOP, window_too_small=Window()), self._draft)

    def place_focus(self) -> None:
        dialog = self._focus.dialog
        if dialog and dialog.listening:
            if self.layout.is_searching:
                stop_search()
            window = dialog.window
        elif self.layout.is_searching:
            return
        else:
            window = self._draft
        if self.layout.current_window is not window:
            self.layout.current_window = window
            self.layout.update_parents_relations()

    @property
    def _draft_rows(self) -> int:
        return 2 if self._focus.dialog else max(1, self._screen.height // 3)

    def _prefix(self, line: int, wraps: int) -> StyleAndTextTuples:
        text = self._buffer.text
        style = (
            "class:shell" if text.startswith("!") and not self._partner.is_message(text) else "class:accent"
        )
        return [(f"{style} bold", "  " if line or wraps else "❯ ")]

    def _progress(self) -> list[Line]:
        """Kept shorter than the window, or repainting it would push copies into scrollback."""
        width = self._screen.width
        if self._focus.dialog:
            return [line for last in self._terminal.activity.waiting(width)[-1:] for line in ([], last)]
        lines = self._terminal.transcript.live_lines(width) + self._terminal.activity.lines(width)
        draft = self._draft.preferred_height(width, self._screen.height).preferred
        room = self._screen.height - draft - len(self._footer()) - 2
        if room <= 0:
            return []
        return [row for line in lines[-room:] for row in wrap(line, width, words=False)][-room:]

    def _footer(self) -> list[Line]:
        width, dialog = self._screen.width, self._focus.dialog
        # No rule goes above the draft: a narrowed window would rewrap it and leave pieces behind.
        rule: Line = [("dim", "─" * width)]
        if dialog and dialog.listening:
            escape = "esc to interrupt" if self._focus.origin == "agent" else "esc to cancel"
            hint = "keep typing to write a message" if dialog.held_key else f"{dialog.hint} · {escape}"
            if caution := self._partner.caution():
                return [[], clip([("class:caution bold", f"  {caution}"), ("dim", f" · {hint}")], width)]
        elif self._suggestions.choices:
            return [rule, *choice_lines(self._suggestions.choices, self._suggestions.index, width)]
        elif dialog:
            hint = "enter sends your message · tab turns to the question" if self._buffer.text else ""
        elif left := self._guard.seconds_left:
            self._screen.refresh_in(left)
            hint = "press ctrl+c again to exit"
        else:
            return [rule, self._partner.status_line(width)]
        return [[] if dialog else rule, clip([("dim", f"  {hint}")], width)]
