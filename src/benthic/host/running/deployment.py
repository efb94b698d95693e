"""A deployment at work: it rolls its revisions out one at a time, and keeps one live."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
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
from benthic.host.isolation import Isolation
from benthic.host.running import builds, databases, upgrades
from benthic.host.running.activity import Activity, ask_revision
from benthic.host.running.builds import HostedBuild
from benthic.host.running.instance import DRAIN_SECONDS, Instance
from benthic.host.running.process import RevisionLog
from benthic.host.running.quarters import Quarters
from benthic.host.store import accounts, deployments, logs, repos
from benthic.host.store.accounts import SecretCipher
from benthic.host.store.database import HostStore
from benthic.hub.store import Changes, DatabaseHub, revise
from benthic.managed.context import ORG_MEMORY, mirror, read_context
from benthic.web.errors import Conflict, Invalid
from benthic.web.logs import log

BUILDS_AT_ONCE = 4
STOP_SECONDS = 10
_NEWER_BENTHIC = "The data is in a newer format than this build knows, so it runs on the newer Benthic."


@dataclass(frozen=True)
class HostServices:
    folder: DataFolder
    store: HostStore
    vault: SecretCipher
    hub: DatabaseHub
    url: str  # by which a revision reaches the hub
    sockets: Path
    watchdog: Watchdog
    isolation: Isolation
    building: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BUILDS_AT_ONCE))
    hub_keys: dict[str, tuple[str, str]] = field(default_factory=dict)  # to the workspace and the repo


def _unpublished(
    stored: Mapping[str, str], published: set[tuple[str, str]], then: Mapping[str, str]
) -> Changes:
    """Put org memory back as it was `then`, if a revision changed it. What people wrote in the hub stays."""
    present = {file for file in stored.items() if file[0].startswith(ORG_MEMORY)}
    if not present & published:
        return {}
    return mirror(stored, {**then, **dict(present - published)}, (ORG_MEMORY,))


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
        self._quarters = Quarters(
            self._folder, services.isolation, databases.files_needed(self._store.engine)
        )
        self._copy = upgrades.DataCopy(self._quarters.data, self._store.engine, self.id)
        self._instances: set[Instance] = set()  # the live one, the next, and those that are finishing runs
        self._tasks: set[asyncio.Task[None]] = set()
        self._rolling_out, self._changing_builds = asyncio.Lock(), asyncio.Lock()
        # A process learns from the working folder which build it is, so only one may be starting.
        self._starting = asyncio.Lock()
        self.is_stopping = False

    def build(self, name: str) -> HostedBuild:
        return HostedBuild(self._builds / name)

    def resume(self, revision: Row) -> None:
        """Run the live revision again, after a start of the host."""
        self._quarters.clear_temp()
        self.live = self._instance(revision)
        self.live.keep_running(self._restart)

    async def submit(self, build: str, sealed: str | None, restores: int | None = None) -> Row:
        """Queue a revision of an upload or of an earlier build. Given no secrets, it takes the live ones."""
        row = await self._store.run(deployments.get, self.workspace, self.id)
        for_now = sealed or (self.live.revision if self.live else row)["secrets"]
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
            revision = await self._store.run(deployments.add_revision, self.id, build, for_now, restores)
        self._spawn(self._roll_out(revision, inherits_secrets=sealed is None))
        return revision

    async def activity(self) -> Activity:
        if not (live := self.live):
            return Activity(schedules=[])
        return await ask_revision(live.transport, live.operator_secret) if live.is_up else Activity()

    async def stop(self, grace: float) -> None:
        async with self._changing_builds:
            self.is_stopping = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(self._retire(instance, grace) for instance in list(self._instances)))

    def erase(self) -> None:
        """Delete all its data. Its row goes last, so that a crash halfway is made good at the next start."""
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

    async def _roll_out(self, revision: Row, *, inherits_secrets: bool) -> None:
        async with self._rolling_out:
            journal = RevisionLog(self._store, revision["id"], "build", Redactor(()))
            failure, instance = protocol.BUILD_FAILED, None
            try:
                self._services.isolation.admit(self.workspace)
                # Only now, as a revision ahead of it may have changed them.
                if inherits_secrets and self.live:
                    sealed = self.live.revision["secrets"]
                    revision = await self._store.run(deployments.amend, revision, secrets=sealed)
                lead = await asyncio.to_thread(self._formats_ahead, self.build(revision["build"]))
                if lead < 0:
                    revision = await self._with_live_benthic(revision)
                await self._build(revision, journal)
                failure, instance = protocol.DEPLOY_FAILED, self._instance(revision)
                journal = instance.journal
                await self._store.run(deployments.set_status, revision, protocol.DEPLOYING)
                notes = [_NEWER_BENTHIC] if lead < 0 else []
                async with self._alone_with_a_copy(instance) if lead > 0 else nullcontext():
                    notes += await self._start(instance, migrates=lead > 0)
                    await self._switch_to(instance, " ".join(notes) or None, migrates=lead > 0)
            except Exception as error:  # noqa: BLE001 - the edge of a rollout
                if not isinstance(error, BenthicError):
                    log("rollout failed", level=logging.ERROR, error=error, deployment=self.name)
                problem = str(error) if isinstance(error, BenthicError) else "The host failed. See its log."
                if instance:
                    await self._retire(instance, 0)
                journal.note(problem, "ERROR")
                await journal.flush()
                await self._tidy_files()
                await self._store.run(deployments.set_status, revision, failure, journal.redact(problem))
            else:
                await self._tidy_files()  # the old one may have restarted just before the switch
            await self._prune()

    def _formats_ahead(self, build: HostedBuild) -> int:
        """Say by how many migrations the build's Benthic is ahead of the data, or behind it."""
        build.facts()
        own = upgrades.data_format(build)
        try:
            return own - upgrades.data_format(self.live.build) if self.live else 0
        except BenthicError:  # a damaged live build must not block the deploy that replaces it
            return 1

    async def _with_live_benthic(self, revision: Row) -> Row:
        assert self.live
        name = secrets.token_hex(16)
        await asyncio.to_thread(
            upgrades.with_benthic_of, self.live.build, self.build(revision["build"]), self.build(name)
        )
        return await self._store.run(deployments.amend, revision, build=name)

    @asynccontextmanager
    async def _alone_with_a_copy(self, new: Instance) -> AsyncIterator[None]:
        """Stop all other processes and copy the data, so that undoing a migration loses nothing.

        Requests wait meanwhile. If the host stops here, its next start settles what becomes of the copy.
        """
        old = self.live
        assert old
        new.journal.note("Its Benthic migrates the data, so the live revision stops and the data is copied.")
        try:
            await asyncio.gather(*(each.drain(STOP_SECONDS) for each in self._instances - {new}))
            await self._settle_copy()
            await asyncio.to_thread(self._copy.make, new.revision["number"])
            yield
        except Exception:
            await new.kill()
            old.keep_running(self._restart)  # which puts the copy back
            raise
        with suppress(OSError, sa.exc.DBAPIError):  # the next rollout or start tries again
            await self._settle_copy()

    async def _settle_copy(self) -> None:
        if self.live:
            await asyncio.to_thread(self._copy.settle, self.live.revision["number"])

    async def _build(self, revision: Row, journal: RevisionLog) -> None:
        build = self.build(revision["build"])
        if build.is_installed:
            journal.note("Its environment is still there, so nothing is installed.")
        else:
            async with self._services.building:
                await self._store.run(deployments.set_status, revision, protocol.BUILDING)
                await self._install(build, journal)
                if self.live:
                    await asyncio.to_thread(build.share_bytecode, self.live.build)
        await journal.flush()

    async def _install(self, build: HostedBuild, journal: RevisionLog) -> None:
        with self._quarters.installer(build) as (variables, view):
            await build.install(self._services.isolation, variables, view, journal, self._services.watchdog)

    def _instance(self, revision: Row) -> Instance:
        services, journal = self._services, RevisionLog(self._store, revision["id"], "deploy", Redactor(()))
        instance = Instance(
            revision, self.build(revision["build"]), journal, services.sockets, services.watchdog
        )
        self._instances.add(instance)
        services.hub_keys[instance.hub_key] = (self.workspace, self.repo)
        return instance

    async def _restart(self, instance: Instance) -> None:
        self._services.isolation.admit(self.workspace)
        await self._start(instance)

    async def _start(self, instance: Instance, *, migrates: bool = False) -> list[str]:
        """Start its process as a standby, and return what its deployer should know."""
        async with self._starting:
            if not migrates:
                await self._settle_copy()
            if not instance.build.is_installed:  # as after a restore from a backup
                await asyncio.to_thread(self._quarters.lay_out, None, [instance.build], is_alone=False)
                async with self._services.building:
                    await self._install(instance.build, instance.journal)
            await asyncio.to_thread(databases.create, self._store.engine, self.id, self._password)
            held_back = await self._lay_out(instance)
            await instance.start(self._quarters, await self._variables(instance))
        named = ", ".join(held_back[:10]) + (" and more" if held_back[10:] else "")
        return [f"The agent has changed {named}, so it keeps its own and not this build's."] if named else []

    async def _lay_out(self, instance: Instance) -> list[str]:
        others = [each.build for each in self._instances - {instance}]
        return await asyncio.to_thread(self._quarters.lay_out, instance.build, others, is_alone=not others)

    async def _tidy_files(self) -> None:
        """Give the working folder back to the live revision, after another has ended."""
        async with self._starting:
            # One that has started and is about to go live must keep its own files.
            if self.live and all(
                each.revision["number"] <= self.live.revision["number"] for each in self._instances
            ):
                try:
                    await self._lay_out(self.live)
                except BenthicError as error:
                    self.live.journal.note(str(error), "ERROR")

    async def _variables(self, instance: Instance) -> dict[str, str]:
        services = self._services
        workspace = await self._store.run(accounts.get_workspace, self.workspace)
        secrets = services.vault.open(workspace["secrets"]) | services.vault.open(
            instance.revision["secrets"]
        )
        secrets |= {"MDA_HUB_KEY": instance.hub_key, "MDA_OPERATOR_SECRET": instance.operator_secret}
        secrets |= {"BENTHIC_DATABASE_URL": self._database_url} if self._database_url else {}
        instance.journal.redact = Redactor(secrets.items())
        own = {"MDA_HOST_DEPLOYMENT": self.name, "MDA_HOST_REVISION": str(instance.revision["number"])}
        return {"MDA_HUB_URL": services.url} | own | secrets

    async def _switch_to(self, new: Instance, note: str | None, *, migrates: bool) -> None:
        """Both answer requests throughout. Runs that are accepted in between wait for the new one."""
        old = self.live
        try:
            if old:
                old.leave_runs()
            await new.take_runs()
            await asyncio.to_thread(self._publish_org_memory, new)
            new.journal.note(f"Revision {new.revision['number']} is live.")
            await new.journal.flush()
            if not migrates:  # or the data may yet be put back, so no request may reach the new one
                self.live = new
            await self._store.run(deployments.set_status, new.revision, protocol.DEPLOYED, note)
            self.live = new
        except Exception:
            self.live = old
            await new.kill()
            if old:
                with suppress(BenthicError):  # if it is down too, its restart sees to this
                    await old.take_runs()
            raise
        new.keep_running(self._restart)
        log("revision live", deployment=self.name, workspace=self.workspace, number=new.revision["number"])
        if old:
            old.journal.note(f"Revision {new.revision['number']} has taken over. Finishing runs in flight.")
            self._spawn(self._see_off(old))

    async def _see_off(self, old: Instance) -> None:
        await old.drain(DRAIN_SECONDS + 30)
        if old.build.is_from_unconfined_host:  # its last runs may have saved files beside its code
            await self._tidy_files()
        await self._retire(old, 0)
        await self._tidy_files()

    def _publish_org_memory(self, new: Instance) -> None:
        """Agents read the newest, so a project's own goes in only now, and comes back with a rollback."""
        has_own = (new.build.app / ORG_MEMORY).is_dir()
        if new.facts.graphs or not (has_own or (new.revision["restores"] and new.facts.pin)):
            return
        hub, repo = self._services.hub, self._store.transact(repos.get, self.workspace, self.repo)["id"]
        if has_own:
            local = read_context(new.build.app)
            revise(hub, repo, lambda stored: mirror(stored, local, (ORG_MEMORY,)))
        elif new.facts.pin:
            then = hub.read(repo, new.facts.pin.commit).files
            apps = [self.build(folder.name).app for folder in self._builds.iterdir()]
            published = {
                file for app in apps if (app / ORG_MEMORY).is_dir() for file in read_context(app).items()
            }
            revise(hub, repo, lambda stored: _unpublished(stored, published, then))

    async def _retire(self, instance: Instance, grace: float) -> None:
        await (instance.drain(grace) if grace else instance.kill())
        self._instances.discard(instance)
        self._services.hub_keys.pop(instance.hub_key, None)

    async def _prune(self) -> None:
        async with self._changing_builds:
            revisions = await self._store.run(deployments.forget_old_revisions, self.id)
            in_use = {instance.revision["build"] for instance in self._instances}
            await asyncio.to_thread(builds.prune, list(self._builds.iterdir()), revisions, in_use)
        for older in [each for each in revisions if each["status"] == protocol.DEPLOYED][logs.FULL_LOGS :]:
            await self._store.run(logs.trim, older["id"], "deploy", is_old=True)
