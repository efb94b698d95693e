"""The Context Hub's routes. Here as on LangSmith, the owner `-` is the caller's workspace."""

import re
import uuid
from collections.abc import Mapping

from starlette.responses import Response

from benthic.db.queries import Row, now
from benthic.host.api import routing
from benthic.host.api.routing import ControlCall, ControlRoutes
from benthic.host.store import repos
from benthic.hub import store
from benthic.web.errors import Conflict, Forbidden, NotFound, TooLarge
from benthic.web.routing import reply

MAX_FILES, MAX_CHARACTERS = 50_000, 64_000_000
routes = ControlRoutes()
_REPO = "/repos/{owner}/{handle}"
_DIRECTORIES = f"/platform/hub{_REPO}/directories"


def _check_reach(call: ControlCall, handle: str) -> None:
    if call.only_repo and handle != call.only_repo and not handle.startswith(f"{call.only_repo}--"):
        raise Forbidden("A revision's key opens only its own part of the hub.")


def _find(call: ControlCall, owner: str, handle: str) -> Row:
    _check_reach(call, handle)
    if owner not in ("-", call.workspace):
        raise NotFound("Repo", f"{owner}/{handle}")
    return call.services.store.transact(repos.get, call.workspace, handle)


def _described(call: ControlCall, repo: Row) -> Row:
    count, newest = call.services.hub.newest(repo["id"])
    return {
        **{name: repo[name] for name in ("id", "description", "readme", "tags", "created_at", "updated_at")},
        **dict.fromkeys(("is_public", "is_archived"), False),
        **dict.fromkeys(("num_likes", "num_downloads", "num_views"), 0),
        **dict.fromkeys(("tenant_id", "owner"), repo["workspace"]),
        "repo_handle": repo["handle"],
        "repo_type": repo["type"],
        "full_name": f"{repo['workspace']}/{repo['handle']}",
        "num_commits": count,
        "last_commit_hash": newest,
    }


@routes.on("GET", "/repos", "/repos/")
def list_repos(call: ControlCall, body: routing.RepoSearch) -> Row:
    if body.is_public or body.is_archived:
        return {"repos": [], "total": 0}
    found, total = call.services.store.transact(
        repos.search, call.workspace, body.repo_type, body.query, body.limit, body.offset
    )
    return {"repos": [_described(call, repo) for repo in found], "total": total}


@routes.on("POST", "/repos", "/repos/", for_revisions=True)
def create_repo(call: ControlCall, body: routing.RepoCreate) -> Row:
    _check_reach(call, body.repo_handle)
    details = body.model_dump(include={"description", "readme", "tags"}) | {"type": body.repo_type}
    repo = call.services.store.transact(repos.create, call.workspace, body.repo_handle, **details)
    return {"repo": _described(call, repo)}


@routes.on("GET", _REPO, for_revisions=True)
def get_repo(call: ControlCall, owner: str, handle: str) -> Row:
    return {"repo": _described(call, _find(call, owner, handle))}


@routes.on("PATCH", _REPO)
def update_repo(call: ControlCall, owner: str, handle: str, body: routing.RepoDetails) -> Row:
    changes = body.model_dump(exclude_unset=True, exclude={"is_public"})
    repo = call.services.store.transact(repos.update, _find(call, owner, handle), **changes)
    return {"repo": _described(call, repo)}


@routes.on("DELETE", _REPO, _DIRECTORIES)
def delete_repo(call: ControlCall, owner: str, handle: str) -> Response:
    repo = _find(call, owner, handle)
    user = call.deployed.served_at(handle.removeprefix("agent_"), call.workspace)
    if user and user.live and (user.workspace, user.repo) == (call.workspace, handle):
        raise Conflict(f"The deployment {user.name} runs on this repo. `mda delete` removes them both.")
    call.services.hub.delete(repo["id"])
    call.services.store.transact(repos.delete, repo["id"])
    return Response(status_code=204)


@routes.on("GET", _DIRECTORIES, for_revisions=True)
def read_files(call: ControlCall, owner: str, handle: str, body: routing.Reading) -> Response:
    repo, wanted = _find(call, owner, handle), None if body.commit == "latest" else body.commit
    missing = NotFound("Commit", wanted or "latest")
    if wanted and not re.fullmatch("[0-9a-f]{8,40}", wanted):
        raise missing
    try:
        tree = call.services.hub.read(repo["id"], wanted)
    except store.NoSuchCommit:
        raise missing from None
    if tree.commit is None:
        raise missing
    headers = {"etag": f'"{tree.commit}"', "cache-control": "no-store"}
    if call.request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    files = {path: {"type": "file", "content": text} for path, text in tree.files.items()}
    return reply({"commit_id": _id(tree.commit), "commit_hash": tree.commit, "files": files}, headers=headers)


@routes.on("POST", f"{_DIRECTORIES}/commits", for_revisions=True, megabytes=128)
def commit_files(call: ControlCall, owner: str, handle: str, body: routing.Commit) -> Row:
    """With no parent, it goes on top of whatever is newest."""
    repo, stored = _find(call, owner, handle), call.services.hub
    changes = {path: file.content if file else None for path, file in body.files.items()}
    must_be_first = call.request.headers.get("if-none-match") == "*"
    while True:
        tree = stored.read(repo["id"])
        if (must_be_first and tree.commit) or not (tree.commit or "").startswith(body.parent_commit or ""):
            raise Conflict(f"The repo {handle} has changed since the parent commit. Read it again.")
        _check_size({**tree.files, **changes})
        try:
            commit = stored.commit(repo["id"], changes, tree.commit)
        except store.CommitConflict:
            continue
        call.services.store.transact(repos.update, repo)
        return {"commit": {"id": _id(commit), "commit_hash": commit, "created_at": now()}}


def _check_size(files: Mapping[str, str | None]) -> None:
    sizes = [len(text) for text in files.values() if text is not None]
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_CHARACTERS:
        raise TooLarge(f"A repo holds up to {MAX_FILES:,} files and {MAX_CHARACTERS // 10**6} MB.")


def _id(commit: str) -> str:
    return str(uuid.UUID(commit[:32]))
