"""Confinement on Linux."""

import os
import re
import subprocess
import sys
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.confine.policy import Policy, enclosing

MANY_FILES = 80  # from here on, mounting them ourselves wins back the start of a Python
_PREMOUNT = str(Path(__file__).with_name("premount.py"))
_INSTALL = {
    "bwrap": "Install bubblewrap: `sudo apt install bubblewrap`, or the same with dnf or pacman.",
    "nsenter": "Install util-linux.",
}
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_BOUND_SOCKET = re.compile(rb"^\S+:(?: +\S+){6} (/.*)$", re.MULTILINE)
_LISTENING = re.compile(r"^ *\d+: \w+:(\w+) \S+ 0A ", re.MULTILINE)


def bubblewrap_argv(policy: Policy, program: str, premounted: Container[str] = ()) -> list[str]:
    """The bwrap arguments to put before a command. Later mounts cover earlier ones, so order matters."""
    argv = [program, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    argv += ["--ro-bind", "/", "/"]
    # A mount point can't be renamed, even once it is covered. Files can still move in and out.
    for folder in reversed(policy.pinned()):
        argv += ["--tmpfs", folder]
    argv += ["--dev", "/dev", "--proc", "/proc"]

    layers = {path: ["--tmpfs"] for path in _anchors(policy)}
    layers |= {path: ["--bind", own] if own else ["--tmpfs"] for path, own in policy.replaced.items()}
    layers |= {path: ["--ro-bind", path] for path in policy.readable}
    layers |= {path: ["--bind", path] for path in policy.writable}
    for path in sorted(layers):
        argv += [*layers[path], path]

    for path, writable in policy.overlays():
        if path not in premounted:
            argv += ["--bind" if writable else "--ro-bind", path, path]
    for path, stand_in in policy.hidden_files.items():
        if path not in premounted:
            argv += ["--ro-bind", stand_in, path]
    for path in policy.hidden_folders:
        if policy.folder_stand_in:
            argv += ["--ro-bind", policy.folder_stand_in, path]
        else:
            argv += ["--tmpfs", path, "--remount-ro", path]
    return [*argv, "--chdir", policy.cwd, "--"]


def _anchors(policy: Policy) -> set[str]:
    """Fresh folders for mount points inside a private folder, where a command could have left a link."""
    anchors = set()
    mounts = (*policy.readable, *policy.writable)
    for path in mounts:
        folder = enclosing(os.path.dirname(path), [*policy.replaced, *mounts])
        if folder and policy.replaced.get(folder):
            anchors.add(f"{folder}/{Path(path).relative_to(folder).parts[0]}")
    return anchors


class Bubblewrap:
    """Each command gets its own mounts and process IDs. They share one network, which has only loopback."""

    def __init__(self, programs: dict[str, str | None], network: bool) -> None:
        self._bwrap = _required(programs, "bwrap")
        self._namespaces: list[int] = []
        self._enter: list[str] = []
        if not network:
            nsenter = _required(programs, "nsenter")
            self._namespaces = self._make_network()
            user, net = (f"/proc/{os.getpid()}/fd/{fd}" for fd in self._namespaces)
            self._enter = [nsenter, "--preserve-credentials", f"--user={user}", f"--net={net}", "--"]

    def argv(self, policy: Policy) -> Sequence[str]:
        enter = [] if policy.network else self._enter
        files = {path: path for path in policy.read_only if os.path.isfile(path)} | dict(policy.hidden_files)
        if len(files) < MANY_FILES or not self._can_premount:
            return [*enter, *bubblewrap_argv(policy, self._bwrap)]
        return [*enter, *self._premounting(files), *bubblewrap_argv(policy, self._bwrap, premounted=files)]

    def _premounting(self, files: Mapping[str, str]) -> list[str]:
        outer = [self._bwrap, "--unshare-user", "--dev-bind", "/", "/", "--cap-add", "CAP_SYS_ADMIN", "--"]
        pairs = (word for target, source in files.items() for word in (source, target))
        return [*outer, sys.executable, "-I", "-S", _PREMOUNT, *pairs, "--"]

    @cached_property
    def _can_premount(self) -> bool:
        """Some AppArmor profiles, and a setuid bubblewrap, allow no sandbox inside another."""
        inner = [self._bwrap, "--unshare-user", "--ro-bind", "/", "/", "/bin/sh", "-c", ":"]
        argv = [*self._premounting({_PREMOUNT: _PREMOUNT}), *inner]
        return not subprocess.run(
            argv, input=b"", capture_output=True, cwd="/", env={}, check=False
        ).returncode

    def explain(self, output: str) -> str:
        if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
            profile = f"profile bwrap {self._bwrap} flags=(unconfined) {{ userns, }}"
            fix = (
                "AppArmor restricts user namespaces here. Allow them for bubblewrap alone: "
                f"`echo 'abi <abi/4.0>, {profile}' | sudo tee /etc/apparmor.d/bwrap "
                "&& sudo apparmor_parser -r /etc/apparmor.d/bwrap`"
            )
        else:
            fix = (
                "bubblewrap needs user namespaces and a new /proc. Check that `sysctl "
                "user.max_user_namespaces` is above 0; a container must be started with both allowed."
            )
        return f"{output.rstrip('.')}. {fix}"

    def close(self) -> None:
        self._enter = ["/bin/false"]  # the descriptors' numbers will be used again
        while self._namespaces:
            os.close(self._namespaces.pop())

    def _make_network(self) -> list[int]:
        """Make a user and a network namespace. Descriptors keep them, so no process has to stay behind."""
        argv = [self._bwrap, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]
        with subprocess.Popen(
            [*argv, "/bin/sh", "-c", "echo $$; read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            env={},
            start_new_session=True,
        ) as maker:
            assert maker.stdout is not None
            pid = maker.stdout.readline().strip()
            if not pid.isdigit():
                raise BenthicError(self.explain(maker.communicate()[1].decode(errors="replace").strip()))
            return [os.open(f"/proc/{int(pid)}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]


def host_sockets() -> set[str]:
    """The host's Unix sockets. A read-only mount doesn't stop a connection, so each has to be hidden."""
    table = Path("/proc/net/unix")
    return set(map(os.fsdecode, _BOUND_SOCKET.findall(table.read_bytes()))) if table.exists() else set()


def host_ports() -> set[int]:
    """The TCP ports that something listens on outside the sandbox."""
    tables = (table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists())
    return {int(port, 16) for table in tables for port in _LISTENING.findall(table.read_text())}


def _required(programs: dict[str, str | None], name: str) -> str:
    if program := programs[name]:
        return program
    raise BenthicError(f"{name} is not on PATH. {_INSTALL[name]}")
