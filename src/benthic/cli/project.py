"""The subcommands for a project's threads, undo and trust."""

import argparse
import json
import time
from dataclasses import asdict
from pathlib import Path

from benthic.base.console import confirm, print_table, say, warn
from benthic.base.text import one_line
from benthic.session.launch import describe_grants, waiting_grants
from benthic.session.threads import ThreadMatch, ThreadStore
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext, UserPaths
from benthic.settings.trust import Trust


def run_threads(args: argparse.Namespace) -> int:
    """`dcode threads list|search|delete`."""
    paths = UserPaths(Path.home().resolve())
    store = ThreadStore(paths)
    if args.action == "delete":
        from benthic.undo.pruning import forget_thread, snapshots_folder

        thread = store.find(args.id)
        store.delete(thread)
        forget_thread(snapshots_folder(paths), thread.id)
        say(f"Deleted thread {thread.id}: {thread.title}")
        return 0

    project = ProjectContext.from_user_cwd(Path.cwd()).root if args.project else None
    if args.action == "search":
        found = store.search(" ".join(args.text), project=project, limit=args.limit + 1)
    else:
        recent = store.recent(project=project, agent=args.agent, limit=args.limit + 1)
        found = [ThreadMatch(thread, thread.title) for thread in recent]
    shown = found[: args.limit]
    if args.json:
        for match in shown:
            print(json.dumps(asdict(match.thread) | {"excerpt": match.excerpt}))
    elif shown:
        print_table([("ID", "UPDATED", "AGENT", "PROJECT", "TEXT"), *map(_row, shown)])
        if len(found) > len(shown):
            say(f"There are more. Pass --limit {args.limit * 5} to see them.")
    else:
        say("No threads found.")
    return 0


def _row(match: ThreadMatch) -> tuple[str, ...]:
    thread = match.thread
    updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(thread.updated))
    return (
        thread.id,
        updated,
        thread.agent,
        one_line(Path(thread.project).name, 24),
        one_line(match.excerpt, 80),
    )


def run_undo(args: argparse.Namespace) -> int:
    """`dcode undo`: takes back this project's last turn, whichever thread it was in."""
    from benthic.undo.session import Undo

    undo = Undo(load_settings(ProjectContext.from_user_cwd(Path.cwd())))
    plan = undo.plan_redo() if args.command == "redo" else undo.plan_undo()
    say("\n".join(undo.preview(plan)))
    if not args.yes and not confirm("Go ahead?"):
        warn("Nothing was changed. To go ahead without being asked, pass --yes.")
        return 1
    outcome = undo.apply(plan)
    say("\n".join(undo.report(plan, outcome)))
    return 1 if outcome.failed else 0


def run_trust(args: argparse.Namespace) -> int:
    settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()))
    root = settings.project.root
    trust = Trust(settings.paths, root)
    if args.revoke:
        also = " Nor, in any project, are the hooks and servers of plugins and ~/.claude."
        say(f"Nothing in {root} is trusted now.{also if trust.revoke() else ''}")
        return 0
    waiting = waiting_grants(settings)
    if not waiting:
        say(f"Nothing in {root} is waiting for approval.")
        return 0
    say("\n".join(describe_grants(waiting)))
    if not args.yes and not confirm("Allow these?"):
        warn("Nothing was allowed. To allow without being asked, pass --yes.")
        return 1
    trust.approve(waiting)
    say("Allowed, until their content changes.")
    return 0


run_redo = run_undo
