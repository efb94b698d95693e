"""`/status`: what this session runs with."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from benthic.base.text import counted, one_line
from benthic.policy.modes import MODES
from benthic.session.command import Command, FrontEnd
from benthic.session.launch import waiting_grants

if TYPE_CHECKING:
    from benthic.session.session import Session

_MAX_NAMES = 20


async def status(front: FrontEnd, argument: str) -> None:
    front.table(await asyncio.to_thread(_rows, front.session))


def _rows(session: "Session") -> list[tuple[str, str]]:
    settings, knowledge, model, mode = session.settings, session.knowledge, session.model, session.gate.mode
    hooks = Counter(hook.event for hook in settings.hooks)
    servers = (
        f"{name} ({counted(len(server.tools), 'tool') if server.status == 'ok' else 'not ready: /mcp'})"
        for name, server in session.mcp.servers.items()
    )
    started = {server.config.file for server in session.mcp.servers.values()}  # by a flag, if not by trust
    waiting = [
        grant
        for grant in waiting_grants(settings)
        if grant.kind != "MCP servers" or grant.file not in started
    ]
    rows = {
        "Model": _joined(model.spec, model.effort and f"effort {model.effort}"),
        "Mode": _joined(mode.value, MODES.get(mode)),
        "Thread": _joined(session.thread.id, session.thread.title),
        "Agent": settings.agent_name,
        "Folder": _joined(
            session.files.cwd, session.thread.sandbox and f"in a {session.thread.sandbox} sandbox"
        ),
        "Added": ", ".join(map(str, settings.added_dirs)),
        "Instructions": _listed(str(each.file) for each in knowledge.instructions() if each.text),
        "Tools": _listed(session.asides().spec.toolbox.offered),
        "Skills": _listed(skill.name for skill in knowledge.skills() if skill.active),
        "Subagents": _listed(each.name for each in knowledge.subagents()),
        "Plugins": _listed(each.name for each in settings.plugins) if settings.plugins else "",
        "Hooks": _listed(f"{event} ({count})" for event, count in hooks.items()),
        "MCP servers": _listed(servers),
        "Wait for /trust": ", ".join(dict.fromkeys(grant.kind for grant in waiting)),
    }
    return [(name, one_line(text, 2000)) for name, text in rows.items() if text]


def _joined(*facts: str | None) -> str:
    return " · ".join(filter(None, facts))


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MAX_NAMES:,} more" if len(listed) > _MAX_NAMES else ""
    return ", ".join(listed[:_MAX_NAMES]) + more or "none"


COMMANDS = [
    Command("status", "Show the model, mode, tools, skills, hooks and servers", status, during_turn=True)
]
