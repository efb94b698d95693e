"""Routes for crons."""

from uuid import uuid4

from starlette.responses import Response

from benthic.db.queries import Row
from benthic.server import access, bodies
from benthic.server.api.routing import ApiCall, ApiRoutes, paged
from benthic.server.api.runs import admit, take_headers
from benthic.server.running.schedules import PAYLOAD, TIMING, cron_columns, run_request
from benthic.server.storage import crons, threads
from benthic.server.storage.filters import Scope
from benthic.web.errors import Conflict
from benthic.web.routing import no_content

routes = ApiRoutes()


async def _check_may_run(call: ApiCall, cron: Row) -> None:
    """Refuses now what would be refused at every tick."""
    run = await admit(call, cron["thread_id"], run_request(cron))
    if cron["thread_id"]:
        await call.database.run(threads.head, run.scope, cron["thread_id"])


@routes.on("POST", "/runs/crons", "/threads/{thread_id}/runs/crons")
async def create_cron(call: ApiCall, body: bodies.CronCreate, thread_id: str | None = None) -> Row:
    user = call.caller.user
    cron = cron_columns(str(uuid4()), call.admission.assistant_id(body.assistant_id), thread_id, body)
    value = cron | {"user_id": user and user.identity}
    scope = await call.caller.authorize("crons", "create", value)
    cron |= {"metadata": value["metadata"], "payload": value["payload"], "declared": False}
    take_headers(call, cron["payload"])
    await _check_may_run(call, cron)
    cron = await call.database.run(crons.create, scope, cron | {"caller": access.stored(user)})
    await call.services.reschedule(cron["cron_id"])
    return crons.public(cron)


async def _may_search(call: ApiCall, body: bodies.CronFilter) -> Scope:
    if body.assistant_id is not None:
        body.assistant_id = call.admission.assistant_id(body.assistant_id)
    return await call.authorize("crons", "search", **{"limit": 0, "offset": 0} | body.model_dump())


@routes.on("POST", "/runs/crons/search")
async def search_crons(call: ApiCall, body: bodies.CronSearch) -> Response:
    scope = await _may_search(call, body)
    return paged([crons.public(cron) for cron in await call.database.run(crons.search, scope, body)], body)


@routes.on("POST", "/runs/crons/count")
async def count_crons(call: ApiCall, body: bodies.CronFilter) -> int:
    scope = await _may_search(call, body)
    return await call.database.run(crons.count, scope, body)


@routes.on("GET", "/runs/crons/{cron_id}")
async def get_cron(call: ApiCall, cron_id: str) -> Row:
    scope = await call.authorize("crons", "read", cron_id=cron_id)
    return crons.public(await call.database.run(crons.get, scope, cron_id))


async def _changeable(call: ApiCall, scope: Scope, cron_id: str) -> Row:
    cron = await call.database.run(crons.get, scope, cron_id)
    if cron["declared"]:
        raise Conflict("The app declares this cron. Change it in the app's source.")
    return cron


@routes.on("PATCH", "/runs/crons/{cron_id}")
async def update_cron(call: ApiCall, cron_id: str, body: bodies.CronUpdate) -> Row:
    """The cron then runs as whoever changed it, so that nobody can put words in another's mouth."""
    payload = body.model_dump(include=PAYLOAD, exclude_unset=True)
    value: Row = {
        "cron_id": cron_id,
        "schedule": body.schedule,
        "payload": payload,
        "metadata": body.metadata,
    }
    scope = await call.caller.authorize("crons", "update", value)
    cron = await _changeable(call, scope, cron_id)
    changes = body.model_dump(include=TIMING, exclude_unset=True)
    changes |= {name: cron[name] | value[name] for name in ("payload", "metadata")}
    take_headers(call, changes["payload"])
    await _check_may_run(call, cron | changes)
    cron = await call.database.run(
        crons.update, scope, cron_id, changes | {"caller": access.stored(call.caller.user)}
    )
    await call.services.reschedule(cron["cron_id"])
    return crons.public(cron)


@routes.on("DELETE", "/runs/crons/{cron_id}")
async def delete_cron(call: ApiCall, cron_id: str) -> Response:
    scope = await call.authorize("crons", "delete", cron_id=cron_id)
    await _changeable(call, scope, cron_id)
    await call.database.run(crons.delete, scope, cron_id)
    await call.services.reschedule(cron_id)
    return no_content()
