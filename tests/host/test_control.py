"""A running host's keys, workspaces, uploads and hub. Nothing here needs a revision to start."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from langsmith import Client
from langsmith.schemas import FileEntry, SkillEntry
from langsmith.utils import LangSmithConflictError, LangSmithError, LangSmithNotFoundError

from benthic.hub.client import HttpHub
from benthic.hub.store import CommitConflict, NoSuchCommit, revise
from benthic.web.client import JsonClient
from support.hosting import archive_of, run_mda
from support.waiting import eventually


@pytest.fixture(scope="module")
def rival(host):
    return host.caller(host.new_key("--tenant-id", "rival"))


def create(client, name, **fields):
    return client.post("/v2/deployments", json={"name": name, **fields}).raise_for_status().json()


def upload(host, deployment, content):
    place = host.http.post(f"/v2/deployments/{deployment['id']}/upload-url").json()
    return place, host.caller(None).put(place["upload_url"], content=content)


def test_a_key_is_printed_alone_stored_hashed_and_revoked_at_once(host):
    def keys(*args, code=0):
        return run_mda("host", *host.place, "keys", *args, home=host.home, code=code)

    [key] = keys("create", "--name", "for CI").stdout.splitlines()
    assert host.caller(key).get("/v2/deployments").status_code == 200
    assert key.encode() not in b"".join(file.read_bytes() for file in host.data.glob("host.db*"))
    [line] = [line for line in keys("list").stdout.splitlines() if "for CI" in line]
    assert key not in line and line.split()[1] == "default"
    keys("revoke", line.split()[0])
    assert host.caller(key).get("/v2/deployments").status_code == 401
    assert "no such key" in keys("revoke", "nonsense", code=1).stderr
    assert host.data.stat().st_mode & 0o777 == 0o700


def test_a_second_host_is_told_what_is_in_its_way(host, tmp_path):
    assert "Another host is using" in run_mda("host", *host.place, home=host.home, code=1).stderr
    busy = run_mda("host", "--data", tmp_path, "--port", host.port, home=host.home, code=1)
    assert "Pass another --port" in busy.stderr


def test_workspaces_dont_see_each_other(host, rival):
    ours = create(host.http, "twin")
    host.http.post("/repos", json={"repo_handle": "private"}).raise_for_status()
    assert rival.get("/v2/deployments").json()["resources"] == [] == rival.get("/repos").json()["repos"]
    one, logs = f"/v2/deployments/{ours['id']}", f"/v1/projects/{ours['id']}"
    for method, path in (
        *((method, one) for method in ("GET", "PATCH", "DELETE")),
        *(("GET", f"{one}/{part}") for part in ("revisions", "revisions/x", "activity")),
        *(("POST", f"{one}/{part}") for part in ("upload-url", "revisions/x/redeploy")),
        *(("POST", f"{logs}/{part}") for part in ("deploy_logs", "revisions/x/build_logs")),
        *((method, f"/repos/{owner}/private") for owner in ("-", "default") for method in ("GET", "DELETE")),
    ):
        assert rival.request(method, path).status_code == 404, path
        assert host.caller(None).request(method, path).status_code == 401, path
    assert rival.get("/v2/deployments", headers={"x-tenant-id": "default"}).status_code == 403

    theirs = create(rival, "twin")
    assert ours["url"].endswith("/agents/twin") and theirs["url"].startswith(f"{ours['url']}--")
    assert host.http.get(f"{theirs['url']}/ok").status_code == 404
    assert "no live revision" in rival.get("/agents/twin/ok").json()["detail"]


def test_bad_requests_name_the_field_and_never_repeat_a_secret(host):
    secret = {"name": "KEY", "value": "hush-hush"}
    for body, status, words in (
        ({"name": "Not A Name", "secrets": [secret]}, 422, "name"),
        ({"name": "a--u--b"}, 422, "name"),
        ({"name": "a", "secrets": [secret | {"name": "A=B"}]}, 422, "secrets.0.name"),
        ({"name": "a", "secrets": [secret | {"value": "hush-hush\0"}]}, 422, "NUL"),
        ({"name": "a", "secrets": [secret | {"value": "hush-hush" * 9000}]}, 413, "KEY is larger"),
        ({"name": "a", "source": "github"}, 422, "source"),
        ([], 422, "body"),
    ):
        reply = host.http.post("/v2/deployments", json=body)
        assert (reply.status_code, words in reply.text, "hush" in reply.text) == (status, True, False), (
            reply.text
        )
    assert host.http.post("/v2/deployments", content=b"[" * 10000).status_code == 422
    assert host.http.get("/repos/-/a%00b").status_code == 404
    kept = create(host.http, "kept", secrets=[secret, {"name": "MDA_LOCAL_DEV", "value": "1"}])
    assert kept["secrets"] == [{"name": "KEY"}]
    assert host.http.post("/v2/deployments", json={"name": "kept"}).status_code == 409


def test_a_name_that_points_at_loopback_is_not_answered(host):
    assert host.caller(None).get("/ok").json() == {"ok": True}
    assert "--allow-host evil.test" in host.http.get("/ok", headers={"host": "evil.test"}).text


def test_behind_a_tls_proxy_its_urls_and_its_cookie_are_secure(host):
    proxied = {"host": "localhost", "x-forwarded-proto": "https"}
    made = host.http.post("/v2/deployments", json={"name": "proxied"}, headers=proxied).json()
    assert made["url"] == "https://localhost/agents/proxied"
    signed_in = host.caller(None).post("/o/session", json={"key": host.key}, headers=proxied)
    assert "Secure" in signed_in.headers["set-cookie"]


def test_workspace_secrets_are_listed_by_name_only(host, rival):
    path = "/api/v1/workspaces/current/secrets"
    host.http.post(path, json=[{"key": "A", "value": "hush-hush"}, {"key": "B", "value": "two"}])
    host.http.post(path, json=[{"key": "B", "value": None}])
    assert (host.http.get(path).json(), rival.get(path).json()) == ([{"key": "A"}], [])
    assert host.http.post(path, json=[{"key": "MDA_LOCAL_DEV", "value": "1"}]).status_code == 422
    assert b"hush-hush" not in b"".join(file.read_bytes() for file in host.data.glob("host.db*"))


def test_an_upload_works_once_and_for_its_own_deployment(host):
    ours, other = create(host.http, "uploader"), create(host.http, "bystander")
    place, reply = upload(host, ours, archive_of(("../out", b"")))
    assert reply.status_code == 422 and list((host.data / "uploads" / ours["id"]).iterdir()) == []
    place, reply = upload(host, ours, archive_of(("langgraph.json", b"{}")))
    assert reply.status_code == 200 and host.http.put(place["upload_url"], content=b"").status_code == 403

    def deploy(deployment, path):
        body = {"source_revision_config": {"source_tarball_path": path}}
        return host.http.patch(f"/v2/deployments/{deployment['id']}", json=body)

    for path in (place["object_path"], f"../{ours['id']}/{place['object_path']}"):
        assert deploy(other, path).status_code == 422
    made = deploy(ours, place["object_path"]).json()["latest_revision_id"]
    problem = eventually(
        lambda: host.http.get(f"/v2/deployments/{ours['id']}/revisions/{made}").json()["status_message"]
    )
    assert "only builds made by Benthic" in problem


def test_too_large_an_upload_is_refused_before_any_of_it_is_sent(host):
    url = host.http.post(f"/v2/deployments/{create(host.http, 'huge')['id']}/upload-url").json()["upload_url"]
    with socket.create_connection(("127.0.0.1", host.port), timeout=60) as connection:
        head = [f"PUT {url.removeprefix(host.url)} HTTP/1.1", "host: localhost", "content-length: 209715201"]
        connection.sendall("\r\n".join([*head, "", ""]).encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("suffix", ["", "/api/v1"])
def test_the_langsmith_sdk_uses_the_hub(host, suffix):
    client = Client(api_url=host.url + suffix, api_key=host.key, auto_batch_tracing=False)
    name = f"sdk{len(suffix)}"
    assert not client.agent_exists(name)
    client.push_agent(
        name, files={"a.md": FileEntry(content="één"), "b/c.md": FileEntry(content="")}, tags=["x"]
    )
    first = client.pull_agent(name)
    client.push_agent(name, files={"b/c.md": None}, parent_commit=first.commit_hash, description="Sells.")
    assert {path: file.content for path, file in client.pull_agent(name).files.items()} == {"a.md": "één"}
    assert client.pull_agent(f"default/{name}:{first.commit_hash[:8]}") == first
    with pytest.raises(LangSmithConflictError):
        client.push_agent(name, files={"a.md": None}, parent_commit=first.commit_hash)
    for files in ({"../a": FileEntry(content="")}, {"linked": SkillEntry(repo_handle="other")}):
        with pytest.raises(LangSmithError, match="422"):
            client.push_agent(name, files=files)

    client.push_skill(f"{name}-skill", files={"SKILL.md": FileEntry(content="Sell.")})
    [listed] = client.list_agents(query=name).repos
    assert (listed.repo_handle, listed.description, listed.tags, listed.num_commits) == (
        name,
        "Sells.",
        ["x"],
        2,
    )
    assert [repo.repo_handle for repo in client.list_skills(query=name).repos] == [f"{name}-skill"]
    client.delete_agent(name)
    with pytest.raises(LangSmithNotFoundError):
        client.pull_agent(name)


def test_the_runtimes_client_loses_no_write_and_reads_only_what_changed(host):
    one, two = (HttpHub(JsonClient(host.url, {"x-api-key": host.key})) for _ in range(2))
    assert one.read("notes").commit is None
    first = one.commit("notes", {"log": ""}, None)
    with pytest.raises(CommitConflict):
        two.commit("notes", {"log": "mine"}, None)
    assert one.read("notes") is one.read("notes")

    def append(letter):
        while True:
            tree = two.read("notes")
            try:
                return two.commit("notes", {"log": tree.files["log"] + letter}, tree.commit)
            except CommitConflict:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, "abcdefghijkl"))
    revise(one, "notes", lambda files: {"log": files["log"] + "m"})
    assert sorted(one.read("notes").files["log"]) == list("abcdefghijklm")
    assert one.read("notes", first).files == {"log": ""}
    with pytest.raises(NoSuchCommit):
        one.read("notes", "0" * 40)
