"""Calls to the control plane, and following a revision until it is live."""

import argparse
import itertools
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.base.storage import write_private
from benthic.host import protocol
from benthic.host.protocol import MAX_ARCHIVE_BYTES, dashboard_path
from benthic.mda.compiler.project import is_project, work_folder
from benthic.mda.compiler.versions import clash_advice
from benthic.mda.deploying.target import Target, Variables, choose_target, deployment_name
from benthic.settings.config import read_json
from benthic.web.client import ApiUnreachable, JsonClient, Refused

Json = dict[str, Any]
_PAGE = 100
_LAST_NAME = "deployed.json"
WAIT_SECONDS = 3600
_OUTAGE_SECONDS = 60
_LOG_LINES = 40


class ControlPlaneClient:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.headers = {"x-api-key": target.key, "x-tenant-id": target.tenant}
        self._api = JsonClient(target.url, self.headers)
        self.langsmith = JsonClient(target.hub_url, self.headers)  # the hub and the workspace

    def deployments(self, **filters: str) -> list[Json]:
        try:
            return self._all("/v2/deployments", filters)
        except Refused as error:
            if error.status == 404:
                raise BenthicError(
                    f"There is no control plane at {self.target.url}. Check the address."
                ) from error
            if error.status in (401, 403) and self.target.is_cloud:
                raise BenthicError(
                    f"{error}\nConfirm that the API key belongs to a workspace with beta access. "
                    "An organization's key also needs --tenant-id."
                ) from error
            raise

    def find(self, name: str) -> Json | None:
        return next((each for each in self.deployments(name_contains=name) if each["name"] == name), None)

    def get(self, deployment: Json) -> Json:
        return dict(self._api.json("GET", _path(deployment)))

    def create(self, name: str, kind: str, secrets: Mapping[str, str], *, is_managed: bool) -> Json:
        body = {
            "name": name,
            "source": "internal_source",
            "source_config": {"deployment_type": kind},
            "source_revision_config": {},
            "managed_deep_agent": is_managed,
            "secrets": _listed(secrets),
        }
        return dict(self._api.json("POST", "/v2/deployments", json=body))

    def delete(self, deployment: Json) -> None:
        self._api.send("DELETE", _path(deployment))

    def upload(self, deployment: Json, archive: IO[bytes]) -> str:
        """The storage behind the URL is another party, so it gets no key."""
        place = self._api.json(
            "POST", f"{_path(deployment)}/upload-url", json={"supports_upload_headers": True}
        )
        headers = {
            "content-type": "application/gzip",
            **(place.get("upload_headers") or {"x-goog-content-length-range": f"0,{MAX_ARCHIVE_BYTES}"}),
            "content-length": str(os.fstat(archive.fileno()).st_size),
        }
        url = urlsplit(place["upload_url"])
        storage = JsonClient(f"{url.scheme}://{url.netloc}", {})
        storage.send("PUT", place["upload_url"], content=archive, headers=headers, timeout=600)
        return str(place["object_path"])

    def start_revision(
        self, deployment: Json, object_path: str, secrets: Mapping[str, str], *, is_managed: bool
    ) -> Json:
        body = {
            "revision_source": "internal_source",
            "source_revision_config": {
                "source_tarball_path": object_path,
                "langgraph_config_path": "langgraph.json",
            },
            "managed_deep_agent": is_managed,
            "secrets": _listed(secrets),
        }
        updated = self._api.json("PATCH", _path(deployment), json=body) or {}
        made = updated.get("latest_revision_id")
        # The newest could be that of someone else who deploys at the same moment.
        if made and made != deployment.get("latest_revision_id"):
            return self.revision(deployment, made)
        return self.latest_revision(deployment)

    def redeploy(self, deployment: Json, revision: Json) -> Json:
        made = self._api.json("POST", f"{_path(deployment)}/revisions/{revision['id']}/redeploy")
        return dict(made) if made and made.get("id") else self.latest_revision(deployment)

    def latest_revision(self, deployment: Json) -> Json:
        page = self._api.json("GET", f"{_path(deployment)}/revisions", params={"limit": 1})
        if page["resources"]:
            return dict(page["resources"][0])
        raise BenthicError(f"{deployment['name']} has no revision yet.")

    def revisions(self, deployment: Json) -> list[Json]:
        """The newest first."""
        return self._all(f"{_path(deployment)}/revisions", {})

    def revision(self, deployment: Json, revision_id: str) -> Json:
        return {"id": revision_id, **self._api.json("GET", f"{_path(deployment)}/revisions/{revision_id}")}

    def named_revision(self, deployment: Json, wanted: str) -> Json:
        revisions = self.revisions(deployment)
        found = [each for each in revisions if str(each.get("number")) == wanted]
        found = found or [each for each in revisions if len(wanted) >= 8 and each["id"].startswith(wanted)]
        if not found:
            name = deployment["name"]
            raise BenthicError(f"{name} has no revision {wanted}. See `mda list {name}{self.target.flags}`.")
        return found[0]

    def log_page(self, deployment: Json, revision: Json | None, kind: str, **query: object) -> Json:
        within = f"/revisions/{revision['id']}" if revision else ""
        reply = self._api.json("POST", f"/v1/projects/{deployment['id']}{within}/{kind}_logs", json=query)
        return {**reply, "logs": reply.get("logs") or []}

    def workspace_secrets(self) -> set[str]:
        return {each["key"] for each in self.langsmith.json("GET", "/api/v1/workspaces/current/secrets")}

    def dashboard(self, deployment: Json) -> str:
        workspace = deployment.get("tenant_id") or self.target.tenant or "-"
        return self.target.dashboard_url + dashboard_path(workspace, deployment["id"])

    def _all(self, path: str, filters: Mapping[str, str]) -> list[Json]:
        found: dict[str, Json] = {}
        for offset in itertools.count(0, _PAGE):
            reply = self._api.json("GET", path, params={**filters, "limit": _PAGE, "offset": offset})
            if not (isinstance(reply, dict) and "resources" in reply):
                raise BenthicError(f"There is no control plane at {self.target.url}. Check the address.")
            found |= {each["id"]: each for each in reply["resources"]}
            if len(found) < offset + _PAGE:
                break
        return list(found.values())


def _path(deployment: Json) -> str:
    return f"/v2/deployments/{deployment['id']}"


def _listed(secrets: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in secrets.items()]


def agent_url(deployment: Json) -> str | None:
    return deployment.get("url") or (deployment.get("source_config") or {}).get("custom_url")


def is_own_host(deployment: Json) -> bool:
    return "benthic" in deployment


def label(revision: Json) -> str:
    return str(revision.get("number") or revision["id"][:8])


def remember_name(root: Path, name: str) -> None:
    """Note what the project was deployed as, unless it is read-only."""
    with suppress(OSError):
        record = {"format": 1, "project": str(root), "name": name}
        write_private(work_folder(root) / _LAST_NAME, json.dumps(record))


def _last_name(root: Path) -> str | None:
    """A record that came with a copy of the project is of another's deployment."""
    record = read_json(root / ".mda" / _LAST_NAME)
    is_ours = (record.values.get("format"), record.values.get("project")) == (1, str(root))
    return record.get("name", str) if is_ours else None


def open_deployment(args: argparse.Namespace) -> tuple[ControlPlaneClient, Json]:
    """The one that the command line names, by its name or by its project's folder."""
    folder = Path(args.name or ".")
    in_project = is_project(folder)
    if not (args.name or in_project):
        raise BenthicError("Name a deployment, or run this in its project's folder. `mda list` shows them.")
    name = deployment_name(Path(os.path.abspath(folder)).name if in_project else args.name)
    plane = ControlPlaneClient(choose_target(args, Variables(folder if in_project else Path())))
    deployment = plane.find(name)
    if not deployment and in_project and (last := _last_name(folder.resolve())) not in (None, name):
        warn(f"note: this project was last deployed as {last}.")
        deployment = plane.find(name := str(last))
    if not deployment:
        raise BenthicError(
            f"{plane.target.url} has no deployment named {name}. See `mda list{plane.target.flags}`."
        )
    return plane, deployment


def await_revision(plane: ControlPlaneClient, deployment: Json, revision: Json) -> None:
    began = heard = time.monotonic()
    name, shown = deployment["name"] + plane.target.flags, None
    try:
        while True:
            if (status := revision.get("status")) != shown:
                say(f"        {(shown := status)} after {time.monotonic() - began:.0f} s")
            if status == protocol.DEPLOYED:
                if is_own_host(deployment) and (note := revision.get("status_message")):
                    warn(f"note: {note}")
                return
            if status in protocol.FAILED:
                raise _failure(plane, deployment, revision)
            if time.monotonic() > began + WAIT_SECONDS:
                raise BenthicError(f"Still {status} after an hour. It goes on; see `mda list {name}`.")
            time.sleep(3 if plane.target.is_cloud else 0.25)
            try:
                revision, heard = plane.revision(deployment, revision["id"]), time.monotonic()
            except (ApiUnreachable, Refused) as error:
                is_final = isinstance(error, Refused) and error.status < 500
                if is_final or time.monotonic() > heard + _OUTAGE_SECONDS:
                    raise
    except KeyboardInterrupt:
        warn(f"\nStopped waiting. The revision goes on; see `mda list {name}`.")
        raise


def _failure(plane: ControlPlaneClient, deployment: Json, revision: Json) -> BenthicError:
    status, problem = revision["status"], revision.get("status_message") or ""
    kind = "deploy" if status == protocol.DEPLOY_FAILED else "build"
    with suppress(BenthicError):  # the failure matters more than its log
        page = plane.log_page(deployment, revision, kind, order="desc", limit=_LOG_LINES)
        lines = [each["message"] for each in page["logs"]]
        if lines := [line for line in reversed(lines) if line != problem]:
            problem += clash_advice("\n".join(lines))
            warn(f"\nThe end of its {kind} log:")
            warn("".join(f"  {part}\n" for line in lines for part in line.splitlines()))
    unchanged = is_own_host(deployment) and deployment.get("active_revision_id")
    return BenthicError(
        f"Revision {label(revision)} reached {status}. {problem}".strip()
        + ("\nNothing has changed: the earlier revision is still live." if unchanged else "")
        + f"\nIts logs are at {plane.dashboard(deployment)}"
    )
