"""The Context Hub over HTTP: LangSmith's, or that of `mda host`."""

import threading
from collections import OrderedDict
from types import MappingProxyType

from benthic.hub.store import Changes, CommitConflict, NoSuchCommit, Tree
from benthic.web.client import JsonClient

_TREES_KEPT = 64


class HttpHub:
    def __init__(self, rest: JsonClient) -> None:
        self._api = rest
        self._seen: OrderedDict[str, Tree] = OrderedDict()  # the newest tree of the repos last read
        self._lock = threading.Lock()

    def read(self, repo: str, commit: str | None = None) -> Tree:
        seen = None if commit else self._seen.get(repo)
        response = self._api.send(
            "GET",
            self._directories(repo),
            params={"repo_type": "agent", **({"commit": commit} if commit else {})},
            # Memory is read at every step, and would bring all the skills with it each time.
            headers={"if-none-match": f'"{seen.commit}"'} if seen else {},
            expect=(304, 404),
        )
        if response.status_code == 404:
            if commit:
                raise NoSuchCommit(repo, commit)
            return Tree()
        if seen and response.status_code == 304:
            tree = seen
        else:
            body = self._api.body(response)
            files = {path: each["content"] for path, each in body["files"].items() if each["type"] == "file"}
            tree = Tree(body["commit_hash"], MappingProxyType(files))
        if not commit:
            self._remember(repo, tree)
        return tree

    def commit(self, repo: str, changes: Changes, parent: str | None) -> str:
        if parent is None:
            self._create(repo)
        files = {
            path: None if text is None else {"type": "file", "content": text}
            for path, text in changes.items()
        }
        response = self._api.send(
            "POST",
            f"{self._directories(repo)}/commits",
            json={"files": files, **({"parent_commit": parent} if parent else {})},
            # The protocol takes no parent to mean any parent, so two first commits would both succeed.
            headers={} if parent else {"if-none-match": "*"},
            expect=(409, 412),
        )
        if not response.is_success:
            raise CommitConflict(repo)
        return str(self._api.body(response)["commit"]["commit_hash"])

    def _create(self, repo: str) -> None:
        if self._api.send("GET", f"/api/v1/repos/-/{repo}", expect=(404,)).status_code == 404:
            body = {
                "repo_handle": repo,
                "repo_type": "agent",
                "is_public": False,
                "description": "The context and memory of a managed agent.",
                "tags": ["managed-deepagents"],
            }
            self._api.send("POST", "/api/v1/repos", json=body, expect=(409,))

    def _remember(self, repo: str, tree: Tree) -> None:
        with self._lock:
            self._seen[repo] = tree
            self._seen.move_to_end(repo)
            if len(self._seen) > _TREES_KEPT:
                self._seen.popitem(last=False)

    def _directories(self, repo: str) -> str:
        """A LangSmith of one's own has its whole API under /api, and `mda host` answers there too."""
        prefix = "" if self._api.url.endswith("api.smith.langchain.com") else "/api"
        return f"{prefix}/v1/platform/hub/repos/-/{repo}/directories"
