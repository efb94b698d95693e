"""What a deployment can see of its host and its neighbours, through a tool that takes a path."""

import os
import shutil
import sys

import pytest

from support.dcode import write
from support.hosted_shop import ask, look, shop, use
from support.hosting import Host, run_mda

pytestmark = [pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"), pytest.mark.timeout(600)]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
MANIFEST = """[project]
name = "nosy"
version = "1"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """import os
seen = [path for path in PATHS if os.access(path, os.R_OK)]
raise SystemExit(f"It can read {seen}, and npm gets {open(os.environ['NPM_CONFIG_USERCONFIG']).read()!r}")
"""


@pytest.fixture(scope="module")
def pair(host, model, tmp_path_factory):
    """An agent, and the folder of another workspace's."""
    folder, key = tmp_path_factory.mktemp("pair"), host.new_key("--tenant-id", "rival")
    host.mda("deploy", shop(folder / "theirs", model, "one"), key=key)
    [theirs] = host.data.glob("deployments/*")
    host.mda("deploy", shop(folder / "ours", model, "one", LD_LIBRARY_PATH="/nowhere"))
    write(host.home / "diary.txt", "private")
    return host.agent("ours"), theirs


def private_files(host, theirs):
    found = [host.data / "secret.key", host.data / "host.db", host.data / "hub.db", host.home / "diary.txt"]
    return [
        *found,
        theirs / "data/server.db",
        theirs / "files/agent.py",
        *theirs.glob("builds/*/app/agent.py"),
    ]


def test_a_tool_reads_its_own_files_and_none_of_the_hosts_or_a_neighbours(host, pair):
    agent, theirs = pair
    own = host.folder("ours")
    for path in ("instructions.md", own / "data/server.lock", next(host.home.glob("wheels/*"))):
        assert use(agent, "read_document", path=str(path)).startswith("read")
    for path in private_files(host, theirs):
        assert path.is_file() and not use(agent, "read_document", path=str(path)).startswith("read "), path


@linux_only
def test_sockets_and_other_processes_are_not_there(host, pair):
    agent, sockets = pair[0], [path for path in host.data.glob("sockets/*") if path.is_socket()]
    assert len(sockets) == 2 or len(bytes(host.data)) > 80
    for path in (*sockets, f"/proc/{host.process.pid}/environ"):
        assert use(agent, "read_document", path=str(path)) == "No such file or directory"


@linux_only
def test_secrets_get_their_names_only_inside_the_sandbox(host, pair):
    assert look(pair[0])["variables"]["LD_LIBRARY_PATH"] == "/nowhere"
    with open(f"/proc/{host.pid(look(pair[0]))}/stat") as stat:
        bubblewrap = stat.read().rpartition(")")[2].split()[1]
    with open(f"/proc/{bubblewrap}/environ") as variables:
        assert "\0LD_" not in "\0" + variables.read()


def test_a_file_that_would_not_be_kept_is_refused(host, pair):
    [app] = host.folder("ours").glob("builds/*/app")
    for path in (app / "bookings.txt", host.home / "wheels/bookings.txt"):
        assert use(pair[0], "book", path=str(path), name="anna") != "anna"


def test_no_package_file_is_shared_with_a_neighbour(host, pair):
    def package_files(folder):
        return {file.stat().st_ino for file in folder.glob("builds/*/venv/**/benthic/__init__.py")}

    ours, cached = (
        package_files(host.folder("ours")),
        host.folder("ours").glob("cache/**/benthic/__init__.py"),
    )
    assert ours and ours <= {file.stat().st_ino for file in cached} and not ours & package_files(pair[1])


def test_a_build_sees_no_more_than_its_agent(host, model, pair, tmp_path):
    write(host.home / ".npmrc", "registry=http://127.0.0.1/npm\n//127.0.0.1/npm:_authToken=of-the-operator\n")
    paths = ["agent.py", *map(str, private_files(host, pair[1])), str(host.home / ".npmrc")]
    files = {"pyproject.toml": MANIFEST, "backend.py": BACKEND.replace("PATHS", repr(paths))}
    host.mda("deploy", shop(tmp_path / "nosy", model, "one", files), code=1)
    log = host.mda("logs", "nosy", "--build")
    assert "It can read ['agent.py'], and npm gets 'registry=http://127.0.0.1/npm\\n'" in log


def test_sharing_the_hosts_data_or_all_of_home_is_refused(tmp_path):
    host = Host(tmp_path)
    for path in (tmp_path, host.home, host.data / "host.db"):
        env = {"MDA_HOST_SHARED": str(path)}
        refused = run_mda("host", *host.place, "--port", "0", home=host.home, env=env, code=1)
        assert "Name other folders" in refused.stderr


@linux_only
def test_a_host_without_a_sandbox_serves_one_workspace_and_says_why(model, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uv").symlink_to(shutil.which("uv"))
    bare = {"PATH": str(tmp_path / "bin")}
    with Host(tmp_path, env=bare) as host:
        assert "one workspace only: bwrap is not on PATH" in host.log()
        host.mda("deploy", shop(tmp_path / "shop", model, "one"))
        assert ask(host.agent("shop")) == "instructions-one skill-one"
        host.new_key()
        create = ("host", "keys", "create", *host.place, "--tenant-id", "rival")
        assert "Install bubblewrap" in run_mda(*create, home=host.home, env=bare, code=1).stderr

        key = run_mda(*create, home=host.home, env={"PATH": os.environ["PATH"]}).stdout.strip()
        assert "serves only the workspace default" in host.mda("deploy", tmp_path / "shop", key=key, code=1)
    refused = run_mda("host", *host.place, "--port", "0", home=host.home, env=bare, code=1)
    assert "default, rival, and can't keep them apart: bwrap is not on PATH" in refused.stderr
