"""Finds skills, subagents and commands. Each is one Markdown file, whose frontmatter describes it."""

import os
import re
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.knowledge.texts import Text, Unreadable, missing_grant, read_text, real
from benthic.settings.load import Settings
from benthic.settings.paths import find_file
from benthic.settings.plugins import Plugin
from benthic.settings.trust import Grant

MAX_FRONTMATTER_BYTES = 32_000
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(?!//)""", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^#.*", re.MULTILINE)
_PLAINLY_QUOTED = re.compile(r""""[^"\\]*"|'[^']*'""")
_ITEM = re.compile(r"""(?:\([^)]{0,500}\)|\{[^}]{0,500}\}|[^\s,"'])+""")
Scope = Literal["user", "project", "plugin"]

MAX_PER_FOLDER = 2000  # entries, with those of its subfolders
MAX_DEPTH = 4
MAX_DESCRIPTION = 1024
MAX_BODY_BYTES = 200_000
_NAME = re.compile(r"\w[\w.:-]{0,63}")
_PAGES = ("README", "CLAUDE", "AGENTS")
_UNFILLED = re.compile(r"\$\{CLAUDE_(?:SESSION_ID|EFFORT)\}")


@frozen
class FrontmatterDocument:
    fields: dict[str, str]  # as written, by lower-case key
    body: str

    def text(self, key: str) -> str:
        """A field as one line; empty if it is absent."""
        written = self.fields.get(key, "")
        return " ".join((_decoded(written) if _is_marked_up(written) else written).split())

    def word(self, key: str) -> str:
        """A field that is no prose, so that a `#` after it starts a comment."""
        return f" {self.text(key)}".partition(" #")[0].strip()

    def items(self, key: str) -> tuple[str, ...]:
        """A field that is a list, in YAML's forms or with commas. `Bash(git add *)` is one item."""
        written = re.sub(r"(?m)(?<!\S)#.*|^\s*[-|>](?!\S)", "", self.fields.get(key, ""))
        return tuple(_ITEM.findall(written.strip().removeprefix("[").removesuffix("]")))


def parse(text: str) -> FrontmatterDocument:
    opening = _OPENING.match(text)
    if not opening:
        return FrontmatterDocument({}, text.strip())
    closing = _CLOSING.search(text, opening.end(), MAX_FRONTMATTER_BYTES)
    if not closing:
        raise Unreadable(f"its frontmatter has no closing --- line within {MAX_FRONTMATTER_BYTES // 1000} kB")
    header = textwrap.dedent(_COMMENT_LINE.sub("", text[opening.end() : closing.start()]))
    _, *parts = _KEY.split(header)
    fields = {key.lower(): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
    return FrontmatterDocument(fields, text[closing.end() :].strip())


def _is_marked_up(written: str) -> bool:
    return written.lstrip().startswith(("'", '"', "|", ">"))


def _decoded(written: str) -> str:
    written = written.strip()
    if _PLAINLY_QUOTED.fullmatch(written):  # most are, and YAML is slow
        return written[1:-1]
    import yaml

    try:
        value = yaml.load(f"field: {written}\n", yaml.BaseLoader)["field"]
    except (yaml.YAMLError, ValueError, OverflowError):  # such as quotes within quotes, or a bad escape
        if written[0] in "|>":
            return written.lstrip("|>+-")
        return written[1:-1] if written[-1] == written[0] else written
    return str(value)


@frozen
class Definition:
    name: str
    scope: Scope
    folder: Path
    file: Path | None = None
    description: str = ""
    plugin: Plugin | None = None
    is_single_file: bool = False  # it has no folder of its own
    model: str = ""  # of a subagent
    tools: tuple[str, ...] | None = None  # all that a subagent may use; None for no limit
    denied_tools: tuple[str, ...] = ()
    manual: bool = False  # a skill that only the user starts
    in_menu: bool = True
    argument_hint: str = ""
    argument_names: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()  # what it asks for in vain
    skipped: str | None = None  # why
    is_plain_folder: bool = False  # skipped, but no fault: nothing in it claims to be a definition
    grant: Grant | None = None
    shadowed_by: Path | None = None

    @property
    def place(self) -> Path:
        return self.file if self.file and self.is_single_file else self.folder

    @property
    def active(self) -> bool:
        return not (self.skipped or self.shadowed_by)

    @property
    def status(self) -> str | None:
        """Why it is out of use."""
        if self.skipped:
            return f"Skipped {self.place}: {self.skipped}."
        if self.shadowed_by:
            return f"Shadowed {self.place}: {self.shadowed_by} has the same name, and wins."
        return None

    def body(self) -> str:
        assert self.file
        try:
            text = _intact(read_text(self.file, MAX_BODY_BYTES))
            rest = f"\n[Cut short. Read {self.file} for the rest.]" if text.cut else ""
            body = parse(text.content).body + rest
        except Unreadable as reason:
            raise Unreadable(f"Can't use {self.file}: {reason}.") from reason
        if self.plugin:
            for name, value in self.plugin.variables.items():
                body = body.replace(f"${{{name}}}", value)
        return body


@frozen
class Layout:
    """How the definitions of one kind are kept."""

    file_name: str | None  # in a folder that is one definition; None for commands, which have no folders
    has_single_files: bool
    unsupported: tuple[str, ...]  # fields that change what Claude Code does, and not what we do


@frozen
class Root:
    scope: Scope
    path: Path
    plugin: Plugin | None = None


def plugin_roots(settings: Settings, kind: str) -> list[Root]:
    return [Root("plugin", path, plugin) for plugin in settings.plugins for path in plugin.paths(kind)]


def usual_roots(settings: Settings, kind: str) -> list[Root]:
    """The folders named `agents` or `commands`, in rising precedence."""
    own = [folder for folder in (settings.claude_home, settings.agent_dir) if folder]
    shared = (folder / name for folder in settings.project.folders for name in (".claude", ".deepagents"))
    return [
        *plugin_roots(settings, kind),
        *(Root("user", folder / kind) for folder in own),
        *(Root("project", folder / kind) for folder in shared if folder != settings.paths.home / ".claude"),
    ]


def discover(roots: Iterable[Root], layout: Layout, settings: Settings) -> list[Definition]:
    """Find the definitions in these folders, also those out of use. Of one name, the last wins."""
    found: dict[Path, Definition] = {}  # by real path, so that a link and its target count once
    for root in roots:
        for definition in _in_root(root, layout):
            key = real(definition.file or definition.folder)
            file = definition.file if root.scope == "project" and key != definition.file else None
            if file and os.path.exists(key) and (grant := missing_grant(file, settings)):
                reason = f"it links to {grant.content}; run `dcode trust` to allow that"
                found.setdefault(key, replace(definition, skipped=reason, grant=grant))
            else:
                found.pop(key, None)
                found[key] = _load(definition, layout)
    winners = {each.name.lower(): each for each in found.values() if not each.skipped}
    return [
        each
        if each.skipped or (winner := winners[each.name.lower()]) is each
        else replace(each, shadowed_by=winner.place)
        for each in found.values()
    ]


def _in_root(root: Root, layout: Layout) -> Iterator[Definition]:
    """List a root's definitions unread, the nearest first, and the folders in it that hold none."""

    def at(path: Path, file: Path | None = None, skipped: str | None = None) -> Definition:
        is_single = file == path
        # A command's subfolders are part of its name.
        parts = (path.relative_to(root.path).parts if layout.file_name is None else ()) or (path.name,)
        name = ":".join(re.sub(r"[^\w.-]+", "-", part)[:64] for part in parts).removesuffix(".md")
        folder = path.parent if is_single else path
        return Definition(name, root.scope, folder, file, "", root.plugin, is_single, skipped=skipped)

    pending, room = deque([(root.path, 0)] if os.path.lexists(root.path) else []), MAX_PER_FOLDER
    empty: dict[str, Path] = {}
    while pending:
        path, depth = pending.popleft()
        may_be_one = depth or root.plugin  # a manifest may name one definition in place of a folder of them
        file = find_file(path, layout.file_name) if layout.file_name and may_be_one else None
        if not file and os.path.isfile(path):
            if not (layout.has_single_files and path.suffix.lower() == ".md"):
                continue
            file = path
        if file:
            if empty:
                empty.pop(path.parts[len(root.path.parts)], None)
            yield at(path, file)
            continue
        try:
            names = sorted(name for name in os.listdir(path) if name[0] != "." and name != "node_modules")
        except OSError as error:
            is_dead = depth and not os.path.exists(path)
            yield at(
                path, None, "its link leads nowhere" if is_dead else f"it can't be listed ({error.strerror})"
            )
            continue
        if depth == 1 and layout.file_name:
            empty[path.name] = path
        if depth < MAX_DEPTH:
            pending += [(path / name, depth + 1) for name in names[: max(room, 0)]]
            room -= len(names)
    for path in empty.values():
        yield replace(at(path, None, f"it holds no {layout.file_name}"), is_plain_folder=True)
    if room < 0:
        yield at(root.path, None, f"only the first {MAX_PER_FOLDER:,} of its entries are read")


def _load(found: Definition, layout: Layout) -> Definition:
    try:
        if found.file:
            text = _intact(read_text(found.file, MAX_FRONTMATTER_BYTES))
            return _described(found, text.content, layout)
    except Unreadable as problem:
        return replace(found, skipped=str(problem))
    return found


@lru_cache(maxsize=4096)
def _described(found: Definition, text: str, layout: Layout) -> Definition:
    """Cached, since every message lists the definitions again."""
    document, plugin, is_command = parse(text), found.plugin, layout.file_name is None
    name, description = document.word("name"), document.text("description")
    if is_command:
        description = description or document.body.lstrip("# \n").partition("\n")[0]
    name = name if _NAME.fullmatch(name) and not is_command else found.name
    is_page = found.is_single_file and not document.fields and name.upper() in _PAGES
    lack = "it is empty" if is_command else "it needs a `description:` between two --- lines at its top"

    def rules(key: str) -> tuple[str, ...]:
        return tuple(plugin.with_our_server_names(rule) if plugin else rule for rule in document.items(key))

    return replace(
        found,
        name=f"{plugin.name}:{name.removeprefix(f'{plugin.name}:')}" if plugin else name,
        description=one_line(description, MAX_DESCRIPTION),
        model=document.word("model"),
        tools=rules("tools") if document.word("tools") or rules("tools") else None,
        denied_tools=rules("disallowedtools"),
        manual=document.word("disable-model-invocation").lower() in ("true", "yes"),
        in_menu=document.word("user-invocable").lower() not in ("false", "no"),
        argument_hint=one_line(document.text("argument-hint"), 60),
        argument_names=tuple(word for word in document.items("arguments") if word.isidentifier()),
        unsupported=(
            *(key for key in layout.unsupported if key.lower() in document.fields),
            *_UNFILLED.findall(document.body)[:1],
        ),
        skipped="it is a page for people" if is_page else None if description else lack,
        is_plain_folder=is_page,
    )


def _intact(text: Text) -> Text:
    if "\ufffd" in text.content[:-1]:  # the last character may have been cut in two
        raise Unreadable("it is not UTF-8 text; save it as UTF-8")
    return text
