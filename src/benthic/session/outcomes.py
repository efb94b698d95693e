"""Reads how a call went from its stored result, which says only whether it is an error."""

import re

from benthic.agent.events import CallStatus
from benthic.tools.display import Display

_REJECTIONS = (
    re.compile(r"The user rejected this call\. (?:They said: (.*))?", re.DOTALL),
    re.compile(r"User rejected the tool call for `[^`]*`(?: with reason: (.*))?", re.DOTALL),  # LangChain's
)
_REFUSALS = ("Refused. ", "Not run. ", "Not run: ")


def status_of(text: str, display: Display | None, *, is_error: bool) -> CallStatus:
    if not is_error:
        return "ok"
    # A command that ran has a display, whatever it printed.
    was_refused = display is None and (text.startswith(_REFUSALS) or rejection_in(text) is not None)
    return "refused" if was_refused else "failed"


def rejection_in(text: str) -> str | None:
    """The reason that the user gave, which may be empty. None if the result is no rejection."""
    return next((found[1] or "" for each in _REJECTIONS if (found := each.match(text))), None)
