"""Works out a command's policy from the settings, and from the secrets and repositories in the project."""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.secrets import is_secret
from benthic.confine.bubblewrap import host_sockets
from benthic.confine.policy import ConfinementSettings, Policy, enclosing
from benthic.confine.repositories import control_paths
from benthic.policy.zones import CONFIG_FILES
from benthic.settings.hooks import hook_scripts
from benthic.settings.load import Settings
from benthic.workspace.files import outermost
from benthic.workspace.git import git_folders

# What packages ship is public, and most of a project's folders are in these.
_PASSED_OVER = {"node_modules", "site-packages", "__pycache__"}
_SETTLED_NS = 2_000_000_000  # a folder that changed more lately may change again with the same timestamp


MAX_PROTECTED_PATHS = 1000

PROJECT_CONFIG = (".deepagents", ".mcp.json", ".claude")
# Each is searched for secrets, one level deep.
_CREDENTIAL_HOLDERS = ("", ".config", ".deepagents", ".docker", ".cargo", ".codex", ".claude", "Library")
_PRIVATE_AT_HOME = (
    *(".bash_history", ".zsh_history", ".claude.json", ".gem/credentials", ".m2/settings.xml"),
    *(".local/share/keyrings", ".local/share/kwalletd", ".config/git/credentials", ".config/rclone"),
    *(".config/op", ".config/sops", ".config/github-copilot", ".terraform.d/credentials.tfrc.json"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", "Library/Cookies"),
    *("Library/Application Support/Google/Chrome", "Library/Application Support/Firefox"),
)
_PRIVATE_ON_HOST = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssl/private")
# Tools keep these in ~/.cache, but can't make them again without the network.
_INSTALLED_IN_CACHE = (
    *("pypoetry/virtualenvs", "pre-commit", "ms-playwright", "puppeteer", "Cypress"),
    *("node/corepack", "huggingface/hub"),
)


@dataclass
class ScanResult:
    secrets: list[str] = field(default_factory=list)  # and folders that can't be searched for them
    repositories: list[str] = field(default_factory=list)  # each `.git`, of any kind


@frozen
class _Listing:
    stamp: tuple[int, int] | None
    folders: list[str]
    found: ScanResult


def must_hide(path: str, name: str) -> bool:
    """Whether to hide this. A folder with a secret file's name, such as a virtualenv called .env, stays."""
    return is_secret(name) and (is_secret(f"{name}/") or not os.path.isdir(path))


class SecretScan:
    def __init__(self, *folders: str) -> None:
        self._folders = outermost(folders)
        self._listings: dict[str, _Listing] = {}

    def take(self) -> ScanResult:
        found, listings = ScanResult(), {}
        pending = list(self._folders)
        settled = time.time_ns() - _SETTLED_NS
        while pending:
            folder = pending.pop()
            try:
                status = os.lstat(folder)
                stamp = (status.st_ino, status.st_ctime_ns)  # unlike mtime, no command can set it back
                listing = self._listings.get(folder)
                if listing is None or listing.stamp != stamp:
                    listing = self._list(folder, stamp if status.st_ctime_ns < settled else None)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                found.secrets.append(folder)  # a command could make it readable again
                continue
            listings[folder] = listing
            pending += listing.folders
            found.secrets += listing.found.secrets
            found.repositories += listing.found.repositories
        self._listings = listings
        return found

    def _list(self, folder: str, stamp: tuple[int, int] | None) -> _Listing:
        os.lstat(f"{folder}/.")  # fails for a folder that can be listed but not entered
        listing = _Listing(stamp, [], ScanResult())
        with os.scandir(folder) as entries:
            for entry in entries:
                # Only the last names matter, and matching takes time by the character.
                name = f"{os.path.basename(folder)}/{entry.name}" if "/." in folder else entry.name
                if entry.name.lower() == ".git":
                    listing.found.repositories.append(entry.path)
                elif must_hide(entry.path, name):
                    listing.found.secrets.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _PASSED_OVER:
                    listing.folders.append(entry.path)
        return listing


class PolicyPlanner:
    def __init__(
        self,
        settings: Settings,
        options: ConfinementSettings,
        scratch: str,
        also_config: Sequence[Path] = (),
    ) -> None:
        """`scratch` is a new private folder."""
        self._settings = settings
        self._also_config = list(map(os.path.abspath, also_config))
        self._linked_secrets: set[str] = set()
        self.temp, self.cache, self.stand_ins = (
            f"{scratch}/{name}" for name in ("tmp", "cache", "stand-ins")
        )
        self.skip_lists = f"{self.stand_ins}/skip-lists"
        for folder in (self.temp, self.cache, self.stand_ins, self.skip_lists):
            os.mkdir(folder)
        # Commands have no capabilities, so these modes stop root too.
        self._unreadable, unlistable = f"{self.stand_ins}/file", f"{self.stand_ins}/folder"
        Path(self._unreadable).touch(0)
        os.mkdir(unlistable, 0o100)  # it can be entered, so that a tool which looks for its settings goes on
        self.base = replace(self._lasting_policy(options), folder_stand_in=unlistable)

    def plan(self, cwd: str, found: ScanResult) -> Policy:
        policy = replace(self.base, cwd=cwd, writable=tuple(filter(os.path.exists, self.base.writable)))
        # What a link called .env led to stays secret when a command renames the link.
        self._linked_secrets.update(_existing(filter(os.path.islink, found.secrets)))
        secrets = _existing([*found.secrets, *self._linked_secrets, *self._host_secrets()])
        folders = [path for path in secrets if os.path.isdir(path)]
        policy = replace(policy, hidden_folders=outermost(filter(policy.shows, folders)))
        files = [path for path in secrets if os.path.isfile(path)]
        files += [path for path in _existing(host_sockets()) if Path(path).is_socket()]
        controls = _existing(self._controls(found))
        policy = replace(
            policy,
            hidden_files=dict.fromkeys(filter(policy.shows, files), self._unreadable),
            read_only=outermost(
                path for path in controls if enclosing(path, policy.writable) and path != policy.project
            ),
        )
        count = len(policy.read_only) + len(policy.hidden_folders) + len(policy.hidden_files)
        if count > MAX_PROTECTED_PATHS:
            raise BenthicError(
                f"There are {count:,} secret files and repositories to protect, and the sandbox's limit is "
                f"{MAX_PROTECTED_PATHS:,}. Move some out of the project."
            )
        return policy

    def with_network(self, policy: Policy) -> Policy:
        """Allow the network. The resolver's settings are often a link into /run, which commands don't see."""
        resolver = [path for path in _existing(["/etc/resolv.conf"]) if not policy.shows(path)]
        return replace(policy, network=True, readable=(*policy.readable, *resolver))

    def _lasting_policy(self, options: ConfinementSettings) -> Policy:
        """Resolved once, so that no link made by a command can widen it."""
        project, home = str(self._settings.project.root), self._settings.paths.home
        replaced: dict[str, str | None] = {"/run": None, "/var/run": None}
        replaced |= {"/tmp": self.temp, "/var/tmp": self.temp}
        readable = [str(home), "/run/current-system", self.skip_lists, *search_path(self._settings)]
        # A virtualenv's programs need the packages beside them.
        readable += [str(Path(path).parent) for path in readable if os.path.isfile(f"{path}/../pyvenv.cfg")]
        readable += [git for git in git_folders(f"{project}/.git") if os.path.isfile(f"{git}/HEAD")]
        if sys.platform == "linux":
            with suppress(OSError):
                (home / ".cache").mkdir(mode=0o700, exist_ok=True)
            replaced[f"{home}/.cache"] = self.cache
            readable += [f"{home}/.cache/{name}" for name in _INSTALLED_IN_CACHE]
        replaced = {os.path.realpath(path): own for path, own in replaced.items() if os.path.isdir(path)}
        writable = outermost([project, self.temp, self.cache, *options.writable])
        readable = [
            path
            for path in _existing(readable)
            if enclosing(os.path.dirname(path), replaced) and not enclosing(path, writable)
        ]
        policy = Policy(project, project, writable, False, replaced, tuple(readable))
        return self.with_network(policy) if options.network else policy

    def _controls(self, found: ScanResult) -> list[str]:
        """What is run or obeyed outside the sandbox, unasked."""
        project, paths = self.base.project, self._settings.paths
        return [
            *self._programs(found),
            *self.config_paths(),
            *(f"{project}/{name}" for name in CONFIG_FILES),  # any of these may be a link to elsewhere
            *map(str, [paths.root, paths.config, paths.root / "hooks.json", paths.root / ".mcp.json"]),
            self.stand_ins,
        ]

    def _programs(self, found: ScanResult) -> list[str]:
        settings = self._settings
        repositories = [*found.repositories, *(f"{folder}/.git" for folder in self.base.writable)]
        return [
            *(path for dot_git in repositories for path in control_paths(dot_git)),
            *map(str, hook_scripts(settings.hooks, settings.project.root)),
            *search_path(settings),
            sys.prefix,
        ]

    def is_program(self, path: str, found: ScanResult) -> bool:
        """Whether this file of the project is, or would be, among those that run outside unasked."""
        place = enclosing(path, map(os.path.realpath, self._programs(found)))
        root = enclosing(path, [self.base.project, *map(str, self._settings.added_dirs)]) or self.base.project
        return place is not None and len(place) > len(root)

    def config_paths(self) -> list[str]:
        project = self._settings.project
        folders = {project.root, project.user_cwd, *self._settings.added_dirs}
        usual = [f"{folder}/{name}" for folder in folders for name in PROJECT_CONFIG]
        return [*usual, *self._also_config]

    def _host_secrets(self) -> list[str]:
        home = self._settings.paths.home
        paths = [str(self._settings.paths.make_state()), *_PRIVATE_ON_HOST]
        paths += [f"{home}/{name}" for name in _PRIVATE_AT_HOME]
        for holder in _CREDENTIAL_HOLDERS:
            with suppress(OSError):
                for name in os.listdir(home / holder):
                    path = f"{home}/{holder}/{name}"
                    if must_hide(path, f"{holder}/{name}"):
                        paths.append(path)
        return paths


def search_path(settings: Settings) -> list[str]:
    return list(filter(os.path.isabs, settings.launch_env.get("PATH", os.defpath).split(os.pathsep)))


def _existing(paths: Iterable[str]) -> list[str]:
    """The real paths of those that exist. Mounting on a missing path would leave an empty file there."""
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})
