"""Failures that a person or the model can act on."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class BenthicError(Exception):
    """A failure whose message names the cause and the fix, and is shown without a traceback."""


class UsageError(BenthicError):
    """The command line itself is wrong."""


def explain_invalid(error: "ValidationError") -> str:
    """Pydantic's first few complaints, in one line."""
    problems = (
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}".lstrip(": ") for item in error.errors()[:5]
    )
    return "; ".join(problems)
