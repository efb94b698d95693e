"""Keeps each deployment to its own files and processes, with the OS sandbox.

A process sees the system's folders, the programs that it needs, and what its `ProcessView` names. It
shares the host's network. Whatever a deployment can write may hold links, so the host must never follow
one there.
"""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from benthic.base.errors import BenthicError
from benthic.base.proxies import network_variables
from benthic.base.text import one_line
from benthic.confine.bubblewrap import Bubblewrap, bubblewrap_argv, host_sockets
from benthic.confine.policy import Policy, enclosing
from benthic.confine.seatbelt import Seatbelt, seatbelt_argv
from benthic.host.folder import DataFolder
from benthic.host.store import accounts
from benthic.host.store.database import HostStore
from benthic.workspace.files import outermost

SHARED_VARIABLE = "MDA_HOST_SHARED"
# The interpreter itself, since the host's own environment is out of view.
PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))

_SYSTEM = {"bin", "dev", "etc", "lib", "lib32", "lib64", "nix", "opt", "proc", "sbin", "snap", "sys", "usr"}
_PRIVATE_ON_MACOS = ("/Users", "/Volumes", "/tmp", "/var/tmp", "/var/folders", "/var/root")
_LINKED_FROM_ETC = ("/etc/resolv.conf", "/var/lib/ca-certificates", "/run/current-system")
_PROGRAMS = ("uv", "uvx", "node", "npm", "npx")
_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ")
_TRIAL_SECONDS = 60
# A secret named LD_PRELOAD must not act on the program that sets the sandbox up, so variables get their
# real names only inside it.
_DISGUISE = "SET_"
_UNDISGUISE = f"""import os, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
names = [name for name in os.environ if name.startswith("{_DISGUISE}")]
given = {{name.removeprefix("{_DISGUISE}"): os.environ[name] for name in names}}
try:
    os.execve(sys.argv[1], sys.argv[1:], given)
except OSError as error:
    sys.exit(f"Error: can't run {{sys.argv[1]}}: {{error.strerror}}.")
"""


@dataclass(frozen=True)
class ProcessView:
    """What one process gets. No deployment may be able to put a link in the place of one of these."""

    cwd: Path
    temp: Path
    writable: Sequence[Path]
    readable: Sequence[Path] = ()
    read_only: Sequence[Path] = ()  # although inside a writable folder
    sockets: Path | None = None  # a folder to listen in


@dataclass(frozen=True)
class ProcessLaunch:
    command: Sequence[str | Path]
    variables: Mapping[str, str]
    cwd: Path
    is_nested: bool = False  # the program is then a grandchild of the process that is started


class Isolation:
    def __init__(self, folder: DataFolder, store: HostStore) -> None:
        """Try the sandbox. Without one, processes run as they are, and `problem` says why."""
        self._data, self._store = str(folder.path), store
        self.tools = folder.path / "tools"
        self._bwrap = shutil.which("bwrap")
        self._programs = {name: os.path.realpath(path) for name in _PROGRAMS if (path := shutil.which(name))}
        self._shared = [*self._shared_by_the_operator(), *self._needed_by_all()]
        self._only_workspace: str | None = None
        trouble = self._try_sandbox()
        self.confines = trouble is None
        self.problem = trouble or _database_problem(store.engine)

    def prepare(self) -> None:
        """Set up for a host that is starting. Raises if it has workspaces that it can't keep apart."""
        in_use = self._store.transact(accounts.workspaces_with_keys)
        if self.problem and len(in_use) > 1:
            raise BenthicError(
                f"This host has the workspaces {', '.join(in_use)}, and can't keep them apart: "
                f"{self.problem} Or leave it one, with `mda host keys revoke`."
            )
        self._only_workspace = next(iter(in_use), None)
        shutil.rmtree(self.tools, ignore_errors=True)
        (self.tools / "bin").mkdir(parents=True)
        for name, path in self._programs.items():  # their own folders may hold much else
            (self.tools / "bin" / name).symlink_to(path)

    def admit(self, workspace: str) -> None:
        """Raise unless this host may run that workspace's code."""
        self._only_workspace = self._only_workspace or workspace
        if self.problem and workspace != self._only_workspace:
            raise _second_workspace(self._only_workspace, self.problem)

    def variables(self, *prefixes: str) -> dict[str, str]:
        """Return the machine's variables, with a PATH that works in the sandbox."""
        variables = machine_variables(*prefixes)
        path = [variables.get("PATH", os.defpath)]
        return variables | {
            "PATH": os.pathsep.join([str(self.tools / "bin"), *path] if self.confines else path)
        }

    def launch(
        self, command: Sequence[str | Path], variables: Mapping[str, str], view: ProcessView
    ) -> ProcessLaunch:
        for folder in (view.temp, *view.writable):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        variables = {**variables, "TMPDIR": str(view.temp)}
        return (
            self._confined(command, variables, view)
            if self.confines
            else ProcessLaunch(command, variables, view.cwd)
        )

    def _confined(
        self, command: Sequence[str | Path], variables: Mapping[str, str], view: ProcessView
    ) -> ProcessLaunch:
        policy = self._policy(view)
        if sys.platform == "darwin":
            wrapper = seatbelt_argv(policy)
        else:
            *wrapper, end = bubblewrap_argv(policy, self._bwrap or "bwrap")
            # Or a file that is saved in a hidden folder would seem to be kept.
            emptied = [folder for folder, own in policy.replaced.items() if not own]
            wrapper += [word for folder in emptied for word in ("--remount-ro", folder)]
            wrapper += ["--die-with-parent", end]
            variables = {**variables, "TMPDIR": "/tmp"}  # short enough for a socket's path
        disguised = {_DISGUISE + name: value for name, value in variables.items()}
        inner = [PYTHON, "-I", "-S", "-X", "utf8", "-c", _UNDISGUISE, *command]
        return ProcessLaunch([*wrapper, *inner], disguised, Path("/"), is_nested=sys.platform != "darwin")

    def _policy(self, view: ProcessView) -> Policy:
        private = outermost(
            {*map(os.path.realpath, [*_private_folders(), str(Path.home()), self._data])} - {"/"}
        )
        replaced: dict[str, str | None] = dict.fromkeys(filter(os.path.isdir, private))
        if sys.platform != "darwin":
            replaced |= dict.fromkeys(("/tmp", "/var/tmp"), str(view.temp))
        own = [view.temp, *view.writable]
        if view.sockets:  # Seatbelt allows sockets only in a private folder
            replaced[str(view.sockets)] = str(view.sockets)
            own.append(view.sockets)
        # A link is shown under both names, since programs may know it by either.
        wanted = [path for path in (*self._shared, self.tools, *view.readable) if os.path.exists(path)]
        names = {name(path) for path in wanted for name in (os.path.abspath, os.path.realpath)}
        readable = outermost(
            path for path in names if enclosing(path, private) and not self._holds_too_much(path)
        )
        secret = [path for path in _operators_own() if not enclosing(path, private)]
        return Policy(
            str(view.cwd),
            str(view.cwd),
            tuple(map(str, own)),
            network=True,
            replaced=replaced,
            readable=tuple(readable),
            read_only=tuple(map(str, view.read_only)),
            hidden_folders=tuple(filter(os.path.isdir, secret)),
            hidden_files={path: os.devnull for path in secret if not os.path.isdir(path)},
        )

    def _holds_too_much(self, path: str) -> bool:
        real = os.path.realpath(path)
        return any(enclosing(os.path.realpath(each), [real]) for each in (self._data, Path.home()))

    def _shared_by_the_operator(self) -> list[str]:
        paths = list(filter(None, os.environ.get(SHARED_VARIABLE, "").split(os.pathsep)))
        for path in paths:
            if not (os.path.isabs(path) and os.path.exists(path)):
                raise BenthicError(f"{SHARED_VARIABLE} names {path}. List absolute paths that exist.")
            if self._holds_too_much(path) or enclosing(os.path.realpath(path), [self._data]):
                raise BenthicError(
                    f"{SHARED_VARIABLE} names {path}, which would show your whole home folder or the host's "
                    "data. Name other folders."
                )
        return paths

    def _needed_by_all(self) -> Iterator[str | Path]:
        yield from (sys.base_prefix, PYTHON, str(uv_pythons()), *_LINKED_FROM_ETC, *self._programs.values())
        if npm := self._programs.get("npm"):
            yield from (folder for folder in Path(npm).parents if folder.name == "npm")
        yield from (above / "node_modules" for above in Path(self._data).parents)  # where Node looks
        for value in network_variables().values():  # certificates
            yield from filter(os.path.isabs, value.split(os.pathsep))

    def _try_sandbox(self) -> str | None:
        try:
            backend = Seatbelt() if sys.platform == "darwin" else Bubblewrap({"bwrap": self._bwrap}, True)
        except BenthicError as error:
            return str(error)
        with tempfile.TemporaryDirectory(prefix="trial-", dir=self._data) as scratch:
            trial = self._confined(
                [PYTHON, "-I", "-c", ""], {}, ProcessView(Path(scratch), Path(scratch), ())
            )
            try:
                done = subprocess.run(
                    trial.command,
                    env=trial.variables,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_TRIAL_SECONDS,
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                return f"the sandbox didn't start ({type(error).__name__})."
        output = one_line(done.stderr.decode(errors="replace"), 500) or f"Exit code {done.returncode}"
        return backend.explain(output) if done.returncode else None


def create_key(folder: DataFolder, store: HostStore, workspace: str, name: str) -> tuple[str, str]:
    """Make a key, unless it would add a workspace that this host can't keep apart from another."""
    in_use = store.transact(accounts.workspaces_with_keys)
    if in_use and workspace not in in_use and (problem := Isolation(folder, store).problem):
        raise _second_workspace(in_use[0], problem)
    return store.transact(accounts.create_key, workspace, name)


def machine_variables(*prefixes: str) -> dict[str, str]:
    """Return what any program needs to work on this machine. The host's own keys are not among it."""
    return network_variables() | {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _INHERITED or name.upper().startswith(prefixes)
    }


def uv_pythons() -> Path:
    """Return the folder of the Pythons that uv has installed for the operator."""
    usual = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "uv/python"
    return Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or usual)


def _second_workspace(first: str, problem: str) -> BenthicError:
    return BenthicError(
        f"This host serves only the workspace {first}, since it can't keep two apart: {problem}"
    )


def _database_problem(engine: sa.Engine) -> str | None:
    if engine.dialect.name == "sqlite":
        return None
    with engine.connect() as db:
        if db.connection.pgconn.used_password:
            return None
    return (
        "PostgreSQL lets the host's role in without a password, so a deployment could log in as that role. "
        "Require passwords in pg_hba.conf."
    )


def _private_folders() -> Sequence[str]:
    if sys.platform == "darwin":
        return _PRIVATE_ON_MACOS
    return [
        each.path
        for each in os.scandir("/")
        if each.name not in _SYSTEM and each.is_dir(follow_symlinks=False)
    ]


def _operators_own() -> list[str]:
    """List what else lies in view but isn't for everyone: settings such as the host's own, and sockets."""
    found = [each.path for each in os.scandir("/") if each.is_file(follow_symlinks=False)]
    found += [path for path in map(os.path.realpath, host_sockets()) if os.path.exists(path)]
    for parent, folders, files in os.walk(os.path.realpath("/etc")):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            with suppress(OSError):
                if not os.lstat(path).st_mode & (stat.S_IROTH | stat.S_IXOTH) and os.access(path, os.R_OK):
                    found.append(path)
    return list(outermost(found))
