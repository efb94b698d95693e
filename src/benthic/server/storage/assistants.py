"""Assistants: a graph with saved settings, in versions."""

import uuid
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from benthic.db import queries
from benthic.db.queries import Row, first, now
from benthic.server.bodies import AssistantFilter, AssistantSearch, VersionSearch
from benthic.server.storage.database import locking, page, unwrapped
from benthic.server.storage.filters import EVERYTHING, Condition, Scope, containing
from benthic.server.storage.tables import assistant_versions as history
from benthic.server.storage.tables import assistants
from benthic.web.errors import Conflict, NotFound

SETTINGS = ("graph_id", "name", "description", "metadata", "config", "context")
_PUBLIC = sa.select(*(column for column in assistants.c if column.name not in ("is_default", "is_sole")))
_BY_ID = _PUBLIC.where(assistants.c.assistant_id == sa.bindparam("id"))
_NAMESPACE = uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")


def default_id(graph_id: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, graph_id))


def _visible(scope: Scope) -> Condition:
    return assistants.c.is_default | scope.on(assistants.c.metadata)


def ensure_defaults(db: sa.Connection, descriptions: Mapping[str, str | None]) -> list[str]:
    """Give each graph its default assistant. Returns the names that an app's only graph had before."""
    for graph_id, description in descriptions.items():
        settings: Row = {"graph_id": graph_id, "name": graph_id, "description": description}
        settings |= {"metadata": {"created_by": "system"}, "config": {}, "context": {}}
        create(db, EVERYTHING, default_id(graph_id), settings, keep=True, is_default=True)
        for table in (assistants, history):  # the first version is the app's, and later ones are its users'
            original = table.c.assistant_id == default_id(graph_id), table.c.version == 1
            db.execute(table.update().where(*original).values(description=description))
    is_sole = len(descriptions) == 1
    is_served = assistants.c.assistant_id.in_([*map(default_id, descriptions)])
    db.execute(assistants.update().where(is_served).values(is_sole=is_sole))
    former = sa.select(assistants.c.graph_id).where(
        assistants.c.is_sole, assistants.c.graph_id.not_in(list(descriptions))
    )
    return list(db.scalars(former)) if is_sole else []


@unwrapped
def get(db: sa.Connection, scope: Scope, assistant_id: str) -> Row:
    if found := first(db, _BY_ID.where(_visible(scope)) if scope.filter else _BY_ID, {"id": assistant_id}):
        return found
    raise NotFound("Assistant", assistant_id)


def is_default(db: sa.Connection, assistant_id: str) -> bool:
    return bool(
        db.scalar(sa.select(assistants.c.is_default).where(assistants.c.assistant_id == assistant_id))
    )


def create(
    db: sa.Connection, scope: Scope, assistant_id: str, settings: Row, *, keep: bool, is_default: bool = False
) -> Row:
    same = assistants.c.assistant_id == assistant_id
    if queries.count(db, assistants, same):
        if keep and (found := first(db, _PUBLIC.where(same, _visible(scope)))):
            return found
        raise Conflict(f"Assistant {assistant_id} already exists.")
    scope.require(settings["metadata"])
    row = settings | {"assistant_id": assistant_id, "version": 1, "created_at": now()}
    db.execute(assistants.insert(), row | {"updated_at": row["created_at"], "is_default": is_default})
    db.execute(history.insert(), row)
    return get(db, scope, assistant_id)


def update(db: sa.Connection, scope: Scope, assistant_id: str, changes: Row) -> Row:
    db.execute(locking(_BY_ID), {"id": assistant_id})
    current = get(db, scope, assistant_id)
    settings = {name: current[name] for name in SETTINGS} | changes
    settings["metadata"] = current["metadata"] | changes["metadata"]
    version = queries.count(db, history, history.c.assistant_id == assistant_id) + 1
    row = settings | {"assistant_id": assistant_id, "version": version, "created_at": now()}
    db.execute(history.insert(), row)
    return choose_version(db, scope, assistant_id, version)


def choose_version(db: sa.Connection, scope: Scope, assistant_id: str, version: int) -> Row:
    get(db, scope, assistant_id)
    query = history.select().where(history.c.assistant_id == assistant_id, history.c.version == version)
    if not (chosen := first(db, query)):
        raise NotFound("Version", version)
    scope.require(chosen["metadata"])
    changes = {name: chosen[name] for name in SETTINGS} | {"version": version, "updated_at": now()}
    db.execute(assistants.update().where(assistants.c.assistant_id == assistant_id), changes)
    return get(db, scope, assistant_id)


def versions(db: sa.Connection, scope: Scope, assistant_id: str, body: VersionSearch) -> list[Row]:
    get(db, scope, assistant_id)
    wanted = history.c.assistant_id == assistant_id, containing(history.c.metadata, body.metadata)
    return page(db, history.select().where(*wanted), body, history.c.version)


def delete(db: sa.Connection, scope: Scope, assistant_id: str) -> None:
    get(db, scope, assistant_id)
    db.execute(assistants.delete().where(assistants.c.assistant_id == assistant_id))


def _matching(scope: Scope, graphs: Collection[str], body: AssistantFilter) -> list[Condition]:
    conditions = [_visible(scope), containing(assistants.c.metadata, body.metadata)]
    conditions.append(~assistants.c.is_default | assistants.c.graph_id.in_(list(graphs)))
    if body.graph_id:
        conditions.append(assistants.c.graph_id == body.graph_id)
    if body.name:
        conditions.append(assistants.c.name.icontains(body.name, autoescape=True))
    return conditions


def search(db: sa.Connection, scope: Scope, graphs: Collection[str], body: AssistantSearch) -> list[Row]:
    order = assistants.c[body.sort_by], assistants.c.assistant_id
    query = _PUBLIC.where(*_matching(scope, graphs, body))
    return page(db, query, body, *order, ascending=body.sort_order == "asc")


def count(db: sa.Connection, scope: Scope, graphs: Collection[str], body: AssistantFilter) -> int:
    return queries.count(db, assistants, *_matching(scope, graphs, body))
