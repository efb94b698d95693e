"""Rows, and the column types that our tables share."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

Row = dict[str, Any]


def rows(db: sa.Connection, query: sa.Executable, parameters: Row | None = None) -> list[Row]:
    return [dict(row) for row in db.execute(query, parameters).mappings()]


def first(db: sa.Connection, query: sa.Executable, parameters: Row | None = None) -> Row | None:
    return next(iter(rows(db, query, parameters)), None)


def count(db: sa.Connection, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return db.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar_one()


def now() -> datetime:
    return datetime.now(UTC)


class Moment(sa.TypeDecorator[datetime]):
    """Always in UTC: SQLite keeps no zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
