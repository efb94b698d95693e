"""Runs the installed `dcode` command against a loopback model server."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

DCODE = str(Path(sys.executable).with_name("dcode"))
MODEL_FLAGS = {"chat": ["--model", "local-coder"]}


class Dcode:
    def __init__(self, server, cwd):
        self.server = server
        self.cwd = cwd
        self._started = []

    def start(self, *args, wire="responses", env=None, cwd=None, stdin=subprocess.DEVNULL, **popen):
        """With `wire=None`, nothing points the command at the server but `env`."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        variables = {**os.environ, "PATH": path, **(self.server.env(wire) if wire else {}), **(env or {})}
        process = subprocess.Popen(
            [DCODE, *MODEL_FLAGS.get(wire, []), *map(str, args)],
            cwd=cwd or self.cwd,
            env=variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            **popen,
        )
        self._started.append(process)
        return process

    def __call__(self, *args, piped=None, code=0, timeout=150, **options):
        if piped is not None:
            options["stdin"] = subprocess.PIPE
        return finish(self.start(*args, **options), code, piped, timeout)

    def events(self, *args, **options):
        return [json.loads(line) for line in self(*args, "--json", **options).stdout.splitlines()]

    def threads(self):
        return self.events("threads", "list")

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


def finish(process, code=0, piped=None, timeout=150):
    stdout, stderr = process.communicate(piped, timeout=timeout)
    assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(process.args, code, stdout, stderr)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return file
