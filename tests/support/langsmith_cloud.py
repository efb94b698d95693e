"""LangSmith's deploy protocol on loopback: control plane, hub, storage and a deployment's crons.

It keeps to the published requests and replies, and has none of the additions of `mda host`.
"""

import io
import re
import tarfile
import uuid

from support.json_service import JsonService

KEY = "lsv2_pt_test"


class LangSmithCloud(JsonService):
    def __init__(self):
        self.repos, self.commits, self.deployments, self.crons, self.threads = {}, {}, [], {}, set()
        self.workspace_secrets, self.revisions, self.logs = [], [], []
        self.statuses = ["AWAITING_BUILD", "DEPLOYED"]  # what each poll sees, in turn
        self.before_commit = None
        self.archive = self.secrets = None

    def files(self, repo):
        return self.commits.get(self.repos[repo], {})

    def commit(self, repo, changes):
        files = {**self.commits.get(self.repos.get(repo), {}), **changes}
        self.repos[repo] = name = uuid.uuid4().hex * 2
        self.commits[name] = {path: text for path, text in files.items() if text is not None}
        return name

    def handle(self, request):
        if request.path == "/storage":
            return self._store(request)
        if request.headers["x-api-key"] != KEY:
            return 403, {"detail": "Forbidden"}
        for pattern, handler in {
            "(GET|POST) /api/v1/repos(?:/-/(.+))?": self._repo,
            "(GET|POST) /api/v1/platform/hub/repos/-/(.+)/directories(?:/commits)?": self._directory,
            "(GET|POST) /v2/deployments()": self._deployments,
            "(GET|POST|PATCH|DELETE) /v2/deployments/[^/]+(.*)": self._deployment,
            "(POST|DELETE) /agent(/.*)": self._agent,
            "(GET) /api/v1/workspaces/current/(secrets)": lambda *_: (200, self.workspace_secrets),
            "(POST) /v1/projects/.*(_logs)": lambda *_: (200, {"logs": self.logs[::-1]}),
        }.items():
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                return handler(request, match[2])
        return 404, {"detail": "Not Found"}

    def _store(self, request):
        headers = request.headers
        if "x-api-key" in headers or headers["x-goog-content-length-range"] != "0,209715200":
            return 403, None
        assert headers["content-type"] == "application/gzip" and request.query == {"signature": "a/b"}
        with tarfile.open(fileobj=io.BytesIO(request.body)) as tar:
            self.archive = {member.name: tar.extractfile(member).read() for member in tar}
        return 200, None

    def _repo(self, request, handle):
        if handle:
            return (200, {"repo": {}}) if handle in self.repos else (404, {"detail": "Repo not found"})
        if not re.fullmatch("[a-z][a-z0-9_-]*", request.body["repo_handle"]) or request.body["is_public"]:
            return 422, {"detail": "Invalid repo"}
        self.repos[request.body["repo_handle"]] = None
        return 200, {}

    def _directory(self, request, repo):
        if request.method == "GET":
            if (commit := request.query.get("commit") or self.repos.get(repo)) not in self.commits:
                return 404, {"detail": "Not found"}
            files = {path: {"type": "file", "content": text} for path, text in self.commits[commit].items()}
            return 200, {"commit_hash": commit, "files": files}
        if repo not in self.repos:
            return 404, {"detail": "Repo not found"}
        if racing := self.before_commit:
            self.before_commit = None
            self.commit(repo, racing)
        if request.body.get("parent_commit", self.repos[repo]) != self.repos[repo]:
            return 409, {"detail": "Parent commit is not the latest"}
        changes = {path: entry and entry["content"] for path, entry in request.body["files"].items()}
        return 200, {"commit": {"commit_hash": self.commit(repo, changes)}}

    def _deployments(self, request, _):
        if request.method == "GET":
            found = [
                each for each in self.deployments if request.query.get("name_contains", "") in each["name"]
            ]
            return 200, {"resources": found[int(request.query["offset"]) :][: int(request.query["limit"])]}
        assert request.body["source"] == "internal_source" and request.body["managed_deep_agent"] is True
        config = request.body["source_config"] | {"custom_url": f"{self.url}/agent"}
        new = {"id": "d-1", "name": request.body["name"], "tenant_id": "t-1", "source_config": config}
        self.deployments.append(new)
        return 201, new

    def _deployment(self, request, rest):
        match request.method, rest.split("/")[1:]:
            case "POST", ["upload-url"]:
                return 200, {"upload_url": f"{self.url}/storage?signature=a%2Fb", "object_path": "o/1.tar.gz"}
            case "PATCH", []:
                assert request.body["source_revision_config"]["source_tarball_path"] == "o/1.tar.gz"
                self.secrets = {each["name"]: each["value"] for each in request.body["secrets"]}
                self.revisions.insert(0, {"id": str(uuid.uuid4()), "status": "QUEUED"})
            case "GET", ["revisions"]:
                return 200, {"resources": self.revisions[: int(request.query["limit"])]}
            case "GET", ["revisions", _]:
                self.revisions[0]["status"] = self.statuses.pop(0) if self.statuses else "DEPLOYED"
                return 200, self.revisions[0]
            case "DELETE", []:
                self.deployments.pop()
                return 204, None
        return 200, self.deployments[-1]

    def _agent(self, request, path):
        assert request.headers["x-auth-scheme"] == "langsmith"
        if request.method == "DELETE":
            del self.crons[path.rpartition("/")[2]]
        elif path == "/runs/crons/search":
            wanted = request.body["metadata"].items()
            found = [cron for cron in self.crons.values() if wanted <= cron["metadata"].items()]
            return 200, found[request.body["offset"] :][: request.body["limit"]]
        elif path == "/threads":
            self.threads.add(request.body["thread_id"])
        elif (thread := path.split("/")[2] if path.startswith("/threads/") else None) in (
            None,
            *self.threads,
        ):
            cron = request.body | {"cron_id": str(uuid.uuid4()), "thread_id": thread}
            self.crons[cron["cron_id"]] = cron
        else:
            return 404, {"detail": "Thread not found"}
        return 200, {}
