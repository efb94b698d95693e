"""The lines that revisions print while they are built, and while they run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from benthic.db.queries import Row, rows
from benthic.host.store.tables import logs, revisions

LINES_KEPT = 10_000  # of each kind, for each revision


class Query(BaseModel):
    limit: int = Field(default=100, ge=1, le=LINES_KEPT)
    order: Literal["asc", "desc"] = "desc"
    offset: int | None = Field(default=None, ge=0, lt=2**63)  # the last reply's next_offset
    query: str | None = Field(default=None, pattern="^[^\0]*$")
    level: str | None = Field(default=None, pattern=r"^\w*$")
    start_time: datetime | None = None
    end_time: datetime | None = None


def append(db: sa.Connection, lines: Sequence[Row]) -> None:
    db.execute(logs.insert(), lines)


def trim(db: sa.Connection, revision_id: str, kind: str) -> None:
    its = (logs.c.revision_id == revision_id, logs.c.kind == kind)
    newest_first = sa.select(logs.c.id).where(*its).order_by(logs.c.id.desc())
    if last := db.scalar(newest_first.offset(LINES_KEPT).limit(1)):
        db.execute(logs.delete().where(*its, logs.c.id <= last))


def latest_runs(db: sa.Connection, deployment_id: str, limit: int) -> list[Row]:
    query = (
        sa.select(logs.c.time, logs.c.run).join(revisions).where(revisions.c.deployment_id == deployment_id)
    )
    return rows(db, query.where(logs.c.run.is_not(None)).order_by(logs.c.id.desc()).limit(limit))


def read(db: sa.Connection, deployment_id: str, revision_id: str | None, kind: str, body: Query) -> list[Row]:
    rising = body.order == "asc"
    conditions = [revisions.c.deployment_id == deployment_id, logs.c.kind == kind]
    if revision_id:
        conditions.append(revisions.c.id == revision_id)
    if body.offset:
        conditions.append(logs.c.id > body.offset if rising else logs.c.id < body.offset)
    if body.query:
        conditions.append(logs.c.message.icontains(body.query, autoescape=True))
    if body.level:
        conditions.append(logs.c.level == body.level.upper())
    if body.start_time:
        conditions.append(logs.c.time >= body.start_time)
    if body.end_time:
        conditions.append(logs.c.time <= body.end_time)
    query = sa.select(logs, revisions.c.number).join(revisions).where(*conditions)
    return rows(db, query.order_by(logs.c.id if rising else logs.c.id.desc()).limit(body.limit))
