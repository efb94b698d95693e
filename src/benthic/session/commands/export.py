"""/export."""

from collections.abc import Iterator, Sequence

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.base.text import fenced, one_line, visible
from benthic.session.command import Command, FrontEnd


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
            case events.ToolFinished(display=display) if display and display["kind"] == "diff":
                yield fenced(display["diff"], "diff")
            case events.ToolFinished(display=display) if display and display["kind"] == "summary":
                yield fenced(display["text"])
            case events.ToolFinished():
                yield fenced(event.text)


COMMANDS = [
    Command("export", "Save the thread as Markdown", export, usage="[FILE]"),
]
