"""The control plane's routes for run records, which a deployment's live revision reads from its tables."""

from uuid import UUID

from pydantic import BaseModel

from benthic.db.queries import Row
from benthic.host.api.proxy import AgentDown
from benthic.host.api.routing import ControlCall, ControlRoutes
from benthic.host.running.activity import RevisionSilent, RevisionTooOld, ask
from benthic.server.records.queries import RunsQuery, UsageQuery
from benthic.web.errors import Conflict, NotFound

routes = ControlRoutes()
_ONE = "/v2/deployments/{deployment_id}"


@routes.on("GET", f"{_ONE}/runs")
async def list_runs(call: ControlCall, deployment_id: str, body: RunsQuery) -> Row:
    return await _read(call, deployment_id, "runs", body)


@routes.on("GET", _ONE + "/runs/{run_id}")
async def get_run(call: ControlCall, deployment_id: str, run_id: str) -> Row:
    try:
        run_id = str(UUID(run_id))
    except ValueError:
        raise NotFound("Run", run_id[:100]) from None
    if not (record := await _read(call, deployment_id, f"runs/{run_id}")):
        raise NotFound("Run", run_id)
    return record


@routes.on("GET", f"{_ONE}/usage")
async def usage(call: ControlCall, deployment_id: str, body: UsageQuery) -> Row:
    return await _read(call, deployment_id, "usage", body)


async def _read(call: ControlCall, deployment_id: str, path: str, query: BaseModel | None = None) -> Row:
    deployment = call.deployed.get(call.workspace, deployment_id)
    name, live = deployment.name, deployment.live
    if not live:
        raise Conflict(f"{name} has no live revision, so it has no runs yet. `mda list {name}` says why.")
    parameters = query.model_dump(mode="json", exclude_none=True) if query else {}
    try:
        with live.asking():
            return await ask(live.transport, live.operator_secret, path, parameters)
    except RevisionTooOld:
        raise Conflict(
            f"Revision {live.revision['number']} of {name} was built by a Benthic that keeps no records of "
            "runs. Deploy again."
        ) from None
    except RevisionSilent:
        raise AgentDown(
            f"{name} is not answering, and only it can read its records, which are kept. "
            f"If it isn't just restarting, `mda logs {name}` says why."
        ) from None
