"""Slash commands for the conversation and what it changed: its size, its export, diffs and undo."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.base.text import fenced, one_line, visible
from benthic.pricing import dollars
from benthic.session.command import Choice, Command, FrontEnd
from benthic.session.cost import worth_of_clearing
from benthic.tools.display import diff_text, diffs_in

if TYPE_CHECKING:
    from benthic.agent.context.clearing import Savings
    from benthic.undo.history import Plan

_BAR_WIDTH = 20
_PARTS = [
    Choice("both", "Files and conversation"),
    Choice("files", "Files only"),
    Choice("conversation", "Conversation only"),
]


async def show_tokens(front: FrontEnd, argument: str) -> None:
    session = front.session
    usage, window, cost = session.tally.usage, session.context_window, session.tally.cost
    parts = await session.context_breakdown()
    estimate = sum(parts.values())
    total = session.context_tokens or estimate
    share = f" of {window:,} ({total / window:.0%})" if window else ""
    cached = f"{usage.cache_read_tokens:,} read from the cache, {usage.cache_write_tokens:,} written to it"
    front.table(
        [
            ("Context", f"{total:,}{share}"),
            ("Input", f"{usage.input_tokens:,} ({cached})"),
            ("Output", f"{usage.output_tokens:,}"),
            ("Cost", "not known" if cost is None else f"{dollars(cost)} at list prices"),
            *_saved(await session.context_savings(), session.model.spec),
        ]
    )
    # The provider gives only a total, so the parts are our estimates scaled to it.
    largest_first = sorted(parts.items(), key=lambda part: -part[1])
    front.table(
        [
            (name, f"{size * total // estimate:,}", "█" * round(_BAR_WIDTH * size / estimate))
            for name, size in largest_first
        ],
        header=("In the context", "About", ""),
    )


def _saved(savings: "Savings", model_spec: str) -> list[tuple[str, str]]:
    if not savings.spared:
        return []
    worth = worth_of_clearing(savings.spared, savings.rewritten, model_spec)
    net = f", {dollars(worth)} after rewriting the cache" if worth and worth > 0 else ""
    return [
        ("Cleared", f"about {savings.left_out:,} tokens of old steps, which the agent can read back"),
        ("Saved", f"about {savings.spared:,} input tokens in this thread{net}"),
    ]


async def compact(front: FrontEnd, argument: str) -> None:
    await front.working("Compacting", front.session.compact())


async def export(front: FrontEnd, argument: str) -> None:
    session = front.session
    history = await session.history()
    if not history:
        raise BenthicError("There is nothing to export yet.")
    name = argument.strip("\"'") or f"thread-{session.thread.id}.md"
    path = session.settings.project.resolve_user_path(name)
    text = visible("\n\n".join([f"# Thread {session.thread.id}", *_sections(history)])) + "\n"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise BenthicError(f"{path} already exists. Name a new file: /export FILE") from None
    front.say(f"Saved the thread as {path}")


def _sections(history: Sequence[events.Event]) -> Iterator[str]:
    for event in history:
        match event:
            case events.UserMessage():
                yield f"## You\n\n{event.text}\n\n## Agent"
            case events.Reply() if event.text.strip():
                yield event.text.strip()
            case events.ToolStarted():
                subject = event.subject if event.name == "execute" else one_line(event.subject)
                yield f"**{event.name}**\n\n{fenced(subject)}"
            case events.ToolFinished(display=display) if diffs_in(display):
                yield fenced(diff_text(display), "diff")
            case events.ToolFinished(display=display) if display and display["kind"] == "summary":
                yield fenced(display["text"])
            case events.ToolFinished():
                yield fenced(event.text)


async def undo(front: FrontEnd, argument: str) -> None:
    _require_no_argument(argument)
    await _change_files(front, front.session.undo.plan_undo)


async def redo(front: FrontEnd, argument: str) -> None:
    _require_no_argument(argument)
    await _change_files(front, front.session.undo.plan_redo)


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
    Command("tokens", "Show what fills the context, tokens and cost", show_tokens, during_turn=True),
    Command("compact", "Summarise the conversation to free the context", compact),
    Command("export", "Save the thread as Markdown", export, usage="[FILE]"),
    Command("undo", "Take back the last turn's changes to files", undo),
    Command("redo", "Bring back what was last undone", redo),
    Command("rewind", "Go back to an earlier turn: files, conversation or both", rewind),
]
