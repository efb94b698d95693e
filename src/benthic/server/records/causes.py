"""The cause of a failure, without the conversation's text that an exception's message may quote.

A word of the message stays if the code that raised spells it out. Any other goes if it is in quotes, looks
like a token, or occurs in the run's data. The log has the message whole.
"""

import builtins
import linecache
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType

from pydantic import ValidationError

from benthic.base.errors import explain_invalid
from benthic.base.secrets import Redactor, hide_secrets
from benthic.base.text import well_formed
from benthic.web.errors import LimitReached
from benthic.web.routing import Json, encode

MAX_CHARACTERS = 500
_GAP = "…"
_GROUP_MEMBERS = 5
_SHORTEST_VARIABLE = 6
# Scripts from Thai on may have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[^\W_\u0e00-\U0010ffff]+|[\u0e00-\U0010ffff]")
_QUOTED = re.compile(r"""(?<!\w)b?(['"`])(?:\\.|(?!\1)[^\\])*(?:\1|$)""", re.DOTALL)
_ENCODED = re.compile(r"(?<=[\w/]\?)\S+|\w*(?:%[0-9A-F]{2}\w*|\\[nrtuUx]\w+)+")  # a URL's query, and escapes
_TOKEN = re.compile(r"(?=.*\d)(?=.*[a-z]).{12,}|\d{9,}|.{30,}")
_GAPS = re.compile(rf"{_GAP}(?:[^\w\n'\"`()\[\]]*{_GAP})+")
_LIBRARY = re.compile(r"/(site-packages|lib/python[\d.]+|src/benthic)/|^<")
_TYPES = {name.casefold() for name in dir(builtins)} | {"nonetype"}
# Any long conversation has these, and errors can't be read without them.
_PLAIN = frozenset(
    _WORD.findall(
        """a access after again all already also an and another answer any api are argument as at be
        because been before but by call can cannot check connection context could denied did do does
        error exceeded exist expected failed field file for found from got has have here how if in input
        internal into invalid is it its key large later length limit long many maximum message missing
        model more must name need no not now object of on one only or out output permission please
        provided quota rate reached read refused request required response s server service set should
        so some string such t than that the then there they this time timed to token tokens too tool try
        type unavailable unknown use used valid value was were what when where which while will with
        without you your"""
    )
)


def innermost(error: BaseException) -> BaseException:
    """Unwrap the exception groups that hold only one exception."""
    members = list(_members(error))
    return members[0] if len(members) == 1 else error


def is_limit(error: BaseException) -> bool:
    return any(isinstance(member, LimitReached) for member in _members(error))


def cause_of(error: BaseException, data: object, public: str = "") -> Json:
    """Describe an error by its `type`, its `message`, and the place in the app that it came from, `at`.

    The words of `public` stay, even if they are in the run's `data` too.
    """
    error, private = innermost(error), _text_of(data)
    if isinstance(error, BaseExceptionGroup):
        members = list(_members(error))[:_GROUP_MEMBERS]
        message = "\n".join(f"{type(each).__name__}: {_message(each, private, public)}" for each in members)
    else:
        members, message = [error], _message(error, private, public)
    place = next(reversed(_own_frames(members[0])), None)
    at = place and f"{os.path.basename(place[0].f_code.co_filename)}:{place[1]} in {place[0].f_code.co_name}"
    return {"type": type(error).__name__, "message": message, "at": at} | _thrown(error, "type", "at")


def _thrown(error: BaseException, *names: str) -> Json:
    """An exception that stands for another language's has that one's type, message and place in `thrown`."""
    thrown = getattr(error, "thrown", None)
    return {name: thrown[name] for name in names if thrown.get(name)} if isinstance(thrown, dict) else {}


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error


def _own_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    walked = traceback.walk_tb(error.__traceback__)
    return [(frame, line) for frame, line in walked if not _LIBRARY.search(frame.f_code.co_filename)]


def _text_of(data: object) -> str | None:
    """None if it can't be read, and so might hold any word."""
    with suppress(ValueError, RuntimeError):
        return re.sub(r"\\[nrt]", " ", encode(data).decode()).casefold()
    return None


def _message(error: BaseException, private: str | None, public: str) -> str:
    own = _own_frames(error)
    if isinstance(error, AssertionError) and not error.args and own:
        return hide_secrets(linecache.getline(own[-1][0].f_code.co_filename, own[-1][1]).strip())
    text = well_formed(hide_secrets(_said(error))).replace("\0", "")
    if isinstance(error, LimitReached):
        return text
    text = Redactor(os.environ.items(), _GAP, _SHORTEST_VARIABLE)(text)
    raiser = list(traceback.walk_tb(error.__traceback__))[-1:]
    spelled = {word for frame, _ in [*own, *raiser] for word in _words_in_code(frame)}
    hidden = (name for name in re.findall(r"\[(\w+)\]", text) if name in os.environ)
    spelled.update(_WORD.findall(" ".join([*hidden, public]).casefold()))

    def quoted(match: re.Match[str]) -> str:
        if set(_WORD.findall(match[0].casefold())) <= spelled | _TYPES:
            return match[0]
        return f"{match[1]}{_GAP}{match[1]}"

    def word(match: re.Match[str]) -> str:
        folded = match[0].casefold()
        if folded in spelled or folded in _PLAIN:
            return match[0]
        return _GAP if private is None or _TOKEN.fullmatch(folded) or _occurs(folded, private) else match[0]

    shown = text[:MAX_CHARACTERS] + (_GAP if len(text) > MAX_CHARACTERS else "")
    return _GAPS.sub(_GAP, _WORD.sub(word, _QUOTED.sub(quoted, _ENCODED.sub(_GAP, shown))))


def _said(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return explain_invalid(error)
    # The providers' SDKs put a whole JSON reply in the message, where all of it would count as quoted.
    body = getattr(error, "body", None)
    told = body.get("error", body) if isinstance(body, dict) else None
    if isinstance(told, dict) and "message" in told:
        return f"HTTP {getattr(error, 'status_code', 'error')}: {told['message']}"
    with suppress(Exception):
        return str(_thrown(error, "message").get("message", error))
    return ""


def _words_in_code(frame: FrameType) -> Iterator[str]:
    for text in (*frame.f_code.co_consts, *frame.f_code.co_names):
        if isinstance(text, str):
            yield from _WORD.findall(text.casefold())


def _occurs(word: str, text: str) -> bool:
    """Also as a part, since a message may cut a value short, or join it to a word of its own."""
    if len(word) < 4 and word.isascii():
        return bool(re.search(rf"{word}(?<![^\W_]{word})(?![^\W_])", text))
    return word[:8] in text or word[-8:] in text
