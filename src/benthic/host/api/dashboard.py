"""The dashboard's pages, its sign-in, and its chat page. Its data comes from the control plane's routes."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from benthic.db.queries import Row
from benthic.host import protocol
from benthic.host.api import proxy
from benthic.host.api.routing import (
    DASHBOARD,
    ControlCall,
    ControlRoutes,
    Handler,
    authenticate,
    cookie_name,
    input_of,
    refuse_other_sites,
)
from benthic.host.pages import page_file
from benthic.host.store import accounts, repos
from benthic.hub.store import NoSuchCommit
from benthic.managed.context import INSTRUCTIONS, SKILLS
from benthic.web.errors import NotFound, Unauthenticated

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_DEPLOYMENT = protocol.dashboard_path("{workspace}", "{deployment_id}")
_CHAT = f"{_DEPLOYMENT}/chat/"
_SHOWN_CHARACTERS = 100_000
data_routes = ControlRoutes()


def _page(page: str) -> Handler:
    """Without a session, the same address shows the sign-in, so that a link works after it."""

    async def respond(request: Request) -> Response:
        try:
            await authenticate(request)
        except Unauthenticated:
            response = page_file("dashboard_page", "sign-in.html")
            response.status_code = 401
            return response
        return page_file(page, "index.html")

    return respond


async def _elsewhere(request: Request) -> Response:
    """Whoever shortens or mistypes an address of the dashboard gets the nearest page."""
    path = request.scope["path"]
    if path.startswith(f"{DASHBOARD}api/"):
        raise NotFound("Path", ascii(path))
    if found := re.match(r"(/o/[\w-]+/host/deployments/[\w-]+)/(chat$)?", path, re.ASCII):
        return RedirectResponse(found[1] + ("/chat/" if found[2] else ""))
    return RedirectResponse(DASHBOARD)


async def _sign_in(request: Request) -> Response:
    refuse_other_sites(request)
    sent = await input_of(request)
    key = str(sent.get("key", "")).strip() if isinstance(sent, dict) else ""
    if not (token := await request.app.state.services.store.run(accounts.sign_in, key)):
        raise Unauthenticated("That is not a key of this host, or it has been revoked.")
    response = Response(status_code=204)
    response.set_cookie(
        cookie_name(request),
        token,
        max_age=int(accounts.SESSION_LENGTH.total_seconds()),
        path=DASHBOARD,
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="lax",
    )
    return response


async def _sign_out(request: Request) -> Response:
    refuse_other_sites(request)
    token = request.cookies.get(cookie_name(request), "")
    await request.app.state.services.store.run(accounts.sign_out, token)
    response = Response(status_code=204)
    response.delete_cookie(cookie_name(request), DASHBOARD)
    return response


async def _file(request: Request) -> Response:
    page = "chat_page" if "/_mda/" in request.scope["path"] else "dashboard_page"
    return page_file(page, request.path_params["name"])


async def _chat(request: Request) -> Response:
    call = await authenticate(request)
    deployment = call.deployed.get(call.workspace, request.path_params["deployment_id"])
    return await proxy.forward(request, deployment, call.workspace, _CHAT.count("/") - 1, as_operator=True)


chat_status = ControlRoutes()


@chat_status.on("GET", f"{_CHAT}_mda/status")
async def _status(call: ControlCall, workspace: str, deployment_id: str) -> Row:
    live = call.deployed.get(call.workspace, deployment_id).live
    return {
        "assistant": live and live.facts.assistant,
        "graphs": live.facts.graphs if live else [],
        "auth": bool(live and live.facts.has_identity),
        "revision": live and live.revision["id"],
        "problem": live.problem if live else "No revision is live yet.",
        "hosted": True,
    }


@data_routes.on("GET", "/v2/deployments/{deployment_id}/context")
def _context(call: ControlCall, deployment_id: str) -> Row:
    """What the agent sees now: the live revision's instructions and skills, and the newest shared memory."""
    deployment, hub = call.deployed.get(call.workspace, deployment_id), call.services.hub
    if not (pin := deployment.live and deployment.live.facts.pin):
        return {"commit": None, "files": []}
    repo = call.services.store.transact(repos.get, call.workspace, deployment.repo)["id"]
    try:
        pinned, newest = hub.read(repo, pin.commit).files, hub.read(repo).files
    except NoSuchCommit:
        raise NotFound("Commit", pin.commit) from None
    files = {path: text for path, text in pinned.items() if path.startswith((INSTRUCTIONS, SKILLS))}
    files |= {path: text for path, text in newest.items() if not path.startswith((INSTRUCTIONS, SKILLS))}
    if (wanted := call.request.query_params.get("path")) in files:
        return {"content": files[wanted][:_SHOWN_CHARACTERS], "cut": len(files[wanted]) > _SHOWN_CHARACTERS}
    listed = [{"path": path, "size": len(text.encode())} for path, text in sorted(files.items())]
    return {"commit": pin.commit, "files": listed}


routes = [
    Route("/", lambda _: RedirectResponse(DASHBOARD)),
    Route("/_host/{name}", _file),
    Route("/_mda/{name}", _file),
    Route(f"{DASHBOARD}session", _sign_in, methods=["POST"]),
    Route(f"{DASHBOARD}session", _sign_out, methods=["DELETE"]),
    *(Route(path, _page("dashboard_page")) for path in (DASHBOARD, _DEPLOYMENT)),
    Route(_CHAT, _page("chat_page")),
    *chat_status,
    Route(_CHAT + "_mda/{name}", _file),
    Route(_CHAT + "{rest:path}", _chat, methods=METHODS),
    Route(DASHBOARD + "{rest:path}", _elsewhere),
]
