"""`mda deploy`: ten steps from a project to a served URL."""

import argparse
import functools
import io
import itertools
import logging
import os
import secrets as randomness
import shlex
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.base.text import counted
from benthic.host.protocol import MAX_ARCHIVE_BYTES, repo_of
from benthic.hub.client import HttpHub
from benthic.hub.store import CommitConflict, Hub
from benthic.managed.context import INSTRUCTIONS, ORG_MEMORY, SKILLS, mirror, read_context
from benthic.managed.environment import PIN_FILE, Pin
from benthic.managed.identity.caller import OPERATOR, SCHEDULER
from benthic.mda.compiler.build import Build, compile_project
from benthic.mda.compiler.folders import claim_build, staged
from benthic.mda.compiler.project import find_root
from benthic.mda.deploying import secrets
from benthic.mda.deploying.control_plane import (
    ControlPlaneClient,
    Json,
    agent_url,
    await_revision,
    is_own_host,
    label,
    remember_name,
)
from benthic.mda.deploying.target import Variables, choose_target, deployment_name, remember_target
from benthic.web.client import JsonClient

Step = Callable[[str, str], None]
_ATTEMPTS = 20
_SEED = "memories/agent/AGENTS.md"
_PAGE = 100


def run_deploy(args: argparse.Namespace) -> int:
    """`mda deploy`: ten steps from a project to a served URL."""
    logging.basicConfig(format="note: %(message)s")  # of context files that are skipped
    numbers = itertools.count(1)

    def step(title: str, text: str) -> None:
        say(f"{f'[{next(numbers)}/10]':>7} {title:<11}{text}")

    root = find_root(args.path)
    name = deployment_name(root.name if args.name is None else args.name)
    build = compile_project(root)
    for note in build.notes:
        warn(f"note: {note}")
    # A private copy, so that a save or a running `mda dev` can't make the hub and the archive disagree.
    with tempfile.TemporaryDirectory(prefix="mda-deploy-") as scratch:
        folder = Path(scratch).resolve() / "build"
        with staged(build, folder) as publish:
            publish()
        kind = f"a LangGraph app with {', '.join(build.graphs)}" if build.graphs else ""
        step("Project", f"{root}, {kind or f'whose agent is named {build.name}'}")
        _deploy(args, root, name, build, folder, step)
    return 0


def _deploy(args: argparse.Namespace, root: Path, name: str, build: Build, folder: Path, step: Step) -> None:
    is_managed, variables = not build.graphs, Variables(root)
    context = read_context(folder) if is_managed else {}
    target = choose_target(args, variables, deploying=True)
    plane = ControlPlaneClient(target)
    deployment = plane.find(name)  # the first call, which also proves the key
    if target.key_was_typed:
        variables.save("LANGSMITH_API_KEY", target.key)
    step("Host", target.url + (f", workspace {target.tenant}" if target.tenant else ""))

    given = secrets.collect(variables, target)
    reserved = ", ".join(variable for variable in variables.in_file if variable not in given)
    step("Secrets", (", ".join(given) or "none") + (reserved and f"; reserved, so not sent: {reserved}"))
    sources = secrets.satisfy(build, given, variables, target, functools.cache(plane.workspace_secrets))
    step("Keys", "; ".join(sources) or "none that the project names")
    if not is_managed and (unsent := secrets.left_in_shell(given, variables)):
        warn(f"note: not sent from your shell: {', '.join(unsent)}. Add any that the app needs to .env.")
    had = {each["name"] for each in (deployment or {}).get("secrets") or ()}
    if dropped := sorted(had - given.keys() - {"MDA_OPERATOR_SECRET"}):
        warn(f"note: the new revision won't have {', '.join(dropped)}, which .env no longer sets.")
    if is_managed and build.has_identity:  # lets step 10 in; `mda host` makes its own
        given["MDA_OPERATOR_SECRET"] = randomness.token_hex(32)

    hub, repo, pin = HttpHub(plane.langsmith), repo_of(name), None
    if is_managed:
        synced = sync_context(hub, repo, context, (INSTRUCTIONS, SKILLS))
        pin = Pin(target.hub_url, repo, synced.commit)
        changes = f"{counted(synced.written, 'file')} written, {synced.deleted} deleted"
        step("Context", f"{changes}, at commit {synced.commit[:8]}")
    else:
        step("Context", "none: an app's prompts are in its code")

    _keep_build(root, build)
    step("Build", build.contents)
    with packed(folder, pin) as archive:
        was_there = deployment is not None
        deployment = deployment or plane.create(name, args.deployment_type, given, is_managed=is_managed)
        remember_name(root, name)
        remember_target(args, variables, target)
        step("Deployment", name if was_there else f"{name}, new, of type {args.deployment_type}")
        step("Upload", f"{os.fstat(archive.fileno()).st_size / 2**20:,.1f} MB")
        revision = plane.start_revision(
            deployment, plane.upload(deployment, archive), given, is_managed=is_managed
        )

    step("Revision", label(revision) + (", not waited for" if args.no_wait else ""))
    if not args.no_wait:
        await_revision(plane, deployment, revision)
        deployment = plane.get(deployment)
    # Agents read it at once, so it waits until the revision has succeeded. `mda host` sees to that itself.
    if is_managed and (folder / ORG_MEMORY).is_dir() and not is_own_host(deployment):
        sync_context(hub, repo, context, (ORG_MEMORY,))
    step("Schedules", _schedules(plane, deployment, build, given, has_waited=not args.no_wait))
    _report(plane, deployment, build, has_waited=not args.no_wait)


def _keep_build(root: Path, build: Build) -> None:
    """Leave a copy in .mda/build, unless `mda dev` is running from there, or the project is read-only."""
    with suppress(BenthicError, OSError), claim_build(root) as out, staged(build, out) as publish:
        publish()


def _schedules(
    plane: ControlPlaneClient, deployment: Json, build: Build, given: dict[str, str], *, has_waited: bool
) -> str:
    names = ", ".join(cron["name"] for cron in build.crons) or "none"
    if is_own_host(deployment):
        return names if has_waited or not build.crons else f"{names}, once the revision is live"
    if build.graphs:
        return "left as they were: LangSmith doesn't read crons.json" if build.crons else names
    if not has_waited:
        return "left as they were, because of --no-wait"
    try:
        replaced = reconcile(plane, deployment, build.crons, given.get("MDA_OPERATOR_SECRET"))
    except BenthicError as error:
        raise BenthicError(
            f"The revision is live, but its schedules are not in order. Re-run `mda deploy`. {error}"
        ) from error
    return f"{names}; {replaced} from before removed"


def _report(plane: ControlPlaneClient, deployment: Json, build: Build, *, has_waited: bool) -> None:
    name, target = deployment["name"], plane.target
    following = f"{name} is being deployed. `mda list {name}{target.flags}` shows how far it is."
    say(f"\n{f'{name} is live.' if has_waited else following}\n")
    if url := agent_url(deployment):
        say(f"  Agent      {url}  (assistant id: {' or '.join(build.graphs) or build.name})")
    if target.key_file:
        say(f"  Key        in {shlex.quote(str(target.key_file))}")
    say(f"  Dashboard  {plane.dashboard(deployment)}")


@contextmanager
def packed(folder: Path, pin: Pin | None) -> Iterator[IO[bytes]]:
    """Yield the build as a tar.gz, without owners and times. The compiler has left out secrets and links."""
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=6) as tar:
            for file in sorted(folder.rglob("*")):
                if file.is_file() and (name := file.relative_to(folder).as_posix()) != PIN_FILE:
                    with file.open("rb") as content:
                        _add(tar, name, content, executable=bool(file.stat().st_mode & 0o100))
            if pin:
                _add(tar, PIN_FILE, io.BytesIO(pin.encode()), executable=False)
        if archive.tell() > MAX_ARCHIVE_BYTES:
            raise BenthicError("The build exceeds 200 MB. Remove generated or large files from the project.")
        archive.seek(0)
        yield archive


def _add(tar: tarfile.TarFile, name: str, content: IO[bytes], *, executable: bool) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = content.seek(0, io.SEEK_END), 0o755 if executable else 0o644
    entry.mtime = 946684800  # 2000: a wheel that is built from these files can't hold a time before 1980
    content.seek(0)
    tar.addfile(entry, content)


@dataclass(frozen=True)
class Synced:
    commit: str
    written: int
    deleted: int


def sync_context(hub: Hub, repo: str, local: Mapping[str, str], owned: tuple[str, ...]) -> Synced:
    """Commit the project's files to the hub. A live agent's commit of its memory meanwhile is no conflict."""
    tree = hub.read(repo)
    changes = mirror(tree.files, local, owned)
    deleted = sum(text is None for text in changes.values())
    for _ in range(_ATTEMPTS):
        if tree.commit and not changes:
            return Synced(tree.commit, 0, 0)
        try:
            commit = hub.commit(repo, {**changes, **({} if tree.commit else {_SEED: ""})}, tree.commit)
        except CommitConflict:
            before, tree = tree, hub.read(repo)
            if tree.commit == before.commit or mirror(before.files, tree.files, owned):
                break
        else:
            return Synced(commit, len(changes) - deleted, deleted)
    raise BenthicError(f"Context Hub conflict: the repo {repo} changed during deploy. Re-run `mda deploy`.")


def reconcile(
    plane: ControlPlaneClient, deployment: Json, wanted: Sequence[Json], operator_secret: str | None
) -> int:
    """Replace the project's crons, and count the old. The new come first, so a failure leaves none out."""
    if not (url := agent_url(deployment)):
        raise BenthicError(
            "The deployment has no URL yet, so its schedules weren't set. Re-run `mda deploy`."
        )
    as_scheduler = {OPERATOR: operator_secret, "x-mda-actor-id": SCHEDULER.actor}
    agent = JsonClient(
        url, {**plane.headers, "x-auth-scheme": "langsmith", **(as_scheduler if operator_secret else {})}
    )
    stale = _managed_crons(agent)
    for cron in wanted:
        body = {name: value for name, value in cron.items() if name not in ("name", "user", "thread_id")}
        if thread := cron.get("thread_id"):
            agent.send("POST", "/threads", json={"thread_id": thread, "if_exists": "do_nothing"})
        agent.send("POST", f"/threads/{thread}/runs/crons" if thread else "/runs/crons", json=body)
    for cron_id in stale:
        agent.send("DELETE", f"/runs/crons/{cron_id}", expect=(404,))
    return len(stale)


def _managed_crons(agent: JsonClient) -> list[str]:
    seen: dict[str, Json] = {}
    search = {"metadata": {"mda_managed": True}, "limit": _PAGE, "sort_by": "created_at", "sort_order": "asc"}
    while True:
        offset = len(seen)
        page = agent.json("POST", "/runs/crons/search", json=search | {"offset": offset})
        seen |= {cron["cron_id"]: cron for cron in page}
        if len(seen) < offset + _PAGE:
            # Checked again, lest a server that ignores the filter lose others' crons.
            return [key for key, cron in seen.items() if (cron.get("metadata") or {}).get("mda_managed")]
