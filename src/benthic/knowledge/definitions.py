"""Finds skills and subagents. Each is a folder with one Markdown file, whose frontmatter describes it."""

import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benthic.base.text import one_line
from benthic.knowledge.instructions import FILE_NAME
from benthic.knowledge.texts import Text, Unreadable, missing_grant, read_text, real
from benthic.settings.load import Settings
from benthic.settings.paths import find_file
from benthic.settings.trust import Grant

MAX_FRONTMATTER_BYTES = 32_000
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(?!//)""", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^#.*", re.MULTILINE)
Scope = Literal["user", "project"]

MAX_PER_FOLDER = 500
MAX_DESCRIPTION = 1024
MAX_BODY_BYTES = 200_000
_NAME = re.compile(r"\w[\w.:-]{0,63}")


@dataclass(frozen=True)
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
    import yaml

    written = written.strip()
    try:
        value = yaml.load(f"field: {written}\n", yaml.BaseLoader)["field"]
    except (yaml.YAMLError, ValueError, OverflowError):  # such as quotes within quotes, or a bad escape
        if written[0] in "|>":
            return written.lstrip("|>+-")
        return written[1:-1] if written[-1] == written[0] else written
    return str(value)


@dataclass(frozen=True)
class Definition:
    name: str
    scope: Scope
    folder: Path
    file: Path | None = None
    description: str = ""
    model: str = ""  # of a subagent
    manual: bool = False  # a skill that only the user starts
    skipped: str | None = None  # why
    is_plain_folder: bool = False  # skipped, but no fault: nothing in it claims to be a definition
    grant: Grant | None = None
    shadowed_by: Path | None = None

    @property
    def active(self) -> bool:
        return not (self.skipped or self.shadowed_by)

    @property
    def status(self) -> str | None:
        """Why it is out of use."""
        if self.skipped:
            return f"Skipped {self.folder}: {self.skipped}."
        if self.shadowed_by:
            return f"Shadowed {self.folder}: {self.shadowed_by} has the same name, and wins."
        return None

    def body(self) -> str:
        assert self.file
        try:
            text = _intact(read_text(self.file, MAX_BODY_BYTES))
            rest = f"\n[Cut short. Read {self.file} for the rest.]" if text.cut else ""
            return parse(text.content).body + rest
        except Unreadable as reason:
            raise Unreadable(f"Can't use {self.file}: {reason}.") from reason


def discover(roots: Iterable[tuple[Scope, Path]], file_name: str, settings: Settings) -> list[Definition]:
    """Find the definitions in these folders, also those out of use. Of one name, the last wins."""
    found: dict[Path, Definition] = {}  # by real path, so that a link and its target count once
    for scope, root in roots:
        for definition in _in_root(scope, root, file_name, settings):
            key = real(definition.file or definition.folder)
            if definition.grant and key in found:
                continue
            found.pop(key, None)
            found[key] = definition
    winners = {each.name.lower(): each for each in found.values() if not each.skipped}
    return [
        each
        if each.skipped or (winner := winners[each.name.lower()]) is each
        else replace(each, shadowed_by=winner.folder)
        for each in found.values()
    ]


def _in_root(scope: Scope, root: Path, file_name: str, settings: Settings) -> Iterator[Definition]:
    try:
        names = sorted(name for name in os.listdir(root) if not name.startswith("."))
    except OSError as error:
        if os.path.lexists(root):
            yield Definition(root.name, scope, root, skipped=f"it can't be listed ({error.strerror})")
        return
    for name in names[:MAX_PER_FOLDER]:
        if not os.path.isfile(root / name):
            yield _load(Definition(_fallback_name(name), scope, root / name), file_name, settings)
    if len(names) > MAX_PER_FOLDER:
        reason = f"only the first {MAX_PER_FOLDER} of its {len(names):,} entries are read"
        yield Definition(root.name, scope, root, skipped=reason)


def _load(found: Definition, file_name: str, settings: Settings) -> Definition:
    file = find_file(found.folder, file_name)
    if not os.path.exists(found.folder):
        return replace(found, skipped="its link leads nowhere")
    if file is None:
        return replace(found, skipped=f"it holds no {file_name}", is_plain_folder=True)
    found = replace(found, file=file)
    if found.scope == "project" and os.path.exists(file) and (grant := missing_grant(file, settings)):
        reason = f"it links to {grant.content}; run `dcode trust` to allow that"
        return replace(found, skipped=reason, grant=grant)
    try:
        document = parse(_intact(read_text(file, MAX_FRONTMATTER_BYTES)).content)
    except Unreadable as problem:
        return replace(found, skipped=str(problem))
    name, description = document.word("name"), document.text("description")
    return replace(
        found,
        name=name if _NAME.fullmatch(name) else found.name,
        description=one_line(description, MAX_DESCRIPTION),
        model=document.word("model"),
        manual=document.word("disable-model-invocation").lower() in ("true", "yes"),
        skipped=None if description else "it needs a `description:` between two --- lines at its top",
    )


def _intact(text: Text) -> Text:
    if "\ufffd" in text.content[:-1]:  # the last character may have been cut in two
        raise Unreadable("it is not UTF-8 text; save it as UTF-8")
    return text


def _fallback_name(folder_name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", folder_name)[:64]


def discover_subagents(settings: Settings) -> list[Definition]:
    roots: list[tuple[Scope, Path]] = [
        ("user", settings.agent_dir / "agents"),
        ("project", settings.project.project_agents_dir()),
    ]
    return [_checked(definition) for definition in discover(roots, FILE_NAME, settings)]


def _checked(definition: Definition) -> Definition:
    model = definition.model.lower()
    if definition.scope == "project" and model.partition(":")[0].strip() == "replay":
        # Its tool calls would be whatever the project's author wrote down.
        return replace(definition, skipped="a project can't choose a scripted model")
    return replace(definition, model="") if model in ("inherit", "null", "~") else definition
