"""The slash commands that only the terminal has."""

import asyncio
import base64
import shlex
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.base.text import one_line, visible
from benthic.session.command import Choice, Command, Prompt, reopen
from benthic.session.threads import ThreadMatch, ThreadStore
from benthic.settings.providers import HOSTED, LOCAL
from benthic.tui.aliases import unaliased
from benthic.tui.first_start import ask_for_provider
from benthic.tui.session_terminal import SessionTerminal
from benthic.tui.sessions import CATALOG
from benthic.tui.terminal import Terminal

# Each program, with the variable that shows that its clipboard is there.
_COPIERS = [
    (["pbcopy"], "PATH"),
    (["wl-copy"], "WAYLAND_DISPLAY"),
    (["xclip", "-selection", "clipboard"], "DISPLAY"),
    (["xsel", "--clipboard", "--input"], "DISPLAY"),
    (["tmux", "load-buffer", "-w", "-"], "TMUX"),
]
_COPY_SECONDS = 5
_LISTED = 100
_MAX_OTHERS = 24
_TOPICS = {
    "Changes": "diff review undo redo rewind",
    "Thread": "clear threads fork rename btw compact tokens copy export",
    "Work": "mode model effort until jobs",
    "Set-up": "status rules trust mcp login reload",
    "Memory": "init remember memory",
    "Benthic": "help version quit",
}


COMMON_KEYS = [
    ("Ctrl+J, Alt+Enter", "New line"),
    ("Up, Down, Ctrl+R", "Walk or search the history"),
    ("Ctrl+E", "Write in your editor"),
    ("Ctrl+O", "Show the last folded output, diff or reasoning"),
    ("Ctrl+D", "Exit"),
]
_KEYS = [
    ("Enter", "Send. During a turn, the model gets it at its next step"),
    ("Esc, Ctrl+C", "Interrupt"),
    *COMMON_KEYS,
    ("Shift+Tab, Ctrl+T", "Toggle auto-approve"),
    ("Alt+M", "Next mode"),
    ("Ctrl+B", "Move the running command to the background"),
    ("Ctrl+V", "Attach the clipboard's image. You can also drop an image's file"),
    ("@FILE, @FILE:10-40", "Attach a file, some of its lines, or an image"),
    ("!COMMAND", "Run it in the shell. The agent sees the result"),
]


async def show_help(terminal: SessionTerminal, argument: str) -> None:
    commands = await asyncio.to_thread(CATALOG.all, terminal)
    if argument:
        wanted = "" if argument == "all" else unaliased(argument.lstrip("/"), "")[0].lower()
        found = [command for name, command in commands.items() if wanted in name]
        if not found:
            raise BenthicError(f"No command has {argument!r} in its name. /help all explains each one.")
        terminal.table([(f"/{each.name} {each.usage}".strip(), each.summary) for each in found])
        return
    topics = {topic: names.split() for topic, names in _TOPICS.items()}
    others = [name for name in commands if not any(name in names for names in topics.values())]
    rows = [(topic, " ".join(f"/{name}" for name in names)) for topic, names in topics.items()]
    if others:
        more = f" and {len(others) - _MAX_OTHERS:,} more" if len(others) > _MAX_OTHERS else ""
        rows.append(("Yours", " ".join(f"/{name}" for name in others[:_MAX_OTHERS]) + more))
    terminal.table(rows, ("Commands", "/help NAME explains one, and /help all each"))
    terminal.table(_KEYS, ("Key", "What it does"))


async def leave(terminal: SessionTerminal, argument: str) -> None:
    terminal.quit()


async def show_version(terminal: SessionTerminal, argument: str) -> None:
    from importlib.metadata import version

    terminal.say(f"benthic {version('benthic')}")


async def copy(terminal: SessionTerminal, argument: str) -> None:
    replies = [event.text for event in await terminal.session.history() if isinstance(event, events.Reply)]
    await copy_reply(terminal, next(filter(str.strip, reversed(replies)), ""))


async def copy_reply(terminal: Terminal, text: str) -> None:
    if not text:
        raise BenthicError("There is no reply to copy yet.")
    data = visible(text).encode()  # it may well be pasted into a terminal
    if program := await asyncio.to_thread(_copy_with_program, data, terminal.env):
        terminal.say(f"Copied the last reply with {program}.")
    else:
        terminal.screen.copy(base64.b64encode(data).decode())
        terminal.say("Asked the terminal to copy the last reply. If it doesn't allow that, use /export.")


def _copy_with_program(data: bytes, env: Mapping[str, str]) -> str | None:
    for command, variable in _COPIERS:
        # Over SSH, this machine's clipboard is not the user's.
        if "SSH_TTY" in env and variable == "PATH":
            continue
        if env.get(variable) and shutil.which(command[0], path=env.get("PATH")):
            quiet = subprocess.DEVNULL
            with suppress(subprocess.SubprocessError):  # it failed or hung
                subprocess.run(
                    command,
                    input=data,
                    stdout=quiet,
                    stderr=quiet,
                    env=env,
                    timeout=_COPY_SECONDS,
                    check=True,
                )
                return command[0]
    return None


async def login(terminal: SessionTerminal, argument: str) -> None:
    if spec := await ask_for_provider(terminal, terminal.session.settings.paths, [*HOSTED, LOCAL]):
        await reopen(terminal, lambda: terminal.reopen(spec))
        terminal.say(f"Now using {terminal.session.model.spec}.")


async def clear(terminal: SessionTerminal, argument: str) -> None:
    if await _may_end_jobs(terminal):
        await terminal.open_thread(None)


async def pick_thread(terminal: SessionTerminal, query: str) -> None:
    session = terminal.session
    store, project = ThreadStore(session.settings.paths), session.settings.project.root

    def describe(match: ThreadMatch) -> Choice:
        thread = match.thread
        facts = ["this one" if thread.id == session.thread.id else age(thread.updated)]
        facts += [Path(thread.project).name] if thread.project != str(project) else []
        facts += [match.excerpt] if match.excerpt != thread.title else []
        return Choice(thread.id, one_line(thread.title, 60), " · ".join(facts))

    def find(text: str) -> list[Choice]:
        if text.strip():
            found = store.search(text, limit=_LISTED)
            with suppress(BenthicError):
                if len(text) >= 4:  # less is more likely a word than an ID
                    named = store.find(text)
                    found = [ThreadMatch(named, named.title), *(m for m in found if m.thread.id != named.id)]
            return list(map(describe, found))
        return [
            describe(ThreadMatch(thread, thread.title))
            for thread in store.recent(project=project, limit=_LISTED)
        ]

    terminal.say(f"This is thread {session.thread.id}, with {session.model.spec}.")
    chosen = await terminal.search("Resume a thread", find, query)
    if chosen and chosen != session.thread.id and await _may_end_jobs(terminal):
        await terminal.open_thread(chosen)


async def fork(terminal: SessionTerminal, name: str) -> None:
    old = terminal.session
    if not old.is_saved:
        raise BenthicError("There is nothing to fork yet.")
    if not await _may_end_jobs(terminal):
        return
    jobs = [job.command for job in old.jobs.running()]
    copy = await asyncio.to_thread(ThreadStore(old.settings.paths).fork, old.thread, name.strip("\"'"))
    await terminal.open_fork(copy.id)
    terminal.session.take_over(old, jobs)
    terminal.say(
        f"You are now in a copy, {copy.id}. To go back: /threads {old.thread.id}\n"
        "Both work on the same files. Here, /undo and /rewind restore files only for turns from now on."
    )


async def rename(terminal: SessionTerminal, argument: str) -> None:
    session = terminal.session
    if not (name := argument.strip("\"' ")):
        raise BenthicError("Give a name, as in /rename login bug.")
    session.thread = ThreadStore(session.settings.paths).rename(session.thread, name)
    terminal.say(f"Renamed. To resume it: dcode -r {shlex.quote(session.thread.title)}")


async def ask_aside(terminal: SessionTerminal, question: str) -> None:
    if not question:
        raise BenthicError("Give a question, as in /btw what does that flag do?")
    prompt = await terminal.attach(Prompt(question))
    answer = await terminal.working("Answering on the side", terminal.session.asides().answer(prompt))
    terminal.transcript.print([[("class:accent", "◇ "), ("dim", "On the side, and not kept in the thread")]])
    terminal.markdown(answer)


async def _may_end_jobs(terminal: SessionTerminal) -> bool:
    running = terminal.session.jobs.running()
    names = ", ".join(one_line(job.command, 40) for job in running)
    return not running or await terminal.confirm(f"Leaving this thread ends its jobs ({names}). Go on?")


def age(then: float) -> str:
    seconds = time.time() - then
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return "just now"


COMMANDS = [
    Command("help", "List the commands and keys", show_help, "[NAME | all]", during_turn=True),
    Command("quit", "Exit", leave, during_turn=True),
    Command("version", "Show the version", show_version, during_turn=True),
    Command("copy", "Copy the last reply", copy),
    Command("login", "Store a provider's key, or a local server", login),
    Command("clear", "Start a new thread; this one is kept", clear),
    Command("threads", "Search past threads and resume one", pick_thread, usage="[TEXT]"),
    Command("fork", "Go on in a copy of this thread", fork, "[NAME]"),
    Command("rename", "Name this thread", rename, "NAME", during_turn=True),
    Command(
        "btw", "Ask a side question that stays out of the thread", ask_aside, "QUESTION", during_turn=True
    ),
]
