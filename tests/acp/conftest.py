import shutil
import subprocess
from pathlib import Path

import pytest

from support.editor import Editor


@pytest.fixture(scope="session")
def sdk():
    root = (
        shutil.which("npm") and subprocess.run(["npm", "root", "-g"], capture_output=True, text=True).stdout
    )
    folder = Path((root or "").strip(), "@agentclientprotocol/sdk")
    if not folder.is_dir():
        pytest.skip("needs `npm install -g @agentclientprotocol/sdk`")
    return folder


@pytest.fixture
def start_editor(sdk, server, project):
    started = []

    def start(*args, wire="responses"):
        started.append(Editor(sdk, project, server.env(wire) if wire else {}, *args))
        return started[-1]

    yield start
    assert [editor.close() for editor in started] == [0] * len(started)


@pytest.fixture
def editor(start_editor):
    opened = start_editor()
    opened.new()
    return opened
