"""`dcode plugins add|list|remove`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benthic.base.console import confirm, print_table, say, warn
from benthic.base.text import counted
from benthic.knowledge.knowledge import Knowledge
from benthic.knowledge.plugins import add_plugins, remove_plugins
from benthic.mcp.config import mcp_grants
from benthic.session.launch import describe_grants
from benthic.settings.load import Settings, load_settings
from benthic.settings.paths import ProjectContext, UserPaths
from benthic.settings.plugins import Plugin, installed_plugins
from benthic.settings.trust import Grant, Trust


def run_plugins(args: argparse.Namespace) -> int:
    paths = UserPaths(Path.home().resolve())
    if args.action == "add":
        _add(paths, args.source, args.names)
    elif args.action in ("remove", "rm"):
        removed, backup = remove_plugins(paths, args.name)
        say(f"Removed {', '.join(plugin.name for plugin in removed)}. A backup is in {backup}")
    elif plugins := installed_plugins(paths):
        _show(plugins, _settings())
    else:
        say("No plugins yet. Add one with `dcode plugins add PATH` or `dcode plugins add GIT-URL`.")
    return 0


def _add(paths: UserPaths, source: str, names: Sequence[str]) -> None:
    added: list[Plugin] = []
    try:
        for plugin in add_plugins(paths, source, names, lambda text: warn(f"note: {text}")):
            added.append(plugin)
    finally:
        if added:
            say(f"Added {counted(len(added), 'plugin')}, for all projects. In a session, run /reload.")
            _offer_trust(added)


def _offer_trust(added: Sequence[Plugin]) -> None:
    settings = _settings()
    _show(added, settings)
    if waiting := _of(added, _waiting(settings)):
        say("\n" + "\n".join(describe_grants(waiting)))
        if confirm("Allow these to run on this machine, in every project?"):
            Trust(settings.paths, settings.project.root).approve(waiting)
            say("Allowed, until the plugin is updated.")
        else:
            say("They stay off until you run `dcode trust`.")


def _show(plugins: Sequence[Plugin], settings: Settings) -> None:
    definitions, waiting, rows = Knowledge(settings).definitions(), _waiting(settings), []
    for plugin in plugins:
        own = {kind: [each for each in found if each.plugin == plugin] for kind, found in definitions.items()}
        holds = [counted(count, kind) for kind in own if (count := sum(each.active for each in own[kind]))]
        off = {grant.kind for grant in _of([plugin], waiting)}
        for kind, label in (("hooks", "hooks"), ("mcpServers", "MCP servers")):
            if plugin.paths(kind):
                holds.append(f"{label} (not trusted yet)" if label in off else label)
        if skipped := sum(
            not (each.active or each.is_plain_folder) for found in own.values() for each in found
        ):
            holds.append(f"{skipped} skipped (see `dcode doctor`)")
        holds += [f"{part} (not supported)" for part in plugin.unsupported]
        rows.append((plugin.name, plugin.version, plugin.marketplace or plugin.source, ", ".join(holds)))
    print_table([("NAME", "VERSION", "FROM", "HOLDS"), *rows])


def _settings() -> Settings:
    return load_settings(ProjectContext.from_user_cwd(Path.cwd()))


def _waiting(settings: Settings) -> list[Grant]:
    trust = Trust(settings.paths, settings.project.root)
    grants = (*settings.untrusted, *mcp_grants(settings.paths, settings.project.root))
    return [grant for grant in grants if not trust.covers(grant)]


def _of(plugins: Sequence[Plugin], grants: Sequence[Grant]) -> list[Grant]:
    return [grant for grant in grants if any(grant.file.is_relative_to(each.folder) for each in plugins)]
