"""Deployments and their revisions."""

import secrets
import uuid
from typing import Any

import sqlalchemy as sa

from benthic.db.queries import Row, count, first, now, rows
from benthic.host import protocol
from benthic.host.store.tables import deployments, revisions
from benthic.web.errors import Conflict, NotFound, QueueFull

MAX_PER_WORKSPACE = 1000
MAX_UNDER_WAY = 10
REVISIONS_KEPT = 100


def _new(**values: Any) -> Row:
    return {"id": str(uuid.uuid4()), "created_at": now(), "updated_at": now(), **values}


def create(db: sa.Connection, /, workspace: str, name: str, **values: Any) -> Row:
    in_workspace = deployments.c.workspace == workspace
    if count(db, deployments, in_workspace, deployments.c.name == name):
        raise Conflict(f"A deployment named {name} exists already, or is still being deleted.")
    if count(db, deployments, in_workspace) >= MAX_PER_WORKSPACE:
        raise QueueFull(f"A workspace holds up to {MAX_PER_WORKSPACE:,} deployments. Delete some.")
    # No name has two hyphens in a row, so this can't be one that another deployment will want.
    slug = f"{name}--{secrets.token_hex(3)}" if count(db, deployments, deployments.c.slug == name) else name
    row = _new(workspace=workspace, name=name, slug=slug, live_revision=None, deleting=False, **values)
    db.execute(deployments.insert(), row)
    return row


def _of(workspace: str) -> sa.Select[Any]:
    return deployments.select().where(deployments.c.workspace == workspace, ~deployments.c.deleting)


def get(db: sa.Connection, workspace: str, deployment_id: str) -> Row:
    if found := first(db, _of(workspace).where(deployments.c.id == deployment_id)):
        return found
    raise NotFound("Deployment", deployment_id)


def search(
    db: sa.Connection, workspace: str, name: str | None, name_contains: str, limit: int, offset: int
) -> list[Row]:
    query = _of(workspace).where(deployments.c.name.contains(name_contains, autoescape=True))
    query = query.where(deployments.c.name == name) if name else query
    return rows(db, query.order_by(deployments.c.name).limit(limit).offset(offset))


def everything(db: sa.Connection) -> list[Row]:
    return rows(db, deployments.select())


def start_deleting(db: sa.Connection, deployment_id: str) -> None:
    db.execute(deployments.update().where(deployments.c.id == deployment_id).values(deleting=True))


def delete(db: sa.Connection, deployment_id: str) -> None:
    db.execute(deployments.delete().where(deployments.c.id == deployment_id))


def add_revision(db: sa.Connection, deployment_id: str, build: str, sealed: str, restores: int | None) -> Row:
    # This also locks the deployment's row.
    db.execute(deployments.update().where(deployments.c.id == deployment_id).values(updated_at=now()))
    its = revisions.c.deployment_id == deployment_id
    if count(db, revisions, its, revisions.c.status.in_(protocol.UNDER_WAY)) >= MAX_UNDER_WAY:
        raise QueueFull(f"{MAX_UNDER_WAY} revisions are waiting already. Try again when they are done.")
    row = _new(
        deployment_id=deployment_id,
        number=(db.scalar(sa.select(sa.func.max(revisions.c.number)).where(its)) or 0) + 1,
        restores=restores,
        build=build,
        status=protocol.QUEUED,
        problem=None,
        secrets=sealed,
    )
    db.execute(revisions.insert(), row)
    return row


def list_revisions(
    db: sa.Connection, deployment_id: str, limit: int | None = None, offset: int = 0
) -> list[Row]:
    """The newest first."""
    query = revisions.select().where(revisions.c.deployment_id == deployment_id)
    return rows(db, query.order_by(revisions.c.number.desc()).limit(limit).offset(offset))


def get_revision(db: sa.Connection, deployment_id: str, revision_id: str) -> Row:
    query = revisions.select().where(
        revisions.c.deployment_id == deployment_id, revisions.c.id == revision_id
    )
    if found := first(db, query):
        return found
    raise NotFound("Revision", revision_id)


def set_status(db: sa.Connection, revision: Row, status: str, problem: str | None = None) -> None:
    values = {"status": status, "problem": problem, "updated_at": now()}
    db.execute(revisions.update().where(revisions.c.id == revision["id"]), values)
    if status == protocol.DEPLOYED:
        live = {"live_revision": revision["id"], "updated_at": now()}
        db.execute(deployments.update().where(deployments.c.id == revision["deployment_id"]), live)


def amend(db: sa.Connection, /, revision: Row, **values: str) -> Row:
    db.execute(revisions.update().where(revisions.c.id == revision["id"]), values)
    return revision | values


def interrupt_unfinished(db: sa.Connection) -> None:
    problem = "The host stopped before this revision was ready. Deploy again."
    values = {"status": protocol.INTERRUPTED, "problem": problem, "updated_at": now()}
    db.execute(revisions.update().where(revisions.c.status.in_(protocol.UNDER_WAY)), values)


def forget_old_revisions(db: sa.Connection, deployment_id: str) -> list[Row]:
    """Returns the rest, the newest first."""
    live = db.scalar(sa.select(deployments.c.live_revision).where(deployments.c.id == deployment_id))
    old = [each["id"] for each in list_revisions(db, deployment_id, offset=REVISIONS_KEPT)]
    db.execute(revisions.delete().where(revisions.c.id.in_(old), revisions.c.id != (live or "")))
    return list_revisions(db, deployment_id)
