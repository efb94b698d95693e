"""One session's sandbox: its private folders, its network, and how each command is started in it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret_variable
from benthic.base.text import one_line
from benthic.confine.bubblewrap import Bubblewrap
from benthic.confine.git_folder import SIZE_AND_TIME, OpenGitFolder, looking_unchanged
from benthic.confine.hiding import PlainFiles, SkipLists
from benthic.confine.planner import PolicyPlanner, ScanResult, SecretScan, search_path
from benthic.confine.policy import ConfinementSettings, Policy, enclosing
from benthic.confine.repositories import IndexCopies, PostCommandCheck
from benthic.confine.seatbelt import Seatbelt
from benthic.policy.modes import Access
from benthic.settings.load import Settings
from benthic.workspace.git import git_folders
from benthic.workspace.local_shell import Wrapper

_HELPER_SECONDS = 30
_HOST_SERVICES = {"DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "TMUX"}
_PROXIES = {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}
# With no network, to try again is only to wait: npm would take 70 s. pip names the cause only as it retries.
_NO_RETRIES = {
    **dict.fromkeys(["npm_config_fetch_retries", "YARN_HTTP_RETRY", "UV_HTTP_RETRIES"], "0"),
    **dict.fromkeys(["CARGO_NET_RETRY", "BUNDLE_RETRY", "CONDA_REMOTE_MAX_RETRIES"], "0"),
    "PIP_RETRIES": "1",
}
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")
_GIT_LOGIN = re.compile(r"extraheader|credential|://[^/]*@", re.IGNORECASE)


class OsSandbox:
    def __init__(self, settings: Settings, options: ConfinementSettings, also_config: Sequence[Path]) -> None:
        """Raises, with the cause and the fix, unless a trial command runs with the real flags."""
        with ExitStack() as resources:
            scratch = tempfile.TemporaryDirectory(prefix="benthic-", ignore_cleanup_errors=True)
            folder = self._folder = os.path.realpath(resources.enter_context(scratch))
            self._planner = PolicyPlanner(settings, options, folder, also_config)
            self.base = self._planner.base
            self._env = confined_environment(settings, self._planner, options.network)
            self._online_env = confined_environment(settings, self._planner, network=True)
            self._first_git_folders = git_folders(f"{self.base.project}/.git")
            self._scan = SecretScan(self.base.project, *map(str, settings.added_dirs))
            self._indexes = IndexCopies(self._planner.stand_ins)
            self._plain_files = PlainFiles(settings)
            self._skip_lists = SkipLists(self._planner.skip_lists, settings)
            self._lock = threading.Lock()
            self._backend = _backend(settings, self.base)
            resources.callback(self._backend.close)
            trial = self._run(["/bin/sh", "-c", ":"], self._planner.plan(self.base.cwd, self._scan.take()))
            if trial.returncode:
                output = trial.stderr.decode(errors="replace") or f"Exit code {trial.returncode}"
                raise BenthicError(self._backend.explain(one_line(output, 500)))
            self._resources = resources.pop_all()

    def prepare(
        self, cwd: str, access: Collection[Access] = ()
    ) -> tuple[Wrapper, PostCommandCheck, OpenGitFolder | None]:
        with self._lock:
            found = self._scan.take()
            policy, plain = self._plan(os.path.realpath(cwd), found)
            env = self._online_env if Access.NETWORK in access else self._env
            env = env | self._skip_lists.variables(_hidden_in_project(policy), plain)
            folders = self.git_folders() if Access.GIT in access else None
            if isinstance(self._backend, Bubblewrap) and not folders:
                policy = self._with_index_copies(policy, found.repositories)
            elif isinstance(self._backend, Bubblewrap) and _hidden_in_project(policy):
                # Git can't replace an index that is mounted over, so hidden files get a disguise instead.
                policy, env = looking_unchanged(policy, self._planner.stand_ins), env | SIZE_AND_TIME
        check = PostCommandCheck(policy, found.repositories, self._planner.config_paths())
        if Access.NETWORK in access:
            policy = self._planner.with_network(policy)
        opened = OpenGitFolder(*folders) if folders else None
        return Wrapper(self._backend.argv(opened.added_to(policy) if opened else policy), env), check, opened

    def git_folders(self) -> tuple[str, str] | None:
        """The project's, if they can be opened. One elsewhere must have been the project's from the start."""
        folders = git_folders(f"{self.base.project}/.git")
        is_own = folders == self._first_git_folders or all(
            enclosing(each, [self.base.project]) for each in folders
        )
        # With the reftable format, git can't lock its refs beside the placeholder for `commondir`.
        can_open = os.path.isfile(f"{folders[0]}/HEAD") and not os.path.exists(f"{folders[1]}/reftable")
        return folders if is_own and can_open else None

    def for_reading(self) -> Wrapper:
        """For a program that may not change the project either."""
        with self._lock:
            policy = self._plan(self.base.project, self._scan.take())[0]
        return Wrapper(
            self._backend.argv(replace(policy, read_only=(policy.project, *policy.read_only))), self._env
        )

    def settle(self, check: PostCommandCheck) -> list[str]:
        with self._lock:
            return check.settle(self._scan.take().repositories)

    def protects(self, path: str) -> bool:
        with self._lock:
            return self._planner.is_program(path, self._scan.take())

    def hidden_in_project(self) -> list[str]:
        with self._lock:
            return _hidden_in_project(self._plan(self.base.cwd, self._scan.take())[0])

    def keep_folders(self) -> None:
        """Move the private folders out of the way of `close`. The mounts of running jobs follow them."""
        os.rename(self._folder, f"{self._folder}-kept")

    def close(self) -> None:
        self._resources.close()

    def _plan(self, cwd: str, found: ScanResult) -> tuple[Policy, set[str]]:
        """The policy, and the files that it shows although they have a secret's name."""
        policy = self._planner.plan(cwd, found)
        plain = self._plain_files.among(
            policy.hidden_files,
            found.repositories,
            lambda argv, tree: self._run(argv, replace(policy, cwd=tree)).stdout,
        )
        hidden = {path: stand_in for path, stand_in in policy.hidden_files.items() if path not in plain}
        return replace(policy, hidden_files=hidden, read_only=(*policy.read_only, *sorted(plain))), plain

    def _with_index_copies(self, policy: Policy, repositories: list[str]) -> Policy:
        def run(argv: list[str], cwd: str, folder: str) -> bool:
            read_only = tuple(path for path in policy.read_only if path != self._planner.stand_ins)
            widened = replace(policy, cwd=cwd, writable=(*policy.writable, folder), read_only=read_only)
            return self._run(argv, widened).returncode == 0

        copies = self._indexes.stand_ins(repositories, [*policy.hidden_files, *policy.hidden_folders], run)
        shown = {index: copy for index, copy in copies.items() if policy.shows(index)}
        return replace(policy, hidden_files={**policy.hidden_files, **shown})

    def _run(self, argv: list[str], policy: Policy) -> subprocess.CompletedProcess[bytes]:
        argv = [*self._backend.argv(policy), *argv]
        try:
            return subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd=policy.cwd,
                env=self._env,
                timeout=_HELPER_SECONDS,
                start_new_session=True,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise BenthicError(f"The sandbox was not ready in {_HELPER_SECONDS} s. Try again.") from None


def _hidden_in_project(policy: Policy) -> list[str]:
    hidden = (*policy.hidden_files, *policy.hidden_folders)
    return sorted(
        os.path.relpath(path, policy.project) for path in hidden if enclosing(path, [policy.project])
    )


def _backend(settings: Settings, policy: Policy) -> Bubblewrap | Seatbelt:
    if sys.platform == "darwin":
        return Seatbelt()
    # A project must not supply the program that confines it.
    folders = [
        path for path in search_path(settings) if not enclosing(os.path.realpath(path), policy.writable)
    ]
    programs = {name: shutil.which(name, path=os.pathsep.join(folders)) for name in ("bwrap", "nsenter")}
    return Bubblewrap(programs, policy.network)


def confined_environment(settings: Settings, planner: PolicyPlanner, network: bool) -> dict[str, str]:
    given = settings.launch_env
    dropped = _HOST_SERVICES | settings.configured_key_names
    git = {name: value for name, value in given.items() if _GIT_SETTING.fullmatch(name)}
    env = {
        name: value
        for name, value in given.items()
        if not (name in dropped or name in git or is_secret_variable(name, value))
        and (network or name.upper() not in _PROXIES)  # or loopback would be sought through one
    }
    if not any(map(_GIT_LOGIN.search, git.values())):  # git fails if only some of these are there
        env |= git
    env |= {} if network else _NO_RETRIES
    env |= dict.fromkeys(["TMPDIR", "TMP", "TEMP"], planner.temp)
    if "XDG_CACHE_HOME" in env or planner.cache not in planner.base.replaced.values():
        env["XDG_CACHE_HOME"] = planner.cache
    if sys.platform == "darwin":  # the host's tools run what these caches name, so commands get their own
        env |= {"xcrun_db": f"{planner.cache}/xcrun_db", "CLANG_MODULE_CACHE_PATH": f"{planner.cache}/clang"}
    return env | {"npm_config_cache": f"{planner.cache}/npm", "npm_config_update_notifier": "false"}
