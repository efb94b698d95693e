"""Turns a request for a run into a row for the queue, with the caller's permission."""

from datetime import timedelta
from uuid import UUID, uuid4

from uuid_utils import uuid7

from benthic.db.queries import Row, now
from benthic.server import access
from benthic.server.access import CallerAccess
from benthic.server.bodies import RunCreate
from benthic.server.graphs import Graphs, merged, unreserved
from benthic.server.running.quotas import Quotas
from benthic.server.storage import assistants, threads
from benthic.server.storage.database import Database
from benthic.server.storage.filters import EVERYTHING
from benthic.server.storage.runs import NewRun, Run
from benthic.web.errors import Invalid


class Admission:
    def __init__(self, database: Database, graphs: Graphs, thread_ttl: Row, quotas: Quotas) -> None:
        self._quotas = quotas
        self._thread_ttl = thread_ttl
        self._database = database
        self._graphs = graphs

    def assistant_id(self, name: str) -> str:
        """A graph's name stands for its default assistant."""
        if name in self._graphs.sources:
            return assistants.default_id(name)
        try:
            return str(UUID(name))
        except ValueError:
            known = ", ".join(self._graphs.sources)
            raise Invalid(
                f"Invalid assistant '{name[:100]}'. Give an assistant's id, or one of: {known}."
            ) from None

    async def assistant(self, caller: CallerAccess, name: str) -> Row:
        assistant_id, scope = self.assistant_id(name), EVERYTHING
        graph_ids = [*self._graphs.sources, *self._graphs.former_names]
        if assistant_id not in map(assistants.default_id, graph_ids):  # a default one is open to all
            scope = await caller.authorize(
                "assistants", "read", {"assistant_id": assistant_id, "metadata": {}}
            )
        assistant = await self._database.run(assistants.get, scope, assistant_id)
        return assistant | {"graph_id": self._graphs.check(assistant["graph_id"])}

    async def admit(
        self,
        caller: CallerAccess,
        thread_id: str | None,
        body: RunCreate,
        cron_id: str | None = None,
        *,
        is_declared: bool = False,
    ) -> NewRun:
        if not is_declared:  # the input of the app's own crons is its author's
            self._quotas.check_run(caller.user, body)
        assistant = await self.assistant(caller, body.assistant_id)
        config, context = merged(assistant["config"], assistant["context"], body.config.given(), body.context)
        stateless = thread_id is None
        thread_id = thread_id or str(uuid4())
        ids = {"run_id": str(uuid7()), "thread_id": thread_id, "assistant_id": assistant["assistant_id"]}
        passed_on = (
            "input",
            "stream_mode",
            "interrupt_before",
            "interrupt_after",
            "durability",
            "strict_resume",
            "webhook",
        )
        value: Row = ids | {
            "status": "pending",
            "metadata": unreserved(body.metadata),
            "multitask_strategy": body.multitask_strategy,
            "prevent_insert_if_inflight": body.multitask_strategy == "reject",
            "if_not_exists": "create" if stateless else body.if_not_exists,
            "after_seconds": body.after_seconds,
            "kwargs": {
                **{name: getattr(body, name) for name in passed_on},
                "command": body.command and body.command.model_dump(),
                "config": config,
                "context": context,
                "checkpoint": body.address(),
                "subgraphs": body.stream_subgraphs,
            },
        }
        scope = await caller.authorize("threads", "create_run", value)
        new_thread = None
        if stateless or (
            body.if_not_exists == "create" and not await self._database.run(threads.exists, thread_id)
        ):
            creation: Row = {
                "thread_id": thread_id,
                "metadata": dict(value["metadata"]),
                "if_exists": "do_nothing",
            }
            (await caller.authorize("threads", "create", creation)).require(creation["metadata"])
            new_thread = {
                "metadata": creation["metadata"],
                **self._thread_ttl,
                "hidden": stateless and body.on_completion == "delete",
            }
        moment = now()
        columns: Run = {
            "run_id": ids["run_id"],
            "thread_id": thread_id,
            "assistant_id": ids["assistant_id"],
            "cron_id": cron_id,
            "cancel_action": None,
            "error": None,
            "graph_id": assistant["graph_id"],
            "status": "pending",
            "multitask_strategy": body.multitask_strategy,
            "cancel_reason": None,
            "claims": 0,
            "attempt": 0,
            "start_at": moment + timedelta(seconds=body.after_seconds),
            "created_at": moment,
            "updated_at": moment,
            "caller": access.stored(caller.user),
            "metadata": value["metadata"]
            | {"graph_id": assistant["graph_id"], "assistant_id": ids["assistant_id"]},
            "kwargs": value["kwargs"] | {"temporary": bool(new_thread and new_thread["hidden"])},
            "webhook": value["kwargs"].get("webhook") or None,
        }
        return NewRun(columns, scope, new_thread, self._quotas.meters(caller.user))
