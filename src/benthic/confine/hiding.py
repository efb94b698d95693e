"""Keeps the hiding of secret files out of the way of ordinary work.

A file that only has a secret's name stays readable, and tools that walk the project pass over the rest.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret, is_secret_variable
from benthic.base.storage import write_private
from benthic.confine.repositories import by_work_tree
from benthic.settings.config import read_small_text
from benthic.settings.keys import key_in
from benthic.settings.load import Settings
from benthic.workspace.git import MAX_GIT_FILE_BYTES, git_file, git_folders

_PUBLIC_BLOCK = re.compile(r"-----BEGIN (CERTIFICATE|PUBLIC KEY)-----[\w\s+/=]*-----END \1-----")
_SETTING = re.compile(r"""(?:export\s+)?([\w.@:/-]+)\s*=\s*(["']?)(.*?)\2(?:\s+#.*)?""")
_DUMMY = r"\$\{?\w+\}?|true|false|[01]|test|dummy|fake|changeme|example|password|secret|postgres"
_NO_SECRET = re.compile(rf"({_DUMMY})?", re.IGNORECASE)
_DUMMY_LOGIN = re.compile(rf"(?<=://)[\w-]+:({_DUMMY})@", re.IGNORECASE)
_MAX_LINE = 1000


class PlainFiles:
    """Finds the hidden files that are as they were committed, and hold no secret."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._blob_ids: dict[bytes, set[str]] = {}  # by a digest of the content, and empty for a secret
        self._commits: dict[str, tuple[object, dict[str, str]]] = {}

    def among(
        self, hidden: Iterable[str], repositories: Sequence[str], run: Callable[[list[str], str], bytes]
    ) -> set[str]:
        """`run(argv, cwd)` gives a command's output, and must confine it."""
        plain = set()
        for dot_git, paths in by_work_tree(hidden, repositories).items():
            tree = os.path.dirname(dot_git)
            harmless = {path: ids for path in paths if (ids := self._ids_unless_secret(f"{tree}/{path}"))}
            committed = self._committed(dot_git, list(harmless), run) if harmless else {}
            plain |= {f"{tree}/{path}" for path, ids in harmless.items() if committed.get(path) in ids}
        return plain

    def _ids_unless_secret(self, path: str) -> set[str]:
        """What git may call this content, with either hash and either line ending."""
        content = git_file(path)
        digest = hashlib.sha256(content).digest()
        if digest not in self._blob_ids:
            texts = (content, content.replace(b"\r\n", b"\n")) if self._is_harmless(content) else ()
            self._blob_ids[digest] = {
                hashlib.new(name, b"blob %d\0%s" % (len(text), text), usedforsecurity=False).hexdigest()
                for text in texts
                for name in ("sha1", "sha256")
            }
        # An unreadable file reads as empty, and a long one is cut.
        is_whole = os.access(path, os.R_OK) and os.path.isfile(path) and len(content) < MAX_GIT_FILE_BYTES
        return self._blob_ids[digest] if is_whole else set()

    def _is_harmless(self, content: bytes) -> bool:
        try:
            text = _PUBLIC_BLOCK.sub("", content.decode("utf-8-sig"))
            lines = map(str.strip, text.splitlines())
            return all(map(_is_harmless_line, lines)) and not key_in(text, self._settings)
        except (UnicodeDecodeError, BenthicError, OSError):
            return False

    def _committed(
        self, dot_git: str, paths: list[str], run: Callable[[list[str], str], bytes]
    ) -> dict[str, str]:
        try:
            status = os.stat(f"{git_folders(dot_git)[0]}/index")  # a commit or a checkout rewrites it
        except OSError:
            return {}
        key = (status.st_ino, status.st_ctime_ns, paths)
        if self._commits.get(dot_git, (None,))[0] != key:
            argv = ["git", "--literal-pathspecs", "ls-tree", "-z", "HEAD", "--", *paths]
            listing = os.fsdecode(run(argv, os.path.dirname(dot_git)))
            found = re.findall(r"\d+ blob (\w+)\t([^\0]+)\0", listing)
            self._commits[dot_git] = key, {path: blob for blob, path in found}
        return self._commits[dot_git][1]


def _is_harmless_line(line: str) -> bool:
    """A comment, a heading, or a setting or command that names no secret. A lone word may be a key."""
    if len(line) > _MAX_LINE or "\0" in line:
        return False
    if not line or line[0] in "#;" or re.fullmatch(r"\[[\w .-]+\]|dotenv\w*", line):
        return True
    if setting := _SETTING.fullmatch(line):
        name, value = setting[1], _DUMMY_LOGIN.sub("", setting[3])
        if not value.strip("="):  # base64 ends like this too
            return name.isupper() or name.islower()
        return not is_secret_variable(name, value) or bool(_NO_SECRET.fullmatch(value))
    return " " in line and not is_secret_variable(line, line)


class SkipLists:
    """Has ripgrep and a first `git add` pass over hidden files, each of which would make them fail."""

    def __init__(self, folder: str, settings: Settings) -> None:
        """Commands must be able to read `folder`, and not to write it."""
        self._folder = Path(folder)
        self._project = str(settings.project.root)
        self._written: dict[str, str] = {}
        self._own_options = ""
        if own := settings.launch_env.get("RIPGREP_CONFIG_PATH"):
            with suppress(BenthicError, OSError):
                self._own_options = read_small_text(Path(own))

    def variables(self, hidden: Collection[str], plain: Iterable[str]) -> dict[str, str]:
        """`hidden` are relative to the project."""
        variables = {}
        # ripgrep matches these from wherever it is started, so only a name will do, and only an unshared one.
        names = set(filter(is_secret, map(os.path.basename, hidden))) - set(map(os.path.basename, plain))
        if names:
            ignored = self._write("ignore", _patterns(names))
            options = f"--ignore-file={ignored}\n{self._own_options}"
            variables["RIPGREP_CONFIG_PATH"] = self._write("ripgreprc", options)
        # In a repository that exists, `git status` must go on showing a secret that nothing ignores.
        if hidden and not os.path.lexists(f"{self._project}/.git"):
            self._write("template/info/exclude", _patterns(f"/{path}" for path in hidden))
            variables["GIT_TEMPLATE_DIR"] = f"{self._folder}/template"
        return variables

    def _write(self, name: str, text: str) -> str:
        file = self._folder / name
        if self._written.get(name) != text:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_private(file, text)
            self._written[name] = text
        return str(file)


def _patterns(paths: Iterable[str]) -> str:
    """Lines of an ignore file that match exactly these."""
    return "".join(
        re.sub(r"[\\*?\[\]!# ]", r"\\\g<0>", path) + "\n" for path in sorted(paths) if path.isprintable()
    )
