"""Makes LangSmith's managed crons those of the project. `mda host` does that itself, as it switches."""

from collections.abc import Sequence

from benthic.base.errors import BenthicError
from benthic.managed.identity.caller import SCHEDULER
from benthic.mda.deploying.control_plane import ControlPlaneClient, Json, agent_url
from benthic.web.client import JsonClient

_PAGE = 100


def reconcile(
    plane: ControlPlaneClient, deployment: Json, wanted: Sequence[Json], operator_secret: str | None
) -> int:
    """Returns how many it replaced. The new are made first, so that a failure leaves no schedule missing."""
    if not (url := agent_url(deployment)):
        raise BenthicError(
            "The deployment has no URL yet, so its schedules weren't set. Re-run `mda deploy`."
        )
    as_scheduler = {"x-mda-operator-secret": operator_secret, "x-mda-actor-id": SCHEDULER.actor}
    agent = JsonClient(
        url, {**plane.headers, "x-auth-scheme": "langsmith", **(as_scheduler if operator_secret else {})}
    )
    stale = _managed_crons(agent)
    for cron in wanted:
        body = {name: value for name, value in cron.items() if name not in ("name", "user", "thread_id")}
        if thread := cron.get("thread_id"):
            agent.send("POST", "/threads", json={"thread_id": thread, "if_exists": "do_nothing"})
        agent.send("POST", f"/threads/{thread}/runs/crons" if thread else "/runs/crons", json=body)
    for cron_id in stale:
        agent.send("DELETE", f"/runs/crons/{cron_id}", expect=(404,))
    return len(stale)


def _managed_crons(agent: JsonClient) -> list[str]:
    seen: dict[str, Json] = {}
    search = {"metadata": {"mda_managed": True}, "limit": _PAGE, "sort_by": "created_at", "sort_order": "asc"}
    while True:
        offset = len(seen)
        page = agent.json("POST", "/runs/crons/search", json=search | {"offset": offset})
        seen |= {cron["cron_id"]: cron for cron in page}
        if (
            len(seen) < offset + _PAGE
        ):  # checked again, lest a server that ignores the filter lose others' crons
            return [key for key, cron in seen.items() if (cron.get("metadata") or {}).get("mda_managed")]
