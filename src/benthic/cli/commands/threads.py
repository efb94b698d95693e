"""`dcode threads list|search|delete`."""

import argparse
import json
import time
from dataclasses import asdict
from pathlib import Path

from benthic.base.console import print_table, say
from benthic.base.text import one_line
from benthic.session.threads import ThreadMatch, ThreadStore
from benthic.settings.paths import ProjectContext, UserPaths


def run(args: argparse.Namespace) -> int:
    paths = UserPaths(Path.home().resolve())
    store = ThreadStore(paths)
    if args.action == "delete":
        from benthic.undo.pruning import forget_thread
        from benthic.undo.settings import snapshots_folder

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
