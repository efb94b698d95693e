"""Subagent definitions: where they live, and what their `model` and `tools` mean here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from benthic.base.text import one_line
from benthic.knowledge.definitions import Definition, Layout, discover, usual_roots
from benthic.settings.config import Unused
from benthic.settings.hooks import split_condition
from benthic.settings.load import Settings
from benthic.settings.providers import ANTHROPIC

_LAYOUT = Layout(
    "AGENTS.md",
    has_single_files=True,
    unsupported=(
        *("hooks", "mcpServers", "permissionMode", "maxTurns", "skills", "memory"),
        *("isolation", "background", "effort", "initialPrompt"),
    ),
)
_CLAUDE_MODELS = {
    "haiku": "claude-haiku-5-5",
    "sonnet": ANTHROPIC.defaults[0],
    "opus": "claude-opus-5-5",
    "fable": "claude-fable-5-1",
}
JOB_TOOLS = ("read_job", "write_job", "stop_job")
_EDITORS = ("edit_file", "apply_patch")
# Our tools, by the name that Claude Code gives their like.
_TOOLS = {
    "Read": ("read_file",),
    "NotebookRead": ("read_file",),
    "LS": ("ls",),
    "Glob": ("glob", "ls"),
    "Grep": ("grep",),
    "Write": ("write_file", "apply_patch"),
    "Edit": _EDITORS,
    "MultiEdit": _EDITORS,
    "NotebookEdit": _EDITORS,
    "Bash": ("execute", *JOB_TOOLS),
    "BashOutput": ("read_job",),
    "KillShell": ("stop_job",),
    "KillBash": ("stop_job",),
    "WebFetch": ("fetch_url",),
    "WebSearch": ("web_search",),
    "Skill": ("search_skills",),
}
_TOOLS_IN_ANY_CASE = {name.lower(): tools for name, tools in _TOOLS.items()} | {"shell": _TOOLS["Bash"]}


def discover_subagents(settings: Settings) -> list[Definition]:
    return [_checked(each) for each in discover(usual_roots(settings, "agents"), _LAYOUT, settings)]


def _checked(definition: Definition) -> Definition:
    model = definition.model.lower()
    if definition.scope != "user" and model.partition(":")[0].strip() == "replay":
        # Its tool calls would be whatever its author wrote down.
        return replace(definition, skipped=f"a {definition.scope} can't choose a scripted model")
    if unreadable := [rule for rule in definition.denied_tools if not split_condition(rule)]:
        return replace(definition, skipped=f"{unreadable[0]!r} in its `disallowedTools` is not a tool's name")
    return replace(definition, model="") if model in ("inherit", "null", "~") else definition


def model_for(definition: Definition, lead: str, settings: Settings) -> str | None:
    """The model that a subagent asks for. None stands for the lead's, whose `provider:name` is `lead`."""
    wanted = _wanted(definition)
    if chosen := settings.config.table("models").table("aliases").get(wanted, str):
        return chosen
    provider, _, name = lead.partition(":")
    if wanted in _CLAUDE_MODELS:  # these never send the work to another provider
        is_served = provider == ANTHROPIC.name and ANTHROPIC.makes(name)
        return f"{provider}:{_CLAUDE_MODELS[wanted]}" if is_served and wanted not in name else None
    is_for_claude_code = definition.is_single_file and ANTHROPIC.makes(wanted)
    if is_for_claude_code and not settings.variable(*ANTHROPIC.key_variables):
        return None
    return definition.model or None


def unmet_wishes(subagents: Sequence[Definition], lead: str, settings: Settings) -> Iterator[Unused]:
    """The models and the tools of Claude Code's that subagents ask for, and work without."""
    inheriting = (_wanted(each) for each in subagents if lead and not model_for(each, lead, settings))
    if models := ", ".join(sorted({model for model in inheriting if model not in lead})):
        advice = f"To choose others, set models.aliases in {settings.paths.config}."
        yield Unused(
            f"subagent models ({models})", f"Subagents that ask for {models} run on {lead}. {advice}"
        )
    named = {rule.partition("(")[0] for each in subagents for rule in each.tools or ()}
    lacking = [name for name in named if name[:1].isupper() and name.lower() not in _TOOLS_IN_ANY_CASE]
    if tools := one_line(", ".join(sorted(lacking)), 600):
        yield Unused(
            f"subagent tools ({tools})", f"Subagents have no such tools here, so do without: {tools}"
        )


def _wanted(definition: Definition) -> str:
    return definition.model.lower().removesuffix("[1m]")  # Claude Code's way to ask for a long window


def is_named_by(rule: str, tool: str) -> bool:
    """Whether a rule such as `Read`, `Bash(git *)`, `mcp__tracker` or `grep` is about this tool of ours."""
    name = rule.partition("(")[0]
    if name.startswith("mcp__"):
        server, _, rest = name.removeprefix("mcp__").partition("__")
        return fnmatchcase(tool, f"{server}_{rest or '*'}")
    return any(fnmatchcase(tool, each) for each in _TOOLS_IN_ANY_CASE.get(name.lower(), (name,)))
