"""`dcode doctor`, and the list of config.toml's keys. Each check uses the code that a session would."""

import argparse
import difflib
import logging
import math
import platform
import shutil
import stat
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from benthic.base.console import say
from benthic.base.errors import BenthicError, UsageError
from benthic.base.frozen import frozen
from benthic.base.text import counted, one_line
from benthic.cli.arguments import mcp_options
from benthic.confine.policy import confinement_settings
from benthic.confine.shell import ConfinedShell
from benthic.knowledge.knowledge import Knowledge
from benthic.knowledge.subagents import model_for
from benthic.lsp.servers import try_servers
from benthic.mcp.config import McpConfig, McpOptions, choose_mcp
from benthic.mcp.pool import McpPool
from benthic.models.choice import choose_model
from benthic.policy.shell.allow_list import AllowList
from benthic.remote.options import DEFAULT_LIFETIME_MINUTES, SANDBOX_TYPES, sandbox_config
from benthic.session.command import Catalog
from benthic.session.engine import loading_engine
from benthic.session.threads import ThreadStore
from benthic.settings.async_subagents import choose_async_subagents
from benthic.settings.config import Table
from benthic.settings.load import (
    DEFAULT_RETRIES,
    DEFAULT_STALL_SECONDS,
    Settings,
    choose_tracing,
    load_settings,
    tracing_asked_for,
)
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext
from benthic.settings.variables import stored_variables
from benthic.undo.pruning import UndoSettings
from benthic.workspace.local_shell import LocalShell

Kind = Literal["text", "boolean", "integer", "seconds", "list", "table"]
_TYPES: dict[str, type] = {"text": str, "boolean": bool, "integer": int, "table": dict}


@frozen
class Key:
    path: str  # a part in capitals stands for any name
    kind: Kind
    meaning: str
    default: object = None


_PROVIDER = "models.providers.NAME"
_AGENT = "async_subagents.NAME"
CONFIG_KEYS = (
    Key("models.default", "text", "The model, when `--model` is not given."),
    Key("models.effort", "text", "How hard models reason, when `--effort` is not given.", "medium"),
    Key("models.aliases", "table", "The model for subagents that ask for a name such as `haiku`."),
    Key(f"{_PROVIDER}.api", "text", "The wire format: `responses`, `chat`, `anthropic` or `gemini`."),
    Key(f"{_PROVIDER}.cache_ttl", "text", "How long Claude's prompt cache lasts: `5m` or `1h`.", "5m"),
    Key(f"{_PROVIDER}.base_url", "text", "The provider's address."),
    Key(f"{_PROVIDER}.base_url_env", "text", "A variable that holds the address, and outranks `base_url`."),
    Key(f"{_PROVIDER}.api_key_env", "list", "The variable that holds the key, or several to try."),
    Key(f"{_PROVIDER}.models", "list", "Names that choose this provider without a prefix."),
    Key(f"{_PROVIDER}.class_path", "text", "A LangChain chat model to use, as `module:Class`."),
    Key(f"{_PROVIDER}.params", "table", "Arguments for the model. A sub-table sets one model's."),
    Key(f"{_PROVIDER}.profile", "table", "Facts such as `max_input_tokens`. A sub-table sets one model's."),
    Key("retries.max_retries", "integer", "How often a failed model call is tried again.", DEFAULT_RETRIES),
    Key("retries.stall_seconds", "seconds", "How long a reply may stay silent.", DEFAULT_STALL_SECONDS),
    Key("context.clear", "boolean", "Whether old steps leave the context when that lowers the bill.", True),
    Key("checks.remind", "boolean", "Whether a model that changed code is asked to run a check.", True),
    Key("claude.user_files", "boolean", "Whether `~/.claude` is read for more than skills.", True),
    Key("terminal.notify", "boolean", "Whether a bell rings when the agent waits or has finished.", True),
    Key("terminal.title", "boolean", "Whether the window's title shows what the agent is doing.", True),
    Key(
        "checks.language_servers", "boolean", "Whether an edit's result lists the errors that it made.", True
    ),
    Key("shell.allow_list", "list", "Commands that run unasked, as for `-S`."),
    Key("shell.deny_list", "list", "Commands that never run, by name or prefix."),
    Key("permissions.allow", "list", "Rules for what runs unasked, such as `Edit(src/**)`."),
    Key("permissions.ask", "list", "Rules for what is always asked about."),
    Key("permissions.deny", "list", "Rules for what is refused in every mode."),
    Key("confinement.writable", "list", "More folders that confined commands may change."),
    Key("confinement.network", "boolean", "Whether confined commands may use the network.", False),
    Key("undo.enabled", "boolean", "Whether snapshots are taken.", True),
    Key("undo.max_disk_mb", "integer", "Room for the snapshots of all projects.", 2000),
    Key("mcp.disabled_servers", "list", "Servers that are never started."),
    Key("mcp.disabled_project_servers", "list", "Names that are passed over in a project's files."),
    Key(
        "mcp.startup_wait", "seconds", "How long the first request waits for servers.", McpConfig.startup_wait
    ),
    Key("mcp.tool_timeout", "seconds", "How long one call may take.", McpConfig.tool_timeout),
    Key("sandboxes.TYPE.image", "text", "The image, snapshot or blueprint to start from."),
    Key("sandboxes.TYPE.lifetime_minutes", "integer", "When the vendor ends it.", DEFAULT_LIFETIME_MINUTES),
    Key(f"{_AGENT}.description", "text", "What the model is told of this agent. Required."),
    Key(f"{_AGENT}.graph_id", "text", "The graph or assistant to run. Required."),
    Key(f"{_AGENT}.url", "text", "The server's address."),
    Key(f"{_AGENT}.headers", "table", "Headers to send. A value may hold `${VARIABLE}`."),
    Key(f"{_AGENT}.webhook", "text", "An address that the server calls when a run ends."),
    Key(f"{_AGENT}.update_strategy", "text", "`interrupt` or `enqueue`, for a busy task.", "interrupt"),
)


@frozen
class Finding:
    level: Literal["ok", "warn", "fail"]
    text: str  # unless it is "ok", this names the fix


def run_doctor(args: argparse.Namespace) -> int:
    logging.getLogger().addHandler(logging.NullHandler())  # the MCP SDK logs tracebacks
    say(f"benthic {version('benthic')}, Python {platform.python_version()}, {platform.system()}\n")
    levels: Counter[str] = Counter()
    for area, finding in _examine(args):
        levels[finding.level] += 1
        heading = f"{finding.level:<6}{area:<9}"
        say(heading + finding.text.replace("\n", "\n" + " " * len(heading)))
    say(f"\n{counted(levels['fail'], 'problem')}, {counted(levels['warn'], 'warning')}.")
    return int(levels["fail"] > 0)


def _examine(args: argparse.Namespace) -> Iterator[tuple[str, Finding]]:
    try:
        settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()), args.agent or DEFAULT_AGENT)
    except UsageError:
        raise
    except (BenthicError, OSError) as error:
        yield "config", Finding("fail", f"{error}\nFix that and run this again: the other checks need it.")
        return
    checks = {
        "config": check_config(settings),
        "keys": check_keys(settings, args.model),
        "sandbox": check_sandbox(settings),
        "skills": check_skills(settings, args.model),
        "mcp": check_mcp(settings, mcp_options(args)),
        "lsp": (Finding("ok" if works else "warn", text) for works, text in try_servers(settings)),
        "machine": check_machine(settings),
    }
    seen: set[str] = set()  # one bad setting can stop several checks
    for area, findings in checks.items():
        for finding in _to_the_end(findings):
            if finding.text not in seen:
                seen.add(finding.text)
                yield area, finding


def _to_the_end(findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except BenthicError as error:
        yield Finding("fail", str(error))
    except OSError as error:
        yield Finding("fail", f"{error.strerror}: {error.filename}. Check its owner and permissions.")


def check_config(settings: Settings) -> Iterator[Finding]:
    findings = list(_check_table(settings.config, [(key.path.split("."), key) for key in CONFIG_KEYS]))
    yield from findings
    yield from (Finding("warn", notice) for notice in settings.notices)
    if any(finding.level == "fail" for finding in findings):
        return
    AllowList.parse(settings.shell_allow_list)
    UndoSettings.of(settings)
    confinement_settings(settings)
    choose_async_subagents(settings.config)
    for kind in SANDBOX_TYPES:
        sandbox_config(settings, kind)
    file = settings.paths.config
    source = f"Read {file}" if file.exists() else f"There is no {file}, so the defaults apply"
    yield Finding("ok", f"{source}. {counted(len(settings.hooks), 'hook')} in use.")


def _check_table(table: Table, known: Sequence[tuple[list[str], Key]]) -> Iterator[Finding]:
    """`known` pairs each key that may be below this table with the rest of its path."""
    for name in table.values:
        below = [(rest[1:], key) for rest, key in known if rest[0] == name or rest[0].isupper()]
        try:
            if not below:
                close = difflib.get_close_matches(name.lower(), [rest[0] for rest, _ in known], 1)
                fix = f"Did you mean {close[0]}?" if close else "Remove it, unless another program reads it."
                yield Finding("warn", f"{table.file}: {table.prefix}{name} is ignored. {fix}")
            elif below[0][0]:
                yield from _check_table(table.table(name), below)
            elif (kind := below[0][1].kind) in _TYPES:
                table.get(name, _TYPES[kind])
            else:
                (table.strings if kind == "list" else table.seconds)(name)
        except BenthicError as error:
            yield Finding("fail", str(error))


def check_keys(settings: Settings, model: str | None) -> Iterator[Finding]:
    for file in (settings.paths.root / ".env", stored_variables(settings.paths).path):
        open_to_others = file.is_file() and file.stat().st_mode & stat.S_IROTH
        if open_to_others and all(folder.stat().st_mode & stat.S_IXOTH for folder in file.parents):
            yield Finding("warn", f"Other users can read {file}. Run `chmod 600` on it.")
    if tracing_asked_for(settings) and not choose_tracing(settings):
        yield Finding("warn", "Tracing is asked for, but has no key. Set LANGSMITH_API_KEY.")
    choice = choose_model(model, settings)
    with loading_engine():
        from benthic.models.build import build_model

        build_model(choice)
    key = f"the key in {choice.key_variable}" if choice.key_variable else "no key"
    yield Finding("ok", f"{choice.spec} is set up, with {key}. It was not called.")
    if not settings.variable("TAVILY_API_KEY"):
        yield Finding("ok", "Web search is off. TAVILY_API_KEY turns it on.")


def check_sandbox(settings: Settings) -> Iterator[Finding]:
    with closing(ConfinedShell(LocalShell(settings.launch_env), settings)) as shell:
        try:
            shell.start()
        except BenthicError as error:
            shell.problem = str(error)
        if shell.ready:
            yield Finding("ok", "Confined mode works here: a trial command ran in the sandbox.")
        else:
            yield Finding("warn", f"Confined mode can't start here. {shell.problem}")


def check_skills(settings: Settings, model: str | None) -> Iterator[Finding]:
    knowledge, lead = Knowledge(settings), ""
    with suppress(BenthicError):  # the check of keys reports it
        lead = choose_model(model, settings).spec
    definitions, loaded = knowledge.definitions(), knowledge.instructions()
    yield from (Finding("warn", each.notice) for each in loaded if each.notice)
    for kind, found in definitions.items():
        for each in found:
            if each.shadowed_by:
                yield Finding("warn", f"{each.status} To use both, rename one.")
            elif each.skipped and not each.is_plain_folder:
                yield Finding("warn", f"{each.status} Fix that, or remove it.")
            elif kind == "subagent" and each.active and (spec := model_for(each, lead, settings)):
                try:
                    choose_model(spec, settings)
                except BenthicError as error:
                    yield Finding("fail", f"The model of the subagent in {each.file}: {error}")
    yield from (Finding("warn", each.detail) for each in knowledge.unused(definitions, lead))
    if clashes := Catalog("benthic.tui.commands").clashes(settings):
        yield Finding("warn", clashes)
    if files := [str(each.file) for each in loaded if each.text]:
        yield Finding("ok", f"Instructions come from {', '.join(files)}")
    counts = [counted(sum(each.active for each in found), kind) for kind, found in definitions.items()]
    yield Finding("ok", f"{', '.join(counts)} and {counted(len(settings.plugins), 'plugin')} in use.")
    if left_out := knowledge.listing().left_out:
        yield Finding("ok", f"{len(left_out):,} don't fit in the prompt, so the model searches for them.")


def check_mcp(settings: Settings, options: McpOptions) -> Iterator[Finding]:
    config = choose_mcp(settings, options)
    yield from (Finding("warn", notice) for notice in config.notices)
    if not config.servers:
        yield Finding("ok", "No servers to start.")
    with closing(McpPool(config, settings.paths)) as pool:
        pool.settle(math.inf, threading.Event())
        for server in pool.servers.values():
            name = one_line(server.name)
            if server.status == "ok":
                yield Finding("ok", f"{name} connected, with {counted(len(server.tools), 'tool')}.")
            elif server.status == "disabled":
                yield Finding("ok", f"{name}: {server.error}")
            else:
                fix = f"Its entry is in {server.config.file}, and `dcode mcp list` shows its log."
                yield Finding("fail", f"{name}: {one_line(server.error or server.status, 1000)}\n{fix}")


def check_machine(settings: Settings) -> Iterator[Finding]:
    if settings.paths.state.exists():
        ThreadStore(settings.paths).recent(limit=1)
    path = settings.launch_env.get("PATH")
    missing = {
        "bash": "Commands need it. Install bash.",
        "rg": "Searches of large projects are slower without it. Install ripgrep.",
    }
    for program, fix in missing.items():
        if not shutil.which(program, path=path):
            yield Finding("warn", f"{program} is not on PATH. {fix}")
    yield Finding("ok", f"Threads and snapshots go in {settings.paths.state}.")
