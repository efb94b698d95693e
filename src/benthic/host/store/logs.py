"""The lines that revisions print while they are built, and while they run."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field

from benthic.db.queries import Row, first, rows
from benthic.host.protocol import LOG_LEVELS
from benthic.host.store.tables import log_cuts, logs, revisions

MAX_PAGE = 10_000
# For each log of a revision. Levels are counted apart, so that chatter never pushes a traceback out.
LINES_KEPT = dict.fromkeys(LOG_LEVELS, 25_000) | {"INFO": 250_000}
FULL_LOGS, OLDER_LINES_KEPT = 3, 10_000  # revisions before the last three that went live keep fewer
_LOWEST_ID = "00000000-0000-0000-0000-000000000000"
_END_OF_ID = re.compile("[0-9a-f]{6,12}")  # which tells runs apart, as ids start with the time


def _level(name: str) -> str:
    if name.upper() not in LOG_LEVELS:
        raise ValueError(f"must be one of {', '.join(LOG_LEVELS).lower()}")
    return name.upper()


def _is_start(text: str) -> bool:
    return bool(text) and _LOWEST_ID.startswith(re.sub("[0-9a-f]", "0", text))


def _part_of_id(text: str) -> str:
    if not (_is_start(part := text.strip().lower()) or _END_OF_ID.fullmatch(part)):
        raise ValueError("must be a run's id, its start, or its last 6 to 12 characters")
    return part


class Query(BaseModel):
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)
    order: Literal["asc", "desc"] = "desc"
    offset: int | None = Field(default=None, ge=0, lt=2**63)  # the last reply's next_offset
    query: str | None = Field(default=None, pattern="^[^\0]*$")
    level: str | None = Field(default=None, pattern=r"^\w*$")
    min_level: Annotated[str, AfterValidator(_level)] | None = None
    run: Annotated[str, AfterValidator(_part_of_id)] | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None


def append(db: sa.Connection, lines: Sequence[Row]) -> None:
    db.execute(logs.insert(), lines)


def trim(db: sa.Connection, revision_id: str, kind: str, *, is_old: bool = False) -> None:
    """Delete the oldest lines of each level that has too many, and note up to when."""
    for level, kept in LINES_KEPT.items():
        part = {"revision_id": revision_id, "kind": kind, "level": level}
        newest_first = sa.select(logs.c.id).filter_by(**part).order_by(logs.c.id.desc())
        if last := db.scalar(newest_first.offset(OLDER_LINES_KEPT if is_old else kept).limit(1)):
            until = db.scalar(sa.select(logs.c.time).where(logs.c.id == last))
            db.execute(logs.delete().filter_by(**part).where(logs.c.id <= last))
            db.execute(log_cuts.delete().filter_by(**part))
            db.execute(log_cuts.insert().values(**part, until=until))


def read(db: sa.Connection, deployment_id: str, revision_id: str | None, kind: str, body: Query) -> list[Row]:
    """Read a page. Each revision is asked in turn, as an index has its lines in order, and none has all."""
    rising = body.order == "asc"
    matching = sa.select(logs.c.id, logs.c.time, logs.c.level, logs.c.message, logs.c.run_id)
    matching = matching.where(logs.c.kind == kind, *_conditions(body))
    position = logs.c.id + 0 if body.run else logs.c.id  # or the index of runs would be passed over
    matching = matching.order_by(position if rising else position.desc()).limit(body.limit)
    page: list[Row] = []
    numbered = rows(db, _revisions(deployment_id, revision_id))
    for revision in sorted(numbered, key=lambda each: each["number"], reverse=not rising):
        query = matching.where(logs.c.revision_id == revision["id"])
        if len(page) == body.limit:
            query = query.where(logs.c.id < page[-1]["id"] if rising else logs.c.id > page[-1]["id"])
        page += [line | {"number": revision["number"]} for line in rows(db, query)]
        page = sorted(page, key=lambda line: line["id"], reverse=not rising)[: body.limit]
    return page


def newest_id(db: sa.Connection, deployment_id: str, kind: str) -> int:
    """A follower goes on from here, so that it never searches the same lines twice."""
    last = sa.select(logs.c.id).where(logs.c.revision_id == revisions.c.id, logs.c.kind == kind)
    each = last.order_by(logs.c.id.desc()).limit(1).correlate(revisions).scalar_subquery()
    return db.scalar(sa.select(sa.func.max(each)).where(revisions.c.deployment_id == deployment_id)) or 0


def last_cut(
    db: sa.Connection, deployment_id: str, revision_id: str | None, kind: str, body: Query
) -> Row | None:
    """The level and time of the newest deleted line that the query could have found."""
    its = _revisions(deployment_id, revision_id).with_only_columns(revisions.c.id)
    query = log_cuts.select().where(log_cuts.c.revision_id.in_(its), log_cuts.c.kind == kind)
    query = query.where(log_cuts.c.level.in_(_levels(body)))
    query = query.where(log_cuts.c.until >= body.start_time) if body.start_time else query
    return first(db, query.order_by(log_cuts.c.until.desc()).limit(1))


def _revisions(deployment_id: str, revision_id: str | None) -> sa.Select[tuple[str, int]]:
    query = sa.select(revisions.c.id, revisions.c.number).where(revisions.c.deployment_id == deployment_id)
    return query.where(revisions.c.id == revision_id) if revision_id else query


def _levels(body: Query) -> list[str]:
    lowest = LOG_LEVELS.index(body.min_level) if body.min_level else 0
    return [name for name in LOG_LEVELS[lowest:] if not body.level or name == body.level.upper()]


def _conditions(body: Query) -> list[sa.ColumnElement[bool]]:
    conditions = []
    if body.offset:
        conditions.append(logs.c.id > body.offset if body.order == "asc" else logs.c.id < body.offset)
    if body.query:
        conditions.append(logs.c.message.icontains(body.query, autoescape=True))
    if body.level or body.min_level:
        conditions.append(logs.c.level.in_(_levels(body)))
    if body.run:
        rest = _LOWEST_ID[len(body.run) :]
        starts = logs.c.run_id.between(body.run + rest, body.run + rest.replace("0", "f"))
        conditions.append(
            starts | logs.c.run_id.endswith(body.run) if _END_OF_ID.fullmatch(body.run) else starts
        )
    if body.start_time:
        conditions.append(logs.c.time >= body.start_time)
    if body.end_time:
        conditions.append(logs.c.time <= body.end_time)
    return conditions
