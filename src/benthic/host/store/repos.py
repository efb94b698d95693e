"""Which workspace has which of the hub's repos."""

import uuid
from typing import Any

import sqlalchemy as sa

from benthic.db.queries import Row, count, first, now, rows
from benthic.host.store.tables import repos
from benthic.web.errors import Conflict, NotFound


def create(db: sa.Connection, /, workspace: str, handle: str, **values: Any) -> Row:
    row = {"id": str(uuid.uuid4()), "workspace": workspace, "handle": handle, **values}
    row |= {"created_at": now(), "updated_at": now()}
    try:
        db.execute(repos.insert(), row)
    except sa.exc.IntegrityError:
        raise Conflict(f"The repo {handle} exists already.") from None
    return row


def get(db: sa.Connection, workspace: str, handle: str) -> Row:
    if found := first(db, repos.select().where(repos.c.workspace == workspace, repos.c.handle == handle)):
        return found
    raise NotFound("Repo", handle)


def update(db: sa.Connection, /, repo: Row, **changes: Any) -> Row:
    changes["updated_at"] = now()
    db.execute(repos.update().where(repos.c.id == repo["id"]), changes)
    return repo | changes


def search(
    db: sa.Connection, workspace: str, kind: str | None, text: str, limit: int, offset: int
) -> tuple[list[Row], int]:
    conditions = [repos.c.workspace == workspace, repos.c.handle.icontains(text, autoescape=True)]
    conditions += [repos.c.type == kind] if kind else []
    query = repos.select().where(*conditions).order_by(repos.c.handle).limit(limit).offset(offset)
    return rows(db, query), count(db, repos, *conditions)


def family(db: sa.Connection, workspace: str, handle: str) -> list[Row]:
    """A deployment's repo, and those of its callers' memories."""
    related = (repos.c.handle == handle) | repos.c.handle.startswith(f"{handle}--", autoescape=True)
    return rows(db, repos.select().where(repos.c.workspace == workspace, related))


def delete(db: sa.Connection, repo_id: str) -> None:
    db.execute(repos.delete().where(repos.c.id == repo_id))
