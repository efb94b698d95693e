"""Counts what callers use of their limits. A meter's reading is the sum of its charges that haven't expired.

A run is a charge that lasts a minute. A model call is first a hold of what it may cost, and then part of
its day's one charge.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta

import sqlalchemy as sa

from benthic.db.queries import now
from benthic.server.storage.database import unwrapped
from benthic.server.storage.tables import charges
from benthic.web.errors import TooLarge

MINUTE = timedelta(minutes=1)
# A hold that nobody has settled by then counts as spent, so that no call waits on it for good.
_HELD_FOR = timedelta(minutes=10)
_STEPS_KEPT = timedelta(days=7)  # for a run that goes on after its server was down
_LOCKS = 0x6C696D  # sets these apart from the database's other advisory locks

_OWN = charges.c.meter == sa.bindparam("of")
_ONE = _OWN, charges.c.charge_id == sa.bindparam("id")
_LIVE = _OWN, charges.c.expires_at > sa.bindparam("now")
_IS_HELD = charges.c.held_until > sa.bindparam("now")
_READING = sa.select(
    sa.func.sum(sa.case((_IS_HELD, 0), else_=charges.c.amount)),
    sa.func.sum(sa.case((_IS_HELD, charges.c.amount), else_=0)),
).where(*_LIVE)
_OLDEST_FIRST = sa.select(charges.c.amount, charges.c.expires_at).where(*_LIVE).order_by(charges.c.expires_at)
_ADD = charges.update().where(*_ONE).values(amount=charges.c.amount + sa.bindparam("more"))
_REMOVE = charges.delete().where(*_ONE).returning(charges.c.expires_at)
_INSERT = charges.insert()
_LOCK = sa.select(sa.func.pg_advisory_xact_lock(_LOCKS, sa.bindparam("key", type_=sa.Integer)))


@dataclass(frozen=True)
class Meter:
    name: str  # of its limit, as it is declared
    owner: str  # a caller or a run, or empty for a total
    limit: float

    @property
    def key(self) -> str:
        return f"{self.name} {self.owner}"

    @property
    def counts_dollars(self) -> bool:
        return "dollars" in self.name


class Exhausted(Exception):
    def __init__(self, meter: Meter, until: datetime) -> None:
        self.meter = meter
        self.until = until


def admit(db: sa.Connection, meters: Sequence[Meter], count: int = 1) -> None:
    """Count `count` starts. Raises `Exhausted` for the meter that stays full longest, if any is."""
    rates = [meter for meter in meters if not meter.counts_dollars]
    if rates and count > (most := min(meter.limit for meter in rates)):
        raise TooLarge(f"The batch has {count} runs, and at most {most} may start in a minute. Send fewer.")
    _lock(db, rates)
    moment = now()
    if full := [(meter, until) for meter in meters if (until := _full_until(db, meter, count, moment))]:
        raise Exhausted(*max(full, key=lambda pair: pair[1]))
    for meter in rates:
        _add(db, meter, count, moment + MINUTE)


def _full_until(db: sa.Connection, meter: Meter, count: int, moment: datetime) -> datetime | None:
    used, _ = _reading(db, meter, moment)
    if meter.counts_dollars:
        return _midnight_after(moment) if used >= meter.limit else None
    if used + count <= meter.limit:
        return None
    for amount, expires_at in db.execute(_OLDEST_FIRST, {"of": meter.key, "now": moment}).all():
        if (used := used - amount) + count <= meter.limit:
            return expires_at  # type: ignore[no-any-return]
    return moment  # they were swept meanwhile


def hold(db: sa.Connection, meters: Sequence[Meter], call_id: str, dollars: float) -> bool:
    """Count a step, and set dollars aside for it. False while other calls hold all that is left."""
    _lock(db, meters)
    moment, is_free = now(), True
    midnight = _midnight_after(moment)
    for meter in meters:
        used, held = _reading(db, meter, moment)
        if used >= meter.limit:
            raise Exhausted(meter, midnight)
        is_free &= used + held < meter.limit
    if is_free:
        for meter in meters:
            if meter.counts_dollars:
                own = {"meter": meter.key, "charge_id": call_id, "amount": dollars}
                db.execute(_REMOVE, {"of": meter.key, "id": call_id})  # of a commit that was not heard of
                db.execute(_INSERT, own | {"expires_at": midnight, "held_until": moment + _HELD_FOR})
            else:
                _add(db, meter, 1, midnight + _STEPS_KEPT)
    return is_free


def settle(db: sa.Connection, meters: Sequence[Meter], call_id: str, dollars: float) -> None:
    """Put what a call cost in place of its hold, on the day when it began."""
    _lock(db, meters)
    for meter in meters:
        if expires_at := db.scalar(_REMOVE, {"of": meter.key, "id": call_id}):
            _add(db, meter, dollars, expires_at)


@unwrapped
def forfeit(db: sa.Connection, meters: Sequence[Meter], run_id: str) -> None:
    """Count as spent what a run held when its server died."""
    own = charges.c.meter.in_([meter.key for meter in meters]), charges.c.charge_id.startswith(run_id)
    db.execute(charges.update().where(*own).values(held_until=None))


@unwrapped
def forget_expired(db: sa.Connection) -> None:
    db.execute(charges.delete().where(charges.c.expires_at < now()))


def _reading(db: sa.Connection, meter: Meter, moment: datetime) -> tuple[float, float]:
    used, held = db.execute(_READING, {"of": meter.key, "now": moment}).one()
    return used or 0, held or 0


def _add(db: sa.Connection, meter: Meter, amount: float, expires_at: datetime) -> None:
    """Charges that expire together share a row."""
    charge_id = expires_at.isoformat()
    if not db.execute(_ADD, {"of": meter.key, "id": charge_id, "more": amount}).rowcount:
        own = {"meter": meter.key, "charge_id": charge_id, "amount": amount}
        db.execute(_INSERT, own | {"expires_at": expires_at})


def _lock(db: sa.Connection, meters: Iterable[Meter]) -> None:
    """Until the commit, and always in one order. On SQLite a transaction has the whole file."""
    if db.dialect.name == "postgresql":
        for key in sorted({zlib.crc32(meter.key.encode()) >> 1 for meter in meters}):
            db.execute(_LOCK, {"key": key})


def _midnight_after(moment: datetime) -> datetime:
    return datetime.combine(moment.date() + timedelta(days=1), time(), moment.tzinfo)
