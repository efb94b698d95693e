"""All of a host's deployments: finds them by id or name, makes and deletes them, and resumes them."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import Mapping

import sqlalchemy as sa

from benthic.base.errors import BenthicError
from benthic.db.queries import Row
from benthic.host.running.deployment import STOP_SECONDS, Deployment, HostServices
from benthic.host.running.instance import Instance
from benthic.host.store import deployments
from benthic.web.errors import Conflict, Forbidden, NotFound
from benthic.web.logs import log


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
        try:
            self._services.isolation.admit(workspace)
        except BenthicError as error:
            raise Forbidden(str(error)) from None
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
