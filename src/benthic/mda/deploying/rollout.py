"""Follows a revision until it is live, and shows its log if it fails."""

import time
from contextlib import suppress

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.host import protocol
from benthic.mda.deploying.control_plane import ControlPlaneClient, Json, is_own_host, label
from benthic.web.client import ApiUnreachable, Refused

WAIT_SECONDS = 3600
_OUTAGE_SECONDS = 60
_LOG_LINES = 40


def await_revision(plane: ControlPlaneClient, deployment: Json, revision: Json) -> None:
    began = heard = time.monotonic()
    name, shown = deployment["name"] + plane.target.flags, None
    try:
        while True:
            if (status := revision.get("status")) != shown:
                say(f"        {(shown := status)} after {time.monotonic() - began:.0f} s")
            if status == protocol.DEPLOYED:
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
        lines = [
            each["message"] for each in plane.logs(deployment, revision, kind, order="desc", limit=_LOG_LINES)
        ]
        if lines := [line for line in reversed(lines) if line != problem]:
            warn(f"\nThe end of its {kind} log:")
            warn("".join(f"  {part}\n" for line in lines for part in line.splitlines()))
    unchanged = is_own_host(deployment) and deployment.get("active_revision_id")
    return BenthicError(
        f"Revision {label(revision)} reached {status}. {problem}".strip()
        + ("\nNothing has changed: the earlier revision is still live." if unchanged else "")
        + f"\nIts logs are at {plane.dashboard(deployment)}"
    )
