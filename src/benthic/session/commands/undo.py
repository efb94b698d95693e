"""`/undo`, `/redo`, `/diff` and `/rewind`."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.session.command import Choice, Command, FrontEnd

if TYPE_CHECKING:
    from benthic.undo.history import Plan

_PARTS = [
    Choice("both", "Files and conversation"),
    Choice("files", "Files only"),
    Choice("conversation", "Conversation only"),
]


async def undo(front: FrontEnd, argument: str) -> None:
    _require_no_argument(argument)
    await _change_files(front, front.session.undo.plan_undo)


async def redo(front: FrontEnd, argument: str) -> None:
    _require_no_argument(argument)
    await _change_files(front, front.session.undo.plan_redo)


async def diff(front: FrontEnd, argument: str) -> None:
    if argument.lower() not in ("", "all", "session"):
        raise BenthicError("Use /diff for the last turn's changes, or /diff all for the whole session's.")
    work = asyncio.to_thread(front.session.undo.diffs, whole_session=bool(argument))
    for shown in await front.working("Comparing", work) or ["No turn has changed any file."]:
        if isinstance(shown, str):
            front.say(shown)
        else:
            front.diff(shown)


async def rewind(front: FrontEnd, argument: str) -> None:
    from benthic.undo.history import NothingToDo

    _require_no_argument(argument)
    session = front.session
    turns = await session.turns()
    if not turns:
        raise BenthicError("There is no earlier turn to go back to.")
    choices = [Choice(str(n), one_line(turn.text, 100), f"turn {n + 1}") for n, turn in enumerate(turns)]
    picked = await front.pick("Go back to before which turn?", choices[::-1])
    part = picked and await front.pick("What should go back?", _PARTS)
    if not picked or not part:
        return
    position = int(picked)
    dropped = [turn.id for turn in turns[position:]]
    if part != "conversation":
        try:
            if not await _change_files(front, lambda: session.undo.plan_rewind(dropped)):
                return
        except NothingToDo as nothing:
            front.say(str(nothing))
    if part != "files":
        await session.rewind_conversation(dropped[0])
        kept = turns[position - 1].id if position else None
        await asyncio.to_thread(session.undo.conversation_rewound, kept, dropped)
        await front.replay()
        front.say(f"The conversation is back to before turn {position + 1}.")
        front.set_draft(turns[position].text)


async def _change_files(front: FrontEnd, make_plan: "Callable[[], Plan]") -> bool:
    """Whether it did, to the end, what was asked."""
    history = front.session.undo
    plan = await front.working("Comparing", asyncio.to_thread(make_plan))
    front.say("\n".join(await asyncio.to_thread(history.preview, plan)))
    if not await front.confirm("Go ahead?" if plan.steps else "Pass over it, to reach what came before?"):
        front.say("Nothing was changed.")
        return False
    outcome = await asyncio.to_thread(history.apply, plan)
    front.say("\n".join(history.report(plan, outcome)))
    return outcome.finished and not plan.resumes


def _require_no_argument(argument: str) -> None:
    if argument:
        raise BenthicError("This command takes no argument. /rewind lets you pick an earlier turn.")


COMMANDS = [
    Command("undo", "Take back the last turn's changes to files", undo),
    Command("redo", "Bring back what was last undone", redo),
    Command(
        "diff",
        "Show what the last turn changed",
        diff,
        usage="[all]",
        complete=lambda front: [Choice("all", detail="the whole session")],
    ),
    Command("rewind", "Go back to an earlier turn: files, conversation or both", rewind),
]
