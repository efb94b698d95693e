"""Crons: what to run and when. The engine holds a copy of the when."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa
from croniter import CroniterBadDateError

from benthic.db import queries
from benthic.db.queries import Row, first, now, rows
from benthic.server import limits
from benthic.server.bodies import CronFilter, CronSearch, next_tick
from benthic.server.storage import runs
from benthic.server.storage.database import locking, page
from benthic.server.storage.filters import EVERYTHING, Condition, Scope, containing
from benthic.server.storage.tables import cron_ticks, crons
from benthic.web.errors import NotFound, QueueFull

TICKS_KEPT = timedelta(days=1)


def public(cron: Row) -> Row:
    shown = {name: value for name, value in cron.items() if name not in ("caller", "declared")}
    return shown | {"user_id": cron["caller"] and cron["caller"]["identity"]}


def _next_run(cron: Row) -> datetime | None:
    try:
        tick = next_tick(cron["schedule"], cron["timezone"], now())
    except CroniterBadDateError:  # a seventh field names years, and they are over
        return None
    return tick if cron["enabled"] and not (cron["end_time"] and tick > cron["end_time"]) else None


def get(db: sa.Connection, scope: Scope, cron_id: str) -> Row:
    query = crons.select().where(crons.c.cron_id == cron_id, scope.on(crons.c.metadata))
    if found := first(db, locking(query)):
        return found
    raise NotFound("Cron", cron_id)


def create(db: sa.Connection, scope: Scope, cron: Row) -> Row:
    scope.require(cron["metadata"])
    if queries.count(db, crons) >= limits.CRONS:
        raise QueueFull(f"There are {limits.CRONS} crons already. Delete some.")
    moment = now()
    db.execute(
        crons.insert(), cron | {"next_run_date": _next_run(cron), "created_at": moment, "updated_at": moment}
    )
    return get(db, scope, cron["cron_id"])


def update(db: sa.Connection, scope: Scope, cron_id: str, changes: Row) -> Row:
    cron = get(db, scope, cron_id) | changes
    scope.require(cron["metadata"])
    changes = changes | {"next_run_date": _next_run(cron), "updated_at": now()}
    db.execute(crons.update().where(crons.c.cron_id == cron_id), changes)
    return cron | changes


def delete(db: sa.Connection, scope: Scope, cron_id: str) -> None:
    get(db, scope, cron_id)
    db.execute(crons.delete().where(crons.c.cron_id == cron_id))


def declare(db: sa.Connection, wanted: Sequence[Row]) -> None:
    """Makes the declared crons exactly these."""
    db.execute(crons.delete().where(crons.c.declared, crons.c.cron_id.not_in([c["cron_id"] for c in wanted])))
    known = set(db.scalars(sa.select(crons.c.cron_id).where(crons.c.declared)))
    for cron in wanted:
        if cron["cron_id"] in known:
            update(db, EVERYTHING, cron["cron_id"], cron)
        else:
            create(db, EVERYTHING, cron)
    for cron in rows(db, crons.select().where(crons.c.next_run_date < now())):
        advance(db, cron["cron_id"])


def active(db: sa.Connection, only: str | None = None) -> list[Row]:
    columns = crons.c.cron_id, crons.c.schedule, crons.c.timezone
    query = sa.select(*columns).where(crons.c.next_run_date.is_not(None))
    return rows(db, query.where(crons.c.cron_id == only) if only else query)


def advance(db: sa.Connection, cron_id: str) -> Row:
    """Moves `next_run_date` past the present."""
    cron = get(db, EVERYTHING, cron_id)
    cron["next_run_date"] = _next_run(cron)
    db.execute(crons.update().where(crons.c.cron_id == cron_id).values(next_run_date=cron["next_run_date"]))
    return cron


def fire(db: sa.Connection, cron_id: str, tick: datetime, run: runs.NewRun) -> list[Row] | None:
    """Queues the run, and returns those that it cancels. None if this tick has fired before."""
    if queries.count(db, cron_ticks, cron_ticks.c.tick == tick, cron_ticks.c.cron_id == cron_id):
        return None
    db.execute(cron_ticks.insert(), {"tick": tick, "cron_id": cron_id})
    return runs.accept(db, [run])


def forget_old_ticks(db: sa.Connection) -> None:
    db.execute(cron_ticks.delete().where(cron_ticks.c.tick < now() - TICKS_KEPT))


def _matching(scope: Scope, body: CronFilter) -> list[Condition]:
    given = body.model_dump(include={"assistant_id", "thread_id", "enabled"}, exclude_none=True)
    equal = [crons.c[name] == value for name, value in given.items()]
    return [scope.on(crons.c.metadata), containing(crons.c.metadata, body.metadata), *equal]


def search(db: sa.Connection, scope: Scope, body: CronSearch) -> list[Row]:
    query = crons.select().where(*_matching(scope, body))
    return page(db, query, body, crons.c[body.sort_by], crons.c.cron_id, ascending=body.sort_order == "asc")


def count(db: sa.Connection, scope: Scope, body: CronFilter) -> int:
    return queries.count(db, crons, *_matching(scope, body))
