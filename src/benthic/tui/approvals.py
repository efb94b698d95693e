"""Puts the agent's requests and questions to the person at the keyboard."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from benthic.agent.events import ApprovalRequest, Decision, Question
from benthic.base.text import counted, one_line
from benthic.policy.saved import Default
from benthic.tools.display import label, outcome_line, shows_all
from benthic.tui import blocks
from benthic.tui.dialogs import Dialog, Focus, Menu, Option, TextField
from benthic.tui.lines import Line, indent, paragraph, wrap
from benthic.tui.screen import Screen
from benthic.tui.transcript import Transcript

_ROWS_FOR_THE_REST = 10  # gaps, a draft, queued messages and the hint
_OTHER = "0"
_OFFER_KEYS = {Default.CONFINED: "c", Default.READS: "o"}


class ApprovalDialogs:
    def __init__(self, screen: Screen, focus: Focus, transcript: Transcript) -> None:
        self._screen = screen
        self._focus = focus
        self._transcript = transcript

    async def approve(self, request: ApprovalRequest) -> Decision:
        rules = ", ".join(f"“{rule}”" for rule in request.rules)
        always = [Option("a", f"Yes, and always allow {rules}")] if rules else []
        later = request.count - request.position
        rest = [Option("r", f"No to this and the {counted(later, 'call')} after it")] if later else []
        offers = {_OFFER_KEYS[offer.default]: offer for offer in request.offers}
        yes = [Option("y", "Yes"), *always, *(Option(key, offer.label) for key, offer in offers.items())]
        menu = Menu(self._screen, "", [*yes, Option("n", "No, and say why"), *rest])
        task = self._transcript.asked_about(request)
        details = cache(lambda width: request_lines(request, width, task))
        printed = False

        def place_details() -> None:
            """What doesn't fit, even after a resize, goes into scrollback, where all of it can be read."""
            nonlocal printed
            lines = details(self._screen.width)
            if not printed and len(lines) + len(menu.body()) > self._screen.height - _ROWS_FOR_THE_REST:
                printed = True
                self._transcript.print(lines)
                self._transcript.reviewed[request.id] = request.preview

        def shown() -> list[Line]:
            lines = details(self._screen.width)
            above = f"Allow this {request.name} call? All {len(lines):,} lines of it are above."
            return paragraph(above, self._screen.width, "bold", _ASKING) if printed else [*lines, []]

        menu.details = shown
        self._screen.before_frame.append(place_details)
        try:
            key = await self._focus.ask(menu, "agent")
        finally:
            self._screen.before_frame.remove(place_details)
        if key in offers:
            saved = "Saved for all projects. /rules changes it."
            self._transcript.print(paragraph(saved, self._screen.width, "dim", ("class:good", "✓ ")))
            return Decision(approved=True, offer=offers[key])
        if key not in ("n", "r"):
            return Decision(approved=key in ("y", "a"), remember=key == "a")
        field = TextField(self._screen, "Rejected. What should the agent do instead? (optional)")
        reason = self._transcript.rejected[request.id] = await self._focus.ask(field) or ""
        return Decision(approved=False, message=reason, rejects_rest=key == "r")

    async def answer(self, question: Question) -> str:
        title = question.text
        if len(title) > 300 or title.count("\n") > 3:
            self._transcript.print(paragraph(title, self._screen.width, marker=_ASKING))
            title = "Your answer to the question above"
        while True:
            answer = await (self._choose(title, question) if question.choices else self._type(title))
            if answer or not question.required:
                return answer

    async def _type(self, title: str) -> str:
        return await self._from_agent(TextField(self._screen, title))

    async def _choose(self, title: str, question: Question) -> str:
        choices = {str(number): choice for number, choice in enumerate(question.choices, 1)}
        options = [*(Option(*entry) for entry in choices.items()), Option(_OTHER, "Something else")]
        menu = Menu(self._screen, title, options, multiple=question.multiple)
        answer = await self._from_agent(menu)
        keys = answer.split()
        if menu.message and not choices.keys() >= set(keys):
            return answer
        answers = [choices[key] for key in keys if key in choices]
        if _OTHER in keys:
            answers.append(await self._focus.ask(TextField(self._screen, title)) or "")
        return ", ".join(filter(None, answers))

    async def _from_agent(self, dialog: Dialog) -> str:
        dialog.takes_messages = True
        return await self._focus.ask(dialog, "agent") or dialog.message


_ASKING = ("class:caution bold", "? ")


def request_lines(request: ApprovalRequest, width: int, task: str = "") -> list[Line]:
    """Everything that the call would run or change."""
    preview, args = request.preview, request.args_to_show
    heading: Line = [("bold", label(request.name))]
    body: list[Line] = []
    if preview and preview["kind"] == "diff":
        heading += [("", f" {preview['path']}"), ("dim", f" · {outcome_line(preview, '')}")]
        body = blocks.diff_lines(preview, width)
        if shows_all(preview):
            args = {}
    elif preview and preview["kind"] == "diffs":
        heading = [("bold", label("apply_patch")), ("dim", f" · {outcome_line(preview, '')}")]
        body, args = blocks.diff_lines(preview, width), {} if shows_all(preview) else args
    elif preview:
        body = paragraph(outcome_line(preview, ""), width, marker=("", "  "))
    if request.name == "execute" and isinstance(args.get("command"), str):
        heading += [("bold", " this command?")]
        body += _verbatim(args.pop("command"), ("class:shell bold", "  $ "), width)
    if request.count > 1:
        heading += [("dim", f" · {request.position} of {request.count}")]
    if request.parent:
        heading += [("dim", f" · for the subagent on “{one_line(task, 60)}”")]
    reason = paragraph(request.reason, width, "dim", ("", "  "))
    return [*indent(wrap(heading, width - 2), _ASKING), *reason, [], *body, *_arguments(args, width)]


def _arguments(args: Mapping[str, Any], width: int) -> list[Line]:
    lines: list[Line] = []
    for name, value in args.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        if "\n" in text or len(name) > width // 3:
            lines += paragraph(f"{name}:", width, "dim", ("", "  ")) + _verbatim(text, ("", "    "), width)
        elif value is not None:
            lines += _verbatim(text, ("dim", f"  {name}: "), width)
    return lines


def _verbatim(text: str, marker: tuple[str, str], width: int) -> list[Line]:
    """A row that only continues the one above is marked, since in a shell the difference matters."""
    lines: list[Line] = []
    blank = ("", " " * len(marker[1]))
    for source in text.split("\n"):
        rows = wrap([("", source)], width - len(marker[1]), words=False)
        lines += indent(rows, blank if lines else marker, ("dim", "↪ ".rjust(len(marker[1]))))
    return lines
