"""grep, rg and diff: which arguments are files, and which folders they read."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from benthic.policy.shell.disk import FolderSearch, ancestors, repository_of
from benthic.policy.shell.options import ParsedOptions, Use, among, fixed, scan
from benthic.workspace.git import MAX_GIT_FILE_BYTES, IgnoreFile, git_file

_SHARED = """-efmABC= --regexp= --file= --max-count= --after-context= --before-context= --context=
    --fixed-strings --ignore-case --word-regexp --line-regexp --invert-match --line-number --with-filename
    --no-filename --only-matching --quiet --text --count --files-with-matches --files-without-match
    --byte-offset --null --null-data --line-buffered --no-messages --help --version"""
_GREP = f"""{_SHARED} -EFGPiwxzsvVbnHhoqaIrRLlcTZU0123456789 --include= --exclude= --exclude-dir=
    --binary-files= --label= --color --colour --extended-regexp --basic-regexp --perl-regexp --silent
    --recursive --dereference-recursive"""
_RG = f"""{_SHARED} -FPiSswxvVbnNHhIoqaLlcpuU0. -gtTrMjdE= --glob= --iglob= --type= --type-not= --replace=
    --max-columns= --max-depth= --max-filesize= --threads= --encoding= --sort= --sortr= --color= --files
    --hidden --no-ignore --no-ignore-vcs --unrestricted --follow --smart-case --case-sensitive --pcre2
    --multiline --multiline-dotall --heading --no-heading --no-line-number --column --vimgrep --json --stats
    --trim --pretty --count-matches --type-list --no-config --passthru"""
# File types whose extensions no secret shares, apart from those of `.env.*`.
_SOURCE_TYPES = {"py", "js", "ts", "rust", "go", "java", "c", "cpp", "ruby", "md", "markdown", "html", "css"}
_PLAIN_GLOB = re.compile(r"[\w*?.-]+")


def _paths(options: ParsedOptions) -> list[str]:
    if options.has("-e --regexp -f --file") or not options.operands:
        return options.operands
    fixed(options.operands[0])
    return options.operands[1:]


def grep(arguments: Sequence[str], cwd: str) -> Use:
    options = scan(arguments, _GREP)
    paths = _paths(options)
    filters = [(flag, glob) for flag, glob in options.flags if flag in ("--include", "--exclude")]
    if not all(_PLAIN_GLOB.fullmatch(glob) for _, glob in filters):
        filters = []
    skipped = [glob for glob in options.values("--exclude-dir") if _PLAIN_GLOB.fullmatch(glob)]

    def visits(path: str, is_folder: bool) -> bool:
        name = os.path.basename(path)
        if is_folder:
            return not any(fnmatchcase(name, glob) for glob in skipped)
        # The last filter that matches decides; failing that, a leading --include leaves the file out.
        verdicts = [flag == "--include" for flag, glob in filters if fnmatchcase(name, glob)]
        return verdicts[-1] if verdicts else not filters or filters[0][0] == "--exclude"

    use = Use([*paths, *options.values("-f --file")], options.unknown_flags)
    follows = options.has("-R --dereference-recursive") or bool(options.unknown_flags)
    if follows or options.has("-r --recursive"):
        use.searches = [FolderSearch(root, follows, visits) for root in paths or ["."]]
    return use


def rg(arguments: Sequence[str], cwd: str) -> Use:
    options = scan(arguments, _RG)
    if options.has("--files --type-list") and not options.unknown_flags:
        return Use(options.values("-f --file"))
    paths = _paths(options)
    follows = options.has("-L --follow")
    searches = [
        FolderSearch(root, follows, _Ripgrep(options, os.path.join(cwd, root)).visits)
        for root in paths or ["."]
    ]
    return Use([*paths, *options.values("-f --file")], options.unknown_flags, searches)


def _selected_names(glob: str) -> list[str]:
    """Globs for the last part of whatever `glob` selects."""
    if glob.startswith("!"):
        return []
    if match := re.fullmatch(r"([\w*?./-]*)(?:\{([\w.,-]+)\})?", glob):
        return [match[1].rpartition("/")[2] + ending for ending in (match[2] or "").split(",")]
    return [glob]


class _Ripgrep:
    """Which files rg searches. Where it is unsure, it says that rg does."""

    def __init__(self, options: ParsedOptions, root: str) -> None:
        self.globs = [name for glob in options.values("-g --glob --iglob") for name in _selected_names(glob)]
        self.types = set(options.values("-t --type"))
        self.hidden = options.has("-. --hidden -u --unrestricted")
        self.ignore_files = cache(self._ignore_files)
        self.root = os.path.realpath(root)
        self.read = cache(self._read)
        # rg searches a folder that is named to it, ignored or not.
        self.ignores = not (
            options.has("--no-ignore --no-ignore-vcs -u --unrestricted -L --follow")
            or True in self._verdicts(self.root, is_folder=True)
        )

    def visits(self, path: str, is_folder: bool) -> bool:
        name = os.path.basename(path)
        if any(
            not _PLAIN_GLOB.fullmatch(glob) or fnmatchcase(name.lower(), glob.lower()) for glob in self.globs
        ):
            return True
        if not is_folder:
            if self.globs:
                return False
            if self.types:  # a type selects hidden files too
                return not self.types <= _SOURCE_TYPES or bool(re.match(r"\.env\..", name, re.IGNORECASE))
        verdicts = self._verdicts(path, is_folder)
        if False in verdicts:  # a line such as !.env
            return True
        return not (name.startswith(".") and not self.hidden) and not (self.ignores and True in verdicts)

    def _verdicts(self, path: str, is_folder: bool) -> set[bool | None]:
        folder, name = os.path.split(path)
        return {rules.verdict(path, name, is_folder) for rules in self.ignore_files(folder)}

    def _ignore_files(self, folder: str) -> list[IgnoreFile]:
        found = []
        repository = repository_of(folder)
        for above in ancestors(folder):
            in_repository = repository is not None and len(above) >= len(repository)
            for name in (".rgignore", ".ignore", ".gitignore")[: 3 if in_repository else 2]:
                if rules := self.read(os.path.join(above, name)):
                    found.append(rules)
        return found

    def _read(self, path: str) -> IgnoreFile | None:
        folder, content = os.path.dirname(path), git_file(path)
        if os.path.isfile(path) and not (os.access(path, os.R_OK) and len(content) < MAX_GIT_FILE_BYTES):
            content = b"!*"
        lines = content.splitlines()
        if len(folder) < len(self.root):  # from above, rg can miss `build/*`
            lines = [line for line in lines if line.startswith(b"!") or b"/" not in line.rstrip(b"/")]
        return IgnoreFile(os.path.join(folder, ""), b"\n".join(lines)) if lines else None


def diff(arguments: Sequence[str], cwd: str) -> Use:
    """Given a folder, diff prints its files even without -r."""
    roots = [argument.partition("=")[2] if argument.startswith("--") else argument for argument in arguments]
    searches = [FolderSearch(root) for root in dict.fromkeys([*roots, *arguments]) if root]
    return Use(arguments, among(arguments, "-l --paginate", valued="xXIFLS"), searches)
