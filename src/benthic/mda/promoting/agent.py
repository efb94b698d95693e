"""Reads a `dcode` agent with dcode's own loaders, and gives the files of its project."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import counted
from benthic.knowledge import instructions
from benthic.knowledge.commands import discover_commands
from benthic.knowledge.memories import Memories
from benthic.knowledge.skills import discover_skills
from benthic.knowledge.subagents import discover_subagents
from benthic.knowledge.texts import real
from benthic.mcp.config import mcp_grants
from benthic.mda.promoting.code import Code
from benthic.mda.promoting.knowledge import KnowledgeCopier
from benthic.mda.promoting.report import Report
from benthic.mda.promoting.secrets import Secrets
from benthic.mda.promoting.servers import mcp_servers, remote_subagents
from benthic.settings.load import Settings, load_settings
from benthic.settings.paths import ProjectContext


@dataclass(frozen=True)
class Promoted:
    files: dict[str, str]
    report: Report


def promote(agent: str, name: str, language: str, model: str) -> Promoted:
    """Nothing is written. The agent is read as in an empty folder, since no project is part of it."""
    here = load_settings(ProjectContext.from_user_cwd(Path.cwd()), agent)
    if not here.agent_dir.is_dir():
        known = ", ".join(folder.name for folder in instructions.agent_folders(here.paths))
        raise BenthicError(
            f"There is no dcode agent {agent!r} in {here.paths.root}. "
            + (f"There are: {known}." if known else "Run `dcode --agent NAME` to make one.")
        )
    with tempfile.TemporaryDirectory() as empty:
        settings = load_settings(ProjectContext(Path(empty).resolve()), agent)
        report = Report(settings.paths.home)
        secrets = Secrets(settings, report)
        servers = mcp_servers(settings, secrets, report)
        remote = {each["name"]: each for each in remote_subagents(settings, secrets, report)}
        knowledge = KnowledgeCopier(settings, secrets, report)
        files = {"instructions.md": f"{text}\n"} if (text := knowledge.instructions()) else {}
        skills = knowledge.skill_files()
        subagents = list(knowledge.subagents(model, servers, has_skills=bool(skills)))
        for clash in remote.keys() & {each["name"] for each in subagents}:
            raise BenthicError(f"{clash} is both a subagent's name and an async subagent's. Rename one.")
        _note_what_stays(settings, knowledge.instruction_files, report)
    _note_the_project(here, report)
    if not report.taken:
        report.review(agent, "it has no instructions, skills, subagents or remote MCP servers to take")
    return Promoted(
        files | skills | Code(language).files(name, model, [*subagents, *remote.values()], servers), report
    )


def _note_what_stays(settings: Settings, taken: set[Path], report: Report) -> None:
    if memories := Memories(settings.agent_dir / "memories").names():
        report.leave(
            counted(len(memories), "memory", "memories"), "they are personal. Callers start with none"
        )
    shared = [*instructions.at_start(settings), *instructions.rules_for_paths(settings)]
    for found in (each for each in shared if real(each.file) not in taken):
        if settings.claude_home and found.file.is_relative_to(settings.claude_home) and not found.is_imported:
            report.leave(found.file, "it is for all your agents, and may be personal")
    untrusted = [grant.file for grant in settings.untrusted if grant.kind == "hooks"]
    for file in [hook.file for hook in settings.hooks] + untrusted:
        report.leave(f"the hooks in {file}", "they run on this machine. A served agent has middleware")
    if rules := len(settings.permissions) + len(settings.shell_allow_list):
        report.leave(counted(rules, "rule"), "a served agent has permissions and interrupt_on in their place")
    for command in (each for each in discover_commands(settings) if each.active):
        report.leave(f"/{command.name}", "a caller has no slash commands")
    report.leave(
        "the shell and web tools", "a served agent has only its own files. For commands, declare a sandbox"
    )
    report.leave("keys, logins, threads and the choice of model", "they stay on this machine")


def _note_the_project(here: Settings, report: Report) -> None:
    root, defined = here.project.root, [*discover_skills(here), *discover_subagents(here)]
    files = [each.place for each in defined if each.scope == "project" and each.active]
    files += [grant.file for grant in mcp_grants(here.paths, root) if not grant.everywhere]
    own = (here.paths.root, here.paths.home / ".claude")
    loaded = (each.file for each in instructions.at_start(here) if not each.is_imported)
    files += [file for file in loaded if file.is_relative_to(root) and not any(map(file.is_relative_to, own))]
    for file in files:
        report.leave(file, "it belongs to the project in this folder, and not to the agent")
