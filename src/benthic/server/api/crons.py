"""Routes for crons."""

from uuid import uuid4

from starlette.responses import Response

from benthic.db.queries import Row
from benthic.server import bodies, users
from benthic.server.api.routing import Call, Routes, paged
from benthic.server.running.schedules import PAYLOAD, TIMING, cron_columns, run_request
from benthic.server.storage import crons, threads
from benthic.server.storage.filters import Scope
from benthic.web.errors import Conflict
from benthic.web.routing import no_content

routes = Routes()


async def _check_may_run(call: Call, cron: Row) -> None:
    """Refuses now what would be refused at every tick."""
    run = await call.admission.admit(call.caller, cron["thread_id"], run_request(cron))
    if cron["thread_id"]:
        await call.database.run(threads.head, run.scope, cron["thread_id"])


@routes.on("POST", "/runs/crons", "/threads/{thread_id}/runs/crons")
async def create_cron(call: Call, asked: bodies.CronCreate, thread_id: str | None = None) -> Row:
    user = call.caller.user
    cron = cron_columns(str(uuid4()), call.admission.assistant_id(asked.assistant_id), thread_id, asked)
    value = cron | {"user_id": user and user.identity}
    scope = await call.caller.authorize("crons", "create", value)
    cron |= {"metadata": value["metadata"], "payload": value["payload"], "declared": False}
    await _check_may_run(call, cron)
    cron = await call.database.run(crons.create, scope, cron | {"caller": users.stored(user)})
    await call.services.reschedule(cron["cron_id"])
    return crons.public(cron)


async def _may_search(call: Call, asked: bodies.CronFilter) -> Scope:
    asked.assistant_id = asked.assistant_id and call.admission.assistant_id(asked.assistant_id)
    return await call.authorize("crons", "search", **{"limit": 0, "offset": 0} | asked.model_dump())


@routes.on("POST", "/runs/crons/search")
async def search_crons(call: Call, asked: bodies.CronSearch) -> Response:
    scope = await _may_search(call, asked)
    return paged([crons.public(cron) for cron in await call.database.run(crons.search, scope, asked)], asked)


@routes.on("POST", "/runs/crons/count")
async def count_crons(call: Call, asked: bodies.CronFilter) -> int:
    scope = await _may_search(call, asked)
    return await call.database.run(crons.count, scope, asked)


@routes.on("GET", "/runs/crons/{cron_id}")
async def get_cron(call: Call, cron_id: str) -> Row:
    scope = await call.authorize("crons", "read", cron_id=cron_id)
    return crons.public(await call.database.run(crons.get, scope, cron_id))


async def _changeable(call: Call, scope: Scope, cron_id: str) -> Row:
    cron = await call.database.run(crons.get, scope, cron_id)
    if cron["declared"]:
        raise Conflict("The app declares this cron. Change it in the app's source.")
    return cron


@routes.on("PATCH", "/runs/crons/{cron_id}")
async def update_cron(call: Call, cron_id: str, asked: bodies.CronUpdate) -> Row:
    """The cron then runs as whoever changed it, so that nobody can put words in another's mouth."""
    payload = asked.model_dump(include=PAYLOAD, exclude_unset=True)
    value: Row = {
        "cron_id": cron_id,
        "schedule": asked.schedule,
        "payload": payload,
        "metadata": asked.metadata,
    }
    scope = await call.caller.authorize("crons", "update", value)
    cron = await _changeable(call, scope, cron_id)
    changes = asked.model_dump(include=TIMING, exclude_unset=True)
    changes |= {name: cron[name] | value[name] for name in ("payload", "metadata")}
    await _check_may_run(call, cron | changes)
    cron = await call.database.run(
        crons.update, scope, cron_id, changes | {"caller": users.stored(call.caller.user)}
    )
    await call.services.reschedule(cron["cron_id"])
    return crons.public(cron)


@routes.on("DELETE", "/runs/crons/{cron_id}")
async def delete_cron(call: Call, cron_id: str) -> Response:
    scope = await call.authorize("crons", "delete", cron_id=cron_id)
    await _changeable(call, scope, cron_id)
    await call.database.run(crons.delete, scope, cron_id)
    await call.services.reschedule(cron_id)
    return no_content()
