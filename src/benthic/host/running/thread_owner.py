"""Whose thread a run was in, so that the dashboard can open it as that actor, or say why it can't."""

import sqlalchemy as sa

from benthic.db.queries import Row, first
from benthic.managed.identity.caller import BACKEND, Caller
from benthic.server.storage.tables import run_records, threads


def thread_of(db: sa.Connection, run_id: str) -> Row:
    """Name only a trusted backend's actor, as whom an operator may chat anyway.

    A thread has only a hash of its owner, and a record has TENANT/ACTOR, where either may hold a slash.
    """
    joined = run_records.join(threads, threads.c.thread_id == run_records.c.thread_id)
    query = sa.select(run_records.c.caller, threads.c.metadata).select_from(joined)
    if not (found := first(db, query.where(run_records.c.run_id == run_id))):
        return {"exists": False}
    name = found["caller"] or ""
    splits = [Caller(BACKEND, name[at + 1 :], name[:at]) for at, each in enumerate(name) if each == "/"]
    for caller in (Caller(BACKEND, name), *splits):
        if found["metadata"].get("owner") in (caller.key("actor"), caller.key("tenant")):
            return {"exists": True, "actor": caller.actor, "tenant": caller.tenant}
    return {"exists": True}
