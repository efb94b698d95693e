"""Slash commands that show and change how the session runs: model, mode, rules, trust, servers and jobs."""

import asyncio
import importlib
import threading
from typing import TYPE_CHECKING

from benthic.agent.events import Usage
from benthic.base.errors import BenthicError
from benthic.base.text import duration, one_line
from benthic.models.catalog import EFFORTS, parse_effort
from benthic.policy.modes import MODES, Mode
from benthic.pricing import price
from benthic.session.command import Choice, Command, FrontEnd, Prompt, reopen
from benthic.session.commands import changes, status
from benthic.session.commands.rules import rules
from benthic.session.launch import describe_grants, waiting_grants
from benthic.session.threads import ThreadStore
from benthic.settings.load import load_settings
from benthic.settings.providers import HOSTED, LOCAL, LOCAL_MODEL_VARIABLE, MAKERS
from benthic.settings.trust import Trust
from benthic.workspace.shell import Job

if TYPE_CHECKING:
    from benthic.session.session import Session

_USAGE = "[reconnect NAME | login NAME]"


def known_models(front: FrontEnd) -> list[Choice]:
    session = front.session
    settings = session.settings
    found = {session.model.spec: "in use"}
    for thread in ThreadStore(settings.paths).recent(limit=100):
        found.setdefault(thread.model, "used before")
    for name, table in settings.config.table("models").table("providers").tables().items():
        for model in table.strings("models"):
            found.setdefault(f"{name}:{model}", "in config.toml")
    if local := settings.variable(LOCAL_MODEL_VARIABLE):
        found.setdefault(f"{LOCAL.name}:{local}", "")
    for provider in HOSTED:
        has_key = settings.variable(*provider.key_variables)
        if has_key or provider in MAKERS:
            found.setdefault(
                f"{provider.name}:{provider.defaults[0]}", "" if has_key else "needs a key: /login"
            )
    for name in session.served_models.get(session.model.provider, ()):
        found.setdefault(f"{session.model.provider}:{name}", "")
    return [Choice(spec, detail=detail) for spec, detail in found.items()]


def ask_for_models(session: "Session") -> None:
    """Have `known_models` include what the provider in use serves. Blocks, the first time."""
    from benthic.models.listing import served_models

    model = session.model
    if model.provider not in session.served_models:
        session.served_models[model.provider] = served_models(model)


async def switch_model(front: FrontEnd, argument: str) -> None:
    session = front.session
    if not argument:
        try:
            await front.working("Asking for the models", asyncio.to_thread(ask_for_models, session))
        except BenthicError as error:
            front.say(f"The provider's own list is missing. {error}")
    known = known_models(front)

    def find(text: str) -> list[Choice]:
        matching = [choice for choice in known if text.strip().lower() in choice.value.lower()]
        return matching or [Choice(text.strip(), detail="as typed")]

    if spec := argument or await front.search("Switch the model", find):
        # Not interruptible: the thread would go on and switch the model under a later turn.
        with front.spinner("Loading the model"):
            await asyncio.to_thread(session.switch_model, spec)
            await asyncio.to_thread(price, Usage(input_tokens=1), session.model.spec)
        front.say(f"Now using {session.model.spec}.")


def efforts(front: FrontEnd) -> list[Choice]:
    model = front.session.model
    levels = EFFORTS if model.abilities.efforts is None else model.abilities.efforts
    settable = [level for level in levels if model.at_effort(level).effort]
    return [
        Choice(level, detail="in use", is_current=True) if level == model.effort else Choice(level)
        for level in settable
    ]


async def set_effort(front: FrontEnd, argument: str) -> None:
    session, choices = front.session, efforts(front)
    if not choices:
        raise BenthicError(
            session.model.at_effort("high").effort_notice or "This model has no effort to set."
        )
    if level := argument or await front.pick("How hard should the model reason?", choices):
        with front.spinner("Loading the model"):
            await asyncio.to_thread(session.set_effort, parse_effort(level))
        front.say(f"Reasoning effort: {session.model.effort}.")


def modes(front: FrontEnd) -> list[Choice]:
    return [Choice(mode.value, "", meaning, mode is front.mode) for mode, meaning in MODES.items()]


def parse_mode(name: str) -> Mode:
    if name not in MODES:
        raise BenthicError(f"There is no mode {name!r}. Use one of: {', '.join(MODES)}.")
    return Mode(name)


async def set_mode(front: FrontEnd, argument: str) -> None:
    name = argument.lower() or await front.pick(f"Mode (now {front.mode})", modes(front))
    if name is None:
        return
    front.set_mode(parse_mode(name))
    front.say(f"The mode is now {front.mode}.")


async def trust(front: FrontEnd, argument: str) -> None:
    opened = front.session.settings
    settings = load_settings(opened.project, opened.agent_name, opened.launch_env)  # as the files are now
    waiting = await front.working("Looking", asyncio.to_thread(waiting_grants, settings))
    if not waiting:
        front.say("Nothing in this project is waiting for approval.")
        return
    front.say("\n".join(describe_grants(waiting)))
    if await front.confirm("Allow these, until their content changes?"):
        Trust(settings.paths, settings.project.root).approve(waiting)
        await reopen(front)
        front.say("Allowed.")


async def mcp(front: FrontEnd, argument: str) -> None:
    from benthic.mcp.pool import status_lines

    pool = front.session.mcp
    action, _, name = argument.partition(" ")
    if action:
        if action not in ("reconnect", "login") or not name:
            raise BenthicError(f"Use /mcp {_USAGE}.")
        server = pool.server(name.strip())
        if action == "login":
            oauth = await asyncio.to_thread(importlib.import_module, "benthic.mcp.oauth")
            login = oauth.log_in(server.config, front.session.settings.paths, front.say)
            await front.working("Waiting for the browser", login)
        abandoned = threading.Event()
        try:
            await front.working("Connecting", asyncio.to_thread(pool.connect, server, abandoned, afresh=True))
        finally:
            abandoned.set()
    front.say("\n".join(status_lines(pool)))


def _choices(front: FrontEnd) -> list[Choice]:
    return [
        Choice(f"{action} {name}")
        for name, server in front.session.mcp.servers.items()
        for action in (("reconnect", "login") if server.config.url else ("reconnect",))
        if server.startable
    ]


def stoppable(front: FrontEnd) -> list[Choice]:
    return [Choice(f"stop {job.id}", detail=one_line(job.command)) for job in front.session.jobs.running()]


async def jobs(front: FrontEnd, argument: str) -> None:
    session = front.session
    known = {str(job.id): job for job in await asyncio.to_thread(session.shell.jobs)}
    match argument.split():
        case [] if known:
            rows = [
                (key, _state(job), duration(job.seconds), one_line(job.command)) for key, job in known.items()
            ]
            front.table(rows, ("Job", "State", "Time", "Command"))
        case []:
            front.say("There are no background jobs.")
        case ["stop", number] if number in known:
            await asyncio.to_thread(session.shell.stop_job, int(number))
            session.note(f"The user stopped job {number}.")
            front.say(f"Stopped job {number}.")
        case _:
            raise BenthicError("Use /jobs to list the jobs, or /jobs stop N with a number from that list.")


def _state(job: Job) -> str:
    if job.status == "exited":
        return "ended" if job.exit_code is None else f"exit {job.exit_code}"
    return "running" if job.status == "background" else "stopped"


async def until(front: FrontEnd, command: str) -> None:
    if not command.strip():
        raise BenthicError("Give the command that must pass, as in /until make test.")
    await front.send(Prompt(f"Keep working until this passes: {command}", until=command))


COMMANDS = [
    Command("until", "Have the agent work until a command passes", until, "COMMAND"),
    Command("model", "Switch the model, keeping the thread", switch_model, usage="[PROVIDER:MODEL]"),
    Command("effort", "Set how hard the model reasons", set_effort, usage="[LEVEL]", complete=efforts),
    Command("mode", "Choose what the agent may do unasked", set_mode, "[NAME]", modes, during_turn=True),
    Command("rules", "List the rules, remove one, or change the default", rules),
    Command("trust", "Review and allow this project's hooks, servers and rules", trust),
    Command("mcp", "Show MCP servers, restart one, or log in", mcp, usage=_USAGE, complete=_choices),
    Command("jobs", "List or stop background jobs", jobs, "[stop N]", stoppable, during_turn=True),
    *changes.COMMANDS,
    *status.COMMANDS,
]
