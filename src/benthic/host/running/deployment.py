"""A host's deployments at work. Each rolls its revisions out one at a time, and keeps one live."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.base.secrets import Redactor
from benthic.db.queries import Row
from benthic.host import protocol
from benthic.host.folder import DataFolder
from benthic.host.running import builds, databases
from benthic.host.running.builds import HostedBuild
from benthic.host.running.instance import DRAIN_SECONDS, Instance
from benthic.host.running.process import RevisionLog, machine_variables
from benthic.host.store import accounts, deployments, logs, repos
from benthic.host.store.accounts import Vault
from benthic.host.store.database import HostStore
from benthic.hub.store import DatabaseHub, revise
from benthic.managed.context import ORG_MEMORY, mirror, read_context
from benthic.web.errors import Conflict, Invalid, NotFound
from benthic.web.logs import log

BUILDS_AT_ONCE = 4
STOP_SECONDS = 10


@dataclass(frozen=True)
class HostServices:
    folder: DataFolder
    store: HostStore
    vault: Vault
    hub: DatabaseHub
    url: str  # by which a revision reaches the hub
    sockets: Path
    watchdog: Watchdog
    building: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BUILDS_AT_ONCE))
    hub_keys: dict[str, tuple[str, str]] = field(default_factory=dict)  # to the workspace and the repo


class Deployment:
    def __init__(self, row: Row, services: HostServices) -> None:
        self.id, self.workspace, self.name, self.slug = (
            row[key] for key in ("id", "workspace", "name", "slug")
        )
        self.repo = protocol.repo_of(self.name)
        self.live: Instance | None = None
        self._services, self._store = services, services.store
        self._folder, self._builds = services.folder.deployment(self.id), services.folder.builds(self.id)
        self._password = services.vault.open(row["database_password"])["password"]
        self._database_url = databases.url_of(self._store.engine, self.id, self._password)
        self._instances: set[Instance] = set()  # the live one, the next, and those that are finishing runs
        self._tasks: set[asyncio.Task[None]] = set()
        self._rolling_out, self._changing_builds = asyncio.Lock(), asyncio.Lock()
        self.is_stopping = False

    def build(self, name: str) -> HostedBuild:
        return HostedBuild(self._builds / name)

    def resume(self, revision: Row) -> None:
        """After a start of the host."""
        self.live = self._instance(revision)
        self.live.keep_running(self._start)

    async def submit(self, build: str, sealed: str, restores: int | None = None) -> Row:
        """Queues a revision of an upload or of an earlier build."""
        async with self._changing_builds:
            if self.is_stopping:
                raise Conflict("The deployment is stopping.")
            upload = self._services.folder.uploads / self.id / build
            if upload.is_dir():
                self._builds.mkdir(parents=True, exist_ok=True)
                upload.rename(self._builds / build)
            elif not self.build(build).app.is_dir():
                if restores:
                    raise Conflict(f"Revision {restores} is too old: {builds.BUILDS_KEPT} builds are kept.")
                raise Invalid("There is no such upload. Ask for an upload URL, and PUT the archive there.")
            revision = await self._store.run(deployments.add_revision, self.id, build, sealed, restores)
        self._spawn(self._roll_out(revision))
        return revision

    def activity(self) -> Row:
        if not self.live:
            return {"schedules": [], "runs": []}
        lines = self._store.transact(logs.read, self.id, None, "deploy", databases.RUN_LINES)
        return databases.read(self._folder / "data", self._database_url, lines)

    async def stop(self, grace: float) -> None:
        async with self._changing_builds:
            self.is_stopping = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(self._retire(instance, grace) for instance in list(self._instances)))

    def erase(self) -> None:
        """Its row goes last, so that a crash halfway is made good at the next start."""
        databases.drop(self._store.engine, self.id)
        for repo in self._store.transact(repos.family, self.workspace, self.repo):
            self._services.hub.delete(repo["id"])
            self._store.transact(repos.delete, repo["id"])
        for folder in (self._folder, self._services.folder.uploads / self.id):
            shutil.rmtree(folder, ignore_errors=True)
        self._store.transact(deployments.delete, self.id)
        for file in self._services.folder.path.glob("*.db"):
            databases.scrub(file)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _roll_out(self, revision: Row) -> None:
        async with self._rolling_out:
            journal = RevisionLog(self._store, revision["id"], "build", Redactor(()))
            failure, instance = protocol.BUILD_FAILED, None
            try:
                await self._install(revision, journal)
                failure, instance = protocol.DEPLOY_FAILED, self._instance(revision)
                journal = instance.journal
                await self._store.run(deployments.set_status, revision, protocol.DEPLOYING)
                await self._start(instance)
                await self._switch_to(instance)
            except Exception as error:  # noqa: BLE001 - the edge of a rollout
                if not isinstance(error, BenthicError):
                    log("rollout failed", level=logging.ERROR, error=error, deployment=self.name)
                problem = str(error) if isinstance(error, BenthicError) else "The host failed. See its log."
                if instance:
                    await self._retire(instance, 0)
                journal.note(problem, "ERROR")
                await journal.flush()
                await self._store.run(deployments.set_status, revision, failure, journal.redact(problem))
            await self._prune()

    async def _install(self, revision: Row, journal: RevisionLog) -> None:
        build = self.build(revision["build"])
        build.facts()
        if build.is_installed:
            journal.note("Its environment is still there, so nothing is installed.")
        else:
            async with self._services.building:
                await self._store.run(deployments.set_status, revision, protocol.BUILDING)
                await build.install(journal, self._services.watchdog)
                if self.live:
                    await asyncio.to_thread(build.share_bytecode, self.live.build)
        await journal.flush()

    def _instance(self, revision: Row) -> Instance:
        services, journal = self._services, RevisionLog(self._store, revision["id"], "deploy", Redactor(()))
        instance = Instance(
            revision, self.build(revision["build"]), journal, services.sockets, services.watchdog
        )
        self._instances.add(instance)
        services.hub_keys[instance.hub_key] = (self.workspace, self.repo)
        return instance

    async def _start(self, instance: Instance) -> None:
        services, home = self._services, self._folder / "home"
        if not instance.build.is_installed:  # as after a restore from a backup
            async with services.building:
                await instance.build.install(instance.journal, services.watchdog)
        await asyncio.to_thread(databases.create, self._store.engine, self.id, self._password)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        workspace = await self._store.run(accounts.get_workspace, self.workspace)
        secrets = services.vault.open(workspace["secrets"]) | services.vault.open(
            instance.revision["secrets"]
        )
        secrets |= {"MDA_HUB_KEY": instance.hub_key, "MDA_OPERATOR_SECRET": instance.operator_secret}
        secrets |= {"BENTHIC_DATABASE_URL": self._database_url} if self._database_url else {}
        instance.journal.redact = Redactor(secrets.items())
        variables = machine_variables() | {
            "HOME": str(home),
            "PYTHONUNBUFFERED": "1",
            "MDA_HUB_URL": services.url,
        }
        variables["PATH"] = f"{instance.build.python.parent}:{variables.get('PATH', '')}"
        await instance.start(self._folder / "data", variables | secrets)

    async def _switch_to(self, new: Instance) -> None:
        """Both answer requests throughout. Runs that are accepted in between wait for the new one."""
        old = self.live
        try:
            if old:
                old.leave_runs()
            await new.take_runs()
            await asyncio.to_thread(self._publish_org_memory, new.build)
            new.journal.note(f"Revision {new.revision['number']} is live.")
            await new.journal.flush()
            self.live = new
            await self._store.run(deployments.set_status, new.revision, protocol.DEPLOYED)
        except Exception:
            self.live = old
            await new.kill()
            if old:
                with suppress(BenthicError):  # if it is down too, its restart sees to this
                    await old.take_runs()
            raise
        new.keep_running(self._start)
        log("revision live", deployment=self.name, workspace=self.workspace, number=new.revision["number"])
        if old:
            old.journal.note(f"Revision {new.revision['number']} has taken over. Finishing runs in flight.")
            self._spawn(self._retire(old, DRAIN_SECONDS + 30))

    def _publish_org_memory(self, build: HostedBuild) -> None:
        """Agents read the newest, so a project's own goes in only now, and comes back with a rollback."""
        if (build.app / ORG_MEMORY).is_dir():
            repo, local = self._store.transact(repos.get, self.workspace, self.repo), read_context(build.app)
            revise(self._services.hub, repo["id"], lambda stored: mirror(stored, local, (ORG_MEMORY,)))

    async def _retire(self, instance: Instance, grace: float) -> None:
        await (instance.drain(grace) if grace else instance.kill())
        self._instances.discard(instance)
        self._services.hub_keys.pop(instance.hub_key, None)

    async def _prune(self) -> None:
        async with self._changing_builds:
            revisions = await self._store.run(deployments.forget_old_revisions, self.id)
            in_use = {instance.revision["build"] for instance in self._instances}
            await asyncio.to_thread(builds.prune, list(self._builds.iterdir()), revisions, in_use)


class Deployments:
    def __init__(self, services: HostServices) -> None:
        self._services, self._store = services, services.store
        self._by_id: dict[str, Deployment] = {}
        self._by_slug: dict[str, Deployment] = {}
        self._by_name: dict[tuple[str, str], Deployment] = {}

    async def start(self) -> None:
        await self._store.run(deployments.interrupt_unfinished)
        for leftover in self._services.folder.uploads.iterdir():
            shutil.rmtree(leftover, ignore_errors=True)
        for row in await self._store.run(deployments.everything):
            try:
                if row["deleting"]:
                    await asyncio.to_thread(Deployment(row, self._services).erase)
                    continue
                deployment = self._add(row)
                if live := row["live_revision"]:
                    deployment.resume(await self._store.run(deployments.get_revision, row["id"], live))
            except (BenthicError, sa.exc.DBAPIError) as error:  # the others must not suffer for it
                log("can't be resumed", level=logging.ERROR, error=error, deployment=row["name"])

    async def stop(self) -> None:
        await asyncio.gather(*(each.stop(STOP_SECONDS) for each in self._by_id.values()))

    def get(self, workspace: str, deployment_id: str) -> Deployment:
        found = self._by_id.get(deployment_id)
        if found is None or found.workspace != workspace:
            raise NotFound("Deployment", deployment_id)
        return found

    def live(self, deployment_id: str) -> Instance | None:
        found = self._by_id.get(deployment_id)
        return found.live if found else None

    def served_at(self, name: str, workspace: str | None) -> Deployment | None:
        """For a caller with a key, a name means their own workspace's deployment first."""
        return self._by_name.get((workspace or "", name)) or self._by_slug.get(name)

    async def create(self, workspace: str, name: str, kind: str, given: Mapping[str, str]) -> Row:
        seal = self._services.vault.seal
        sealed = {"secrets": seal(given), "database_password": seal({"password": secrets.token_hex(24)})}
        try:
            row = await self._store.run(deployments.create, workspace, name, type=kind, **sealed)
        except sa.exc.IntegrityError:
            raise Conflict(f"A deployment named {name} was created at the same moment. Try again.") from None
        self._add(row)
        return row

    async def delete(self, deployment: Deployment) -> None:
        await self._store.run(deployments.start_deleting, deployment.id)
        if self._by_id.pop(deployment.id, None):
            del self._by_slug[deployment.slug], self._by_name[deployment.workspace, deployment.name]
            await deployment.stop(2)  # time enough to close its sandboxes, if it is idle
            await asyncio.to_thread(deployment.erase)
            log("deployment deleted", deployment=deployment.name, workspace=deployment.workspace)

    def _add(self, row: Row) -> Deployment:
        new = Deployment(row, self._services)
        self._by_id[new.id] = self._by_slug[new.slug] = self._by_name[new.workspace, new.name] = new
        return new
