"""Matches actions against allow, ask and deny rules.

A rule that forbids matches whatever may fall under it, and one that allows only what surely does.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit

from benthic.base.frozen import frozen
from benthic.base.secrets import files_among, is_secret
from benthic.policy.actions import Action, CallExternal, Delegate, Network, Read, RunCommand, Write
from benthic.policy.shell import disk
from benthic.policy.shell.allow_list import fits
from benthic.policy.shell.syntax import UNKNOWN, Uncovered
from benthic.settings.paths import main_checkout
from benthic.settings.permissions import Effect, PermissionRule
from benthic.workspace.files import is_inside
from benthic.workspace.wildcards import translate

if TYPE_CHECKING:
    from benthic.policy.shell.calls import Calls

_Place = str | disk.FolderSearch

_REMOVE = {"rm", "rmdir", "unlink", "shred", "mv", "git rm", "git mv"}
_CHANGE_EACH = {*_REMOVE, "tee", "touch", "truncate", "mkdir", "chmod", "chown", "patch", "dd", "git restore"}
_CHANGE_LAST = {"cp", "ln", "install", "rsync"}
_READ_NOTHING = {"rm", "rmdir", "unlink", "touch", "mkdir", "chmod", "chown", "cd", "pushd"}
_INTERPRETER = re.compile(r"python[0-9.]*|node|ruby|perl|php|deno|bun")
_QUOTED_NAME = re.compile(r"""["']([^"'\s]+)(?=["'])""")


@frozen
class Permissions:
    """The folders are those of the workspace, which may be remote."""

    rules: Sequence[PermissionRule] = ()
    project: str = "/"
    cwd: str = "/"
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    look: disk.Look | None = None

    def restriction(self, action: Action) -> PermissionRule | None:
        """The rule that denies this, or else one that asks. Raises `Uncovered` if it can't be told."""
        rules = [*self._having("deny"), *self._having("ask")]
        if not rules or not isinstance(action, RunCommand):
            return next((rule for rule in rules if self._matches(rule, action)), None)
        from benthic.policy.shell.calls import calls_in  # loads the bash grammar

        def first() -> PermissionRule | None:
            calls = calls_in(action.command, action.cwd, self.env)
            groups = (self._catching(self._having(each), action.command, calls) for each in ("deny", "ask"))
            return next(chain.from_iterable(groups), None)

        return disk.on_remote_disk(self.look, first) if self.look else first()

    def allows(self, action: Action) -> bool:
        """Commands are left to the allow-list, which judges each part of a line."""
        return any(self._matches(rule, action) for rule in self._having("allow"))

    def hides(self, path: str) -> bool:
        """Whether a search must pass over this file."""
        rules = (rule for rule in self.rules if rule.subject == "read" and rule.effect != "allow")
        return any(self._covers(rule, path) for rule in rules)

    def _having(self, effect: Effect) -> list[PermissionRule]:
        return [rule for rule in self.rules if rule.effect == effect]

    def _matches(self, rule: PermissionRule, action: Action) -> bool:
        allows, pattern = rule.effect == "allow", rule.pattern
        match rule.subject, action:
            case "read", Read(path) if allows:  # only secrets are asked about, so the rule must name one
                return is_secret(pattern.removesuffix("**").rstrip("*")) and self._covers(rule, path)
            case "write", Write(path) if allows:
                return self._covers(rule, path) if pattern else is_inside(path, self.project)
            case ("read", Read(path, named)) | ("write", Write(path, named)):
                return self._covers(rule, path) or bool(named and self._covers(rule, self._spelled(named)))
            case "read", Write(path, named) if rule.effect == "deny" and pattern:  # an edit shows the file
                return self._matches(rule, Read(path, named))
            case "read" | "write", CallExternal() if not allows and pattern:
                applies = rule.subject == "read" or not action.read_only
                return applies and any(
                    self._covers(rule, self._spelled(each)) for each in files_among(action.arguments)
                )
            case "fetch", Network(url, only_reads, False):
                return (only_reads or not allows) and _covers_url(pattern, url)
            case "search", Network(searches=True):
                return True
            case "tool", CallExternal(hook_name=name):
                server_wide = pattern.count("__") == 1
                return fits(name, pattern) or (server_wide and fits(name, f"{pattern}__*"))
            case "subagent", Delegate(remote, local):
                return (
                    fits((remote or local).lower(), pattern.lower()) if pattern else not (allows and remote)
                )
        return False

    def _spelled(self, named: str) -> str:
        path = self.env.get("HOME", "~") + named[1:] if named.startswith("~/") else named
        return os.path.normpath(os.path.join(self.cwd, path))

    def _covers(self, rule: PermissionRule, path: str) -> bool:
        return not rule.pattern or bool(self._paths(rule).match(path))

    def _paths(self, rule: PermissionRule) -> re.Pattern[str]:
        return _path_regex(rule, self.project, self.cwd, self.env.get("HOME", ""), bool(self.look))

    def _catching(self, rules: list[PermissionRule], line: str, calls: "Calls") -> Iterator[PermissionRule]:
        """Those that a command falls under. A rule for other tools counts only if it has a pattern."""
        for rule in rules:
            if rule.subject == "command":
                whole = not rule.pattern or fits(" ".join(line.split()), rule.pattern)
                if whole or any(_may_be(words, rule.pattern) for words in calls.commands):
                    yield rule
            elif rule.subject == "fetch" and rule.pattern:
                urls = (url for words in calls.commands for url in _addresses(words))
                if any(_covers_url(rule.pattern, url) for url in urls):
                    yield rule
        for subject, find_places in (("read", _read_by), ("write", _written_by)):
            guards = {self._paths(rule): rule for rule in rules if rule.subject == subject and rule.pattern}
            for cwd in (folder for folder in calls.folders if guards and UNKNOWN not in folder):
                yield from self._guarding(guards, find_places(calls, cwd), cwd)

    def _guarding(
        self, guards: Mapping[re.Pattern[str], PermissionRule], places: Iterable[_Place], cwd: str
    ) -> list[PermissionRule]:
        """The rules for the first place that has any. A folder counts if all that could be in it does."""
        found: list[PermissionRule] = []

        def covered(path: str) -> bool:
            for regex, rule in guards.items():
                if regex.match(path) or (regex.match(f"{path}/\x01") and disk.isdir(path)):
                    found.append(rule)
            return bool(found)

        budget = disk.WorkBudget()
        for place in places:
            with suppress(Uncovered):  # a folder that is remote, or too large to go through
                if isinstance(place, str) and UNKNOWN not in place:
                    disk.secret_in(place, cwd, self.env.get("HOME", ""), disk.WorkBudget(), covered)
                elif isinstance(place, disk.FolderSearch) and UNKNOWN not in place.root:
                    disk.secret_under(place, cwd, budget, covered)
            if found:
                break
        return found


@cache
def _path_regex(rule: PermissionRule, project: str, cwd: str, home: str, remote: bool) -> re.Pattern[str]:
    """Matches a path or what is below it. `//` starts at the root, `~/` at home and `/` at the project."""
    forbids = rule.effect != "allow"
    of_user = str(rule.file.parent.parent) != project
    # From a worktree, what the project forbids is also within reach in the main checkout.
    projects = [project] if remote else [project, str(main_checkout(Path(project)))]
    starts = {
        "//": ["/"],
        "~/": [home],
        # Many write an absolute path with one slash.
        "/": [*projects, "/", *([str(rule.file.parent)] if of_user else [])] if forbids else [project],
        "./": [cwd, *projects] if forbids else [cwd],
        "": [cwd, *projects] if forbids else [cwd],
    }
    prefix = next(filter(rule.pattern.startswith, starts))
    rest = rule.pattern.removeprefix(prefix).rstrip("/") or "**"
    if not prefix and "/" not in (rest.removesuffix("/**") if forbids else rest):
        rest = f"**/{rest}"
    parts = rest.split("/")
    plain = next((at for at, part in enumerate(parts) if re.search(r"[*?\[\\]", part)), len(parts))
    leads = {os.path.normpath(os.path.join(start, *parts[:plain])) for start in starts[prefix]}
    # A link in a project must not stretch what a rule allows, but the user's own, such as /tmp, may.
    if not remote and (forbids or prefix in ("//", "~/")):
        leads |= {os.path.realpath(lead.replace("\0", "")) for lead in leads}
    start = "|".join(re.escape(lead.rstrip("/")) for lead in leads)
    below = f"/(?:{translate('/'.join(parts[plain:]), or_verbatim=True)})" if parts[plain:] else ""
    # macOS opens .env when asked for .ENV
    return re.compile(rf"(?:{start}){below}(?:/|\Z)", re.IGNORECASE if forbids else 0)


def _covers_url(pattern: str, url: str) -> bool:
    try:
        address = urlsplit(url)
        host = (address.hostname or "").rstrip(".")
    except ValueError:
        return False
    if not pattern:
        return True
    spellings = _spellings(address)
    if pattern.startswith("domain:"):
        domain = pattern.removeprefix("domain:").strip().lower()
        return fits(host, domain.rstrip(".")) or any(fits(each, domain) for each in spellings)
    scheme, _, rest = pattern.partition("://")
    origin, _, path = rest.partition("/")
    login, at, origin = origin.rpartition("@")
    if at and not fits(address.netloc.rpartition("@")[0].lower(), login.lower()):
        return False
    same_origin = address.scheme == scheme and any(fits(each, origin.lower()) for each in spellings)
    asked = os.path.normpath("/" + unquote(address.path).lstrip("/"))
    return same_origin and (fits(asked, f"/{path}") or fits(f"{asked}/", f"/{path}".rstrip("/") + "/*"))


def _spellings(address: SplitResult) -> set[str]:
    """The ways to write an address's host and port. A login is no part of them."""
    written = address.netloc.rpartition("@")[2].lower()
    default = ":443" if address.scheme == "https" else ":80"
    plain = re.sub(r"\.(?=:|$)", "", written).removesuffix(default)
    return {written, plain, plain if re.search(r":\d+$", plain) else plain + default}


def _may_be(words: list[str], pattern: str) -> bool:
    from benthic.policy.shell.calls import from_subcommand

    head = pattern.partition("*")[0]
    for text in {" ".join(words), " ".join(from_subcommand(words))}:
        known, unknown, _ = text.partition(UNKNOWN)
        # What is known only when it runs may be the program or its subcommand, but not a flag or path.
        hidden = unknown and head.startswith(known) and head[len(known) :][:1].isalnum()
        if fits(text, pattern) or (hidden and (known or UNKNOWN in os.path.basename(words[0]))):
            return True
    return False


def _addresses(words: list[str]) -> Iterator[str]:
    from benthic.policy.shell.readers import READERS

    name = os.path.basename(words[0])
    if name not in READERS or name == "git":
        for word in words[1:]:
            if url := re.fullmatch(r"(?:[\w-]+=|git\+)?(https?://\S+)", word):
                yield url[1]
            elif name in ("curl", "wget") and not word.startswith("-"):
                yield f"http://{word}"


def _read_by(calls: "Calls", cwd: str) -> Iterator[_Place]:
    from benthic.policy.shell import listings
    from benthic.policy.shell.readers import PRINT_FILES, READERS

    yield from calls.read
    prints_found = any(
        words[0] in (*PRINT_FILES, "grep", "rg", "sed", "awk") and UNKNOWN in words[1:]
        for words in calls.commands
    )
    for program, *arguments in calls.commands:
        name = os.path.basename(program)
        if name == "find" and prints_found:
            with suppress(Uncovered):
                yield from listings.found_by(listings.without_commands(arguments)[0])
        if name in READERS:
            with suppress(Uncovered, ValueError):
                use = READERS[name](arguments, cwd)
                arguments = list(use.files)
                yield from use.searches
        if _INTERPRETER.fullmatch(name):
            yield from _QUOTED_NAME.findall("\n".join([*arguments, *calls.documents]))
        if name not in _READ_NOTHING:
            yield from arguments


def _written_by(calls: "Calls", cwd: str) -> Iterator[_Place]:
    from benthic.policy.shell.calls import from_subcommand

    yield from calls.written
    for name, *arguments in map(from_subcommand, calls.commands):
        if name == "git" and arguments:
            name = f"git {arguments.pop(0)}"
        files = [word for word in arguments if not word.startswith(("-", "if="))]
        in_place = name in ("sed", "perl") and any(re.match(r"-[a-zA-Z]*i|--in-place", w) for w in arguments)
        if name in _CHANGE_EACH or in_place:
            yield from files
        if name in (*_CHANGE_LAST, "mv") and files:
            yield files[-1]
            yield from (os.path.join(files[-1], os.path.basename(source)) for source in files[:-1])
        if name in _REMOVE:
            removed = files[:-1] if name.endswith("mv") else files
            yield from (disk.FolderSearch(folder, follows_links=False) for folder in removed if folder)
