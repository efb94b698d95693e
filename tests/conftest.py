import os
import shutil
import signal
from fnmatch import fnmatch

import pytest

from support.dcode import Dcode
from support.model_server import ModelServer
from support.terminal import Terminals

KEPT_VARIABLES = {"PATH", "LANG", "LC_ALL", "TMPDIR"}
# How the names of test files begin, by folder. These start many processes, so plain `pytest` leaves
# them out; `pytest -m slow`, or a path, runs them.
SLOW = {
    **dict.fromkeys(["acp", "host", "network", "released"], "*"),
    "chat": "with_dev with_host",
    "cli": "boundaries crashes finishing knowledge mcp real_work sandbox threads undo_command",
    "managed": "current kills limited sandboxes",
    "mda": "apps deploy dev from_agent helpdesk page reports typescript_build",
    "models": "defaults",
    "server": "limits records recovery replicas webhooks",
    "tui": "approvals commands first_start knowledge robustness typing",
    "workspace": "contract",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    files = [f"tests/{folder}/test_{name}*" for folder, names in SLOW.items() for name in names.split()]
    slow = {item for item in items if any(fnmatch(item.nodeid, file) for file in files)}
    for item in slow:
        item.add_marker(pytest.mark.slow)
    if not (config.option.markexpr or config.option.keyword or config.option.file_or_dir):
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


def pytest_configure():
    """Under `&` or nohup these are ignored, and the commands that tests start would ignore them too."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets an empty home folder and none of the developer's keys or proxies."""
    folder = tmp_path_factory.mktemp("home").resolve()
    for name in set(os.environ) - KEPT_VARIABLES:
        if not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("DEEPAGENTS_CODE_LANGUAGE_SERVERS", "0")  # whichever happen to be on PATH
    return folder


@pytest.fixture
def project(tmp_path):
    folder = tmp_path.resolve() / "project"
    (folder / ".git").mkdir(parents=True)
    return folder


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def dcode(server, project):
    command = Dcode(server, project)
    yield command
    command.close()


@pytest.fixture
def terminal(server, project):
    terminals = Terminals(server, project)
    yield terminals
    terminals.close()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so not even the browser's own services reach past loopback.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=5, help="how often the crash test kills the agent")
    parser.addoption("--llama-server", metavar="URL", help="also test against this llama.cpp server")
    parser.addoption("--recordings", metavar="FOLDER", help="also play these recordings of real providers")
