"""What a person would find on opening a terminal in the sandbox, since setup scripts write to ~/.bashrc."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from benthic.base import processes
from benthic.remote.inside.hiding import SHORTEST_HIDDEN

LOGIN_SECONDS = 20
_PROGRAMS = ("git", "python", "python3", "uv", "pytest", "node", "npm", "cargo", "go", "java", "make", "gcc")
_REPORT = "import json, os, sys; json.dump([dict(os.environ), os.getcwd()], open(sys.argv[1], 'w'))"


def environment(start: str) -> tuple[dict[str, str], str]:
    """The variables and the folder that ~/.bashrc leaves. Many a .bashrc acts only if bash is interactive."""
    env, cwd = {"HOME": os.path.expanduser("~"), **os.environ}, start
    os.makedirs(start, exist_ok=True)
    with tempfile.NamedTemporaryFile() as report:
        bash = subprocess.Popen(
            ["bash", "-ic", shlex.join([sys.executable, "-I", "-S", "-c", _REPORT, report.name])],
            cwd=start,
            env=env,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            bash.wait(LOGIN_SECONDS)
        except subprocess.TimeoutExpired:
            processes.end_sessions([bash.pid])
        if written := report.read():
            env, cwd = json.loads(written)
    return env, env.get("HOME", cwd) if cwd == "/" else cwd


def with_earlier_secrets(hidden: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    """A sandbox that is used again still exports what its setup script saved. Only names are stored."""
    store = Path(env.get("HOME", "/"), ".cache/benthic/hidden-names-v1")
    names: set[str] = set()
    with suppress(OSError):  # there is none yet, or the home folder is read-only
        names = set(store.read_text().split())
    secrets = [value for value in hidden.values() if len(value) >= SHORTEST_HIDDEN]
    exported = {name for name, value in env.items() if value in secrets}
    if hidden:
        with suppress(OSError):
            store.parent.mkdir(parents=True, exist_ok=True)
            store.write_text("\n".join(sorted(names | exported)))
    return {**{name: env[name] for name in names if name in env}, **hidden}


def facts(cwd: str, env: dict[str, str]) -> dict[str, Any]:
    folders = [Path(cwd), *Path(cwd).parents]
    return {
        "cwd": cwd,
        "home": os.path.realpath(env.get("HOME", "/")),
        "git_root": next((str(folder) for folder in folders if os.path.exists(folder / ".git")), None),
        "system": f"{platform.system()} {platform.machine()}",
        "programs": [name for name in _PROGRAMS if shutil.which(name, path=env.get("PATH"))],
    }
