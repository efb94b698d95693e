"""/clear and /threads."""

import time
from pathlib import Path

from benthic.base.text import one_line
from benthic.session.command import Choice, Command
from benthic.session.threads import ThreadMatch, ThreadStore
from benthic.tui.terminal import Terminal

_LISTED = 100


async def clear(terminal: Terminal, argument: str) -> None:
    if await _may_end_jobs(terminal):
        await terminal.open_thread(None)


async def pick_thread(terminal: Terminal, query: str) -> None:
    session = terminal.session
    store, project = ThreadStore(session.settings.paths), session.settings.project.root

    def describe(match: ThreadMatch) -> Choice:
        thread = match.thread
        facts = ["this one" if thread.id == session.thread.id else _age(thread.updated)]
        facts += [Path(thread.project).name] if thread.project != str(project) else []
        facts += [match.excerpt] if match.excerpt != thread.title else []
        return Choice(thread.id, one_line(thread.title, 60), " · ".join(facts))

    def find(text: str) -> list[Choice]:
        if text.strip():
            return [describe(match) for match in store.search(text, limit=_LISTED)]
        return [
            describe(ThreadMatch(thread, thread.title))
            for thread in store.recent(project=project, limit=_LISTED)
        ]

    terminal.say(f"This is thread {session.thread.id}, with {session.model.spec}.")
    chosen = await terminal.search("Resume a thread", find, query)
    if chosen and chosen != session.thread.id and await _may_end_jobs(terminal):
        await terminal.open_thread(chosen)


async def _may_end_jobs(terminal: Terminal) -> bool:
    running = [job for job in terminal.session.shell.jobs() if job.status == "background"]
    names = ", ".join(one_line(job.command, 40) for job in running)
    return not running or await terminal.confirm(f"Leaving this thread ends its jobs ({names}). Go on?")


def _age(then: float) -> str:
    seconds = time.time() - then
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return "just now"


COMMANDS = [
    Command("clear", "Start a new thread; this one is kept", clear),
    Command("threads", "Search past threads and resume one", pick_thread, usage="[TEXT]"),
]
