"""The control plane's routes: deployments, revisions and logs."""

import sqlalchemy as sa
from starlette.responses import Response

from benthic.db.queries import Row
from benthic.host import protocol
from benthic.host.api import routing
from benthic.host.api.routing import ControlCall, ControlRoutes
from benthic.host.running.instance import Instance
from benthic.host.store import deployments, logs
from benthic.web.errors import Conflict, Invalid

routes = ControlRoutes()
_ONE = "/v2/deployments/{deployment_id}"


def _described(db: sa.Connection, call: ControlCall, row: Row) -> Row:
    latest = next(iter(deployments.list_revisions(db, row["id"], 1)), None)
    live = call.deployed.live(row["id"])
    url = f"{call.base_url}/agents/{row['slug']}"
    secrets = call.services.vault.open((live.revision if live else row)["secrets"])
    return {
        **{name: row[name] for name in ("id", "name", "created_at", "updated_at")},
        "tenant_id": row["workspace"],
        "status": _status(live),
        "status_message": live and live.problem,
        "url": url,
        "source": "internal_source",
        "source_config": {"deployment_type": row["type"], "custom_url": url},
        "secrets": [{"name": name} for name in sorted(secrets)],
        "active_revision_id": row["live_revision"],
        "latest_revision_id": latest and latest["id"],
        # What LangSmith doesn't say. By it `mda` knows that schedules come with the revision.
        "benthic": {
            "revision": live and live.revision["number"],
            "assistant": live and live.facts.assistant,
            "identity": bool(live and live.facts.has_identity),
            "latest_status": latest and latest["status"],
            "latest_revision": latest and latest["number"],
        },
    }


def _status(live: Instance | None) -> str:
    if not live:
        return "UNUSED"
    return "READY" if live.is_up else "DOWN" if live.problem else "STARTING"


def _get(db: sa.Connection, call: ControlCall, deployment_id: str) -> Row:
    return _described(db, call, deployments.get(db, call.workspace, deployment_id))


def _revision(call: ControlCall, row: Row) -> Row:
    build = call.deployed.get(call.workspace, row["deployment_id"]).build(row["build"])
    return {
        **{name: row[name] for name in ("id", "number", "restores", "status", "created_at", "updated_at")},
        "status_message": row["problem"],
        "source": "internal_source",
        "source_revision_config": {"source_tarball_path": row["build"]},
        "secrets": [{"name": name} for name in sorted(call.services.vault.open(row["secrets"]))],
        "restorable": row["status"] == protocol.DEPLOYED and build.app.is_dir(),
    }


@routes.on("GET", "/v2/deployments")
def list_deployments(call: ControlCall, body: routing.DeploymentSearch) -> Row:
    with call.services.store.engine.begin() as db:
        found = deployments.search(db, call.workspace, **body.model_dump())
        return {
            "resources": [_described(db, call, row) for row in found],
            "offset": body.offset + len(found),
        }


@routes.on("POST", "/v2/deployments")
async def create_deployment(call: ControlCall, body: routing.DeploymentCreate) -> Row:
    row = await call.deployed.create(
        call.workspace, body.name, body.source_config.deployment_type, body.values()
    )
    return await call.services.store.run(_described, call, row)


@routes.on("GET", _ONE)
def get_deployment(call: ControlCall, deployment_id: str) -> Row:
    return call.services.store.transact(_get, call, deployment_id)


@routes.on("PATCH", _ONE)
async def deploy(call: ControlCall, deployment_id: str, body: routing.DeploymentPatch) -> Row:
    """Makes a revision. What the request leaves out, the code or the secrets, stays as it is."""
    store, deployment = call.services.store, call.deployed.get(call.workspace, deployment_id)
    row = await store.run(deployments.get, call.workspace, deployment_id)
    if body.source_revision_config:
        build = body.source_revision_config.source_tarball_path
    elif deployment.live and body.secrets is not None:
        build = deployment.live.revision["build"]
    else:
        raise Invalid("Name an upload in source_revision_config.source_tarball_path.")
    sealed = None if body.secrets is None else call.services.vault.seal(body.values())
    revision = await deployment.submit(build, sealed)
    return await store.run(_described, call, row) | {"latest_revision_id": revision["id"]}


@routes.on("DELETE", _ONE)
async def delete_deployment(call: ControlCall, deployment_id: str) -> Response:
    await call.deployed.delete(call.deployed.get(call.workspace, deployment_id))
    return Response(status_code=204)


@routes.on("GET", f"{_ONE}/revisions")
def list_revisions(call: ControlCall, deployment_id: str, body: routing.ListQuery) -> Row:
    call.deployed.get(call.workspace, deployment_id)
    found = call.services.store.transact(deployments.list_revisions, deployment_id, body.limit, body.offset)
    return {"resources": [_revision(call, row) for row in found], "offset": body.offset + len(found)}


@routes.on("GET", _ONE + "/revisions/{revision_id}")
def get_revision(call: ControlCall, deployment_id: str, revision_id: str) -> Row:
    call.deployed.get(call.workspace, deployment_id)
    return _revision(call, call.services.store.transact(deployments.get_revision, deployment_id, revision_id))


@routes.on("POST", _ONE + "/revisions/{revision_id}/redeploy")
async def redeploy(call: ControlCall, deployment_id: str, revision_id: str) -> Row:
    """Restore a revision, but with the live secrets: its own may have been replaced because they leaked."""
    deployment = call.deployed.get(call.workspace, deployment_id)
    old = await call.services.store.run(deployments.get_revision, deployment_id, revision_id)
    if old["status"] != protocol.DEPLOYED:
        raise Conflict(f"Revision {old['number']} never went live, so it can't be restored.")
    new = await deployment.submit(old["build"], None, old["restores"] or old["number"])
    return _revision(call, new)


@routes.on("GET", f"{_ONE}/activity")
async def activity(call: ControlCall, deployment_id: str) -> Row:
    return (await call.deployed.get(call.workspace, deployment_id).activity()).model_dump(mode="json")


@routes.on("POST", "/v1/projects/{deployment_id}/revisions/{revision_id}/build_logs")
def build_logs(call: ControlCall, deployment_id: str, revision_id: str, body: logs.Query) -> Row:
    return _logs(call, deployment_id, revision_id, "build", body)


@routes.on(
    "POST",
    "/v1/projects/{deployment_id}/deploy_logs",
    "/v1/projects/{deployment_id}/revisions/{revision_id}/deploy_logs",
)
def deploy_logs(
    call: ControlCall, deployment_id: str, body: logs.Query, revision_id: str | None = None
) -> Row:
    return _logs(call, deployment_id, revision_id, "deploy", body)


def _logs(call: ControlCall, deployment_id: str, revision_id: str | None, kind: str, body: logs.Query) -> Row:
    call.deployed.get(call.workspace, deployment_id)
    with call.services.store.engine.begin() as db:
        newest = logs.newest_id(db, deployment_id, kind)
        one_more = body.model_copy(update={"limit": body.limit + 1})
        found = logs.read(db, deployment_id, revision_id, kind, one_more)
        cut = logs.last_cut(db, deployment_id, revision_id, kind, body)
    lines = [
        {
            "id": str(row["id"]),
            "timestamp": int(row["time"].timestamp() * 1000),
            "revision": row["number"],
            **{name: row[name] for name in ("level", "message", "run_id")},
        }
        for row in found[: body.limit]
    ]
    has_more = len(found) > body.limit
    seen = [row["id"] for row in found[: body.limit]]
    return {
        "logs": lines,
        "next_offset": lines[-1]["id"] if lines else None,
        # What LangSmith doesn't say.
        "has_more": has_more,
        "follow_offset": str(seen[-1] if has_more and body.order == "asc" else max([newest, *seen])),
        "cut": cut and {"level": cut["level"], "until": cut["until"]},
    }
