"""Adds knowledge to a set of tools: a guard on memory files, what subfolders hold, and the searches."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from benthic.base.errors import BenthicError
from benthic.base.text import counted, one_line
from benthic.knowledge import instructions, ranking, skills
from benthic.knowledge.commands import SHELL_COMMAND, folder_variables
from benthic.knowledge.knowledge import Knowledge
from benthic.knowledge.listing import fit
from benthic.knowledge.memories import Memories, Versions
from benthic.knowledge.texts import real
from benthic.policy.actions import Action, Harmless, Patch, Read, RunCommand, Write
from benthic.settings.keys import key_in
from benthic.tools.base import Arguments, CallContext, Note, Tool, ToolResult, WrappedTool
from benthic.tools.display import Diff, Display, diffs_in, summary
from benthic.tools.files import read
from benthic.tools.files.write import WriteArguments

_ON_ONE_FILE = ("read_file", "write_file", "edit_file")
_ALWAYS_MEMORY = (instructions.FILE_NAME, instructions.CLAUDE_FILE, skills.FILE_NAME)
_IN_A_FOLDER = (*_ON_ONE_FILE, "ls", "glob", "grep", "execute", "apply_patch")
_REMEMBERED_CLAIMS = 1024
# From a query to passages of earlier conversations, best first.
ThreadSearch = Callable[[str], Sequence[str]]

_MEMORIES_SHOWN = 6
_SKILLS_SHOWN = 8


def with_knowledge(
    tools: Sequence[Tool[Any]],
    knowledge: Knowledge,
    search_threads: ThreadSearch | None = None,
    is_local: Callable[[str], bool] = lambda path: True,
) -> list[Tool[Any]]:
    tools = [ExplainsSkills(tool, knowledge) if tool.name == "read_file" else tool for tool in tools]
    tools += [SearchSkills(knowledge)] if knowledge.listing().left_out else []
    if not knowledge.has_memory:
        return list(tools)
    claims = Claims()

    def wrap(tool: Tool[Any]) -> Tool[Any]:
        if tool.name in _ON_ONE_FILE:
            tool = GuardsMemory(tool, knowledge, is_local)
        elif tool.name in ("apply_patch", "execute"):
            tool = GuardsMemoryInPatches(tool, knowledge, is_local)
        return WithFolderInstructions(tool, knowledge, claims) if tool.name in _IN_A_FOLDER else tool

    return [*map(wrap, tools), SearchMemory(knowledge.memories, search_threads)]


class Claims:
    """The reads of one reply run at once, so none of them can recall what another has just been given."""

    def __init__(self) -> None:
        self._made: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED_CLAIMS)
        self._lock = threading.Lock()

    def is_first(self, reply_id: str | None, key: str) -> bool:
        if reply_id is None:
            return True
        with self._lock:
            first = (reply_id, key) not in self._made
            self._made.append((reply_id, key))
        return first


class WithFolderInstructions(WrappedTool):
    def __init__(self, inner: Tool[Any], knowledge: Knowledge, claims: Claims) -> None:
        super().__init__(inner)
        self._knowledge = knowledge
        self._claims = claims

    def run(self, args: Any, context: CallContext) -> ToolResult:
        result = self.inner.run(args, context)
        texts, notes = [result.text], dict(result.notes)
        for place in self._places(args, context, result):
            for source, state, text in self._met_at(place):
                key = Note.INSTRUCTIONS.key(source)
                if key in notes or context.recall(key) == state:
                    continue
                if self._claims.is_first(context.reply_id, key):
                    notes[key] = state
                    if not (self.name in ("read_file", "write_file") and str(place) == source):
                        texts.append(text)
        return replace(result, text="\n\n".join(filter(None, texts)), notes=notes)

    def _met_at(self, place: Path) -> Iterator[tuple[str, str, str]]:
        """Each text that applies there, after its source and a state, which `dcode trust` may yet change."""
        settings, project = self._knowledge.settings, self._knowledge.settings.project
        for found in instructions.met_at(place, settings):
            if found.text:
                yield str(real(found.file)), "given", found.section
            elif found.notice:
                yield found.notice if found.is_imported else str(real(found.file)), "skipped", found.notice
        if self._knowledge.has_skills:
            for package in instructions.subfolders(place, project.root):
                if package not in project.folders and (own := skills.package_skills(package, settings)):
                    listing = fit(own, [])
                    text = (
                        skills.skills_section(listing.skills)
                        or f"{len(own)} skills are under {own[0].folder.parent}"
                    )
                    yield f"{package}/", "given", text

    def _places(self, args: Any, context: CallContext, result: ToolResult) -> Iterator[Path]:
        match context.action:
            case Read(path) | Write(path):
                yield Path(path)
            case Patch(writes):
                yield from (Path(write.path) for write in writes)
            case RunCommand(cwd=cwd):
                yield Path(cwd)
                afterwards = replace(context, recall=lambda key: result.notes.get(key) or context.recall(key))
                if isinstance(next_one := self.action(args, afterwards), RunCommand):
                    yield Path(next_one.cwd)


class ExplainsSkills(WrappedTool):
    """Wraps `read_file`. The text stays as it is on disk, so that an edit still matches it."""

    def __init__(self, inner: Tool[Any], knowledge: Knowledge) -> None:
        super().__init__(inner)
        self._knowledge = knowledge

    def run(self, args: Any, context: CallContext) -> ToolResult:
        result, action = self.inner.run(args, context), context.action
        if not isinstance(action, Read) or Path(action.path).name.upper() != skills.FILE_NAME.upper():
            return result
        remarks = []
        for skill in self._knowledge.skills():
            if skill.file and str(real(skill.file)) == action.path:
                variables = folder_variables(skill, self._knowledge.settings).items()
                remarks += [f"[${{{name}}} is {value}]" for name, value in variables if name in result.text]
        if SHELL_COMMAND.search(result.text):
            remarks.append("[To follow this skill, first run each command that is marked with !.]")
        return replace(result, text="\n".join([result.text, *remarks]))


class MemoryDiff(Diff):
    memory: bool  # front ends tell of these even when they show nothing else


class GuardsMemory(WrappedTool):
    """Wraps `read_file`, `write_file` or `edit_file`."""

    def __init__(self, inner: Tool[Any], knowledge: Knowledge, is_local: Callable[[str], bool]) -> None:
        super().__init__(inner)
        self._is_local = is_local
        self._knowledge = knowledge

    def preview(self, args: Any, context: CallContext) -> Display | None:
        action = context.action
        if isinstance(action, Write) and self._is_memory(Path(action.path)):
            self._check(args, context, action.path)
        return self.inner.preview(args, context)

    def run(self, args: Any, context: CallContext) -> ToolResult:
        action = context.action
        if not isinstance(action, Read | Write) or not self._is_memory(Path(action.path)):
            return self.inner.run(args, context)
        if isinstance(action, Read):
            return self.inner.run(args, strictly(context, action.path))
        self._check(args, context, action.path)
        with self._versions(action.path).changing():
            result = self._write(args, context, action.path)
        if result.display and result.display["kind"] == "diff":
            shown: MemoryDiff = {**result.display, "memory": True}
            return replace(result, display=shown)
        return result

    def _write(self, args: Any, context: CallContext, path: str) -> ToolResult:
        if isinstance(args, WriteArguments):
            return self.inner.run(args, strictly(context, path))
        result = self.inner.run(args, context)
        # Editing a file is not reading it.
        return result if read.seen_version(context, path) else replace(result, notes={})

    def _check(self, args: Any, context: CallContext, path: str) -> None:
        overwrites = isinstance(args, WriteArguments)
        self._check_text(args.content if overwrites else args.new_string, overwrites, context, path)

    def _check_text(self, added: str, overwrites: bool, context: CallContext, path: str) -> None:
        current = self._versions(path).current().decode(errors="replace")
        if key := key_in(added, self._knowledge.settings, known=current):
            raise BenthicError(
                f"Not saved: the text holds {key}. Keys never go in memory. Note where it is kept instead."
            )
        if overwrites and current and not read.seen_version(context, path):
            raise BenthicError(
                f"Not saved: {path} has text that you have not read, perhaps from another session. "
                "Read it first, or use edit_file."
            )

    def _versions(self, path: str) -> Versions:
        return Versions(self._knowledge.settings.paths, Path(path))

    def _is_memory(self, path: Path) -> bool:
        knowledge = self._knowledge
        if not self._is_local(str(path)):  # it goes with the sandbox
            return False
        if path.name in _ALWAYS_MEMORY or path.is_relative_to(real(knowledge.memories.folder)):
            return True
        folders = (knowledge.settings.agent_dir, knowledge.settings.project.root / ".deepagents")
        if path.suffix.lower() == ".md" and any(path.is_relative_to(real(folder)) for folder in folders):
            return True
        return any(path == real(each.file) for each in knowledge.instructions() if not each.is_imported)


class GuardsMemoryInPatches(GuardsMemory):
    """Wraps `apply_patch` or `execute`."""

    def preview(self, args: Any, context: CallContext) -> Display | None:
        return self.inner.preview(args, self._checked(context)[1])

    def run(self, args: Any, context: CallContext) -> ToolResult:
        paths, strict = self._checked(context)
        with ExitStack() as versions:
            for path in sorted(paths):
                versions.enter_context(self._versions(path).changing())
            result = self.inner.run(args, strict)
        for shown in diffs_in(result.display):
            if str(self._knowledge.settings.project.user_cwd / shown["path"]) in paths:
                cast(MemoryDiff, shown)["memory"] = True
        # Editing a file is not reading it.
        unread = {Note.SEEN.key(path) for path in paths if not read.seen_version(strict, path)}
        return replace(result, notes={key: note for key, note in result.notes.items() if key not in unread})

    def _checked(self, context: CallContext) -> tuple[set[str], CallContext]:
        writes = context.action.writes if isinstance(context.action, Patch) else ()
        guarded, strict = [write for write in writes if self._is_memory(Path(write.path))], context
        for write in guarded:
            self._check_text(write.added, write.kind != "edit", context, write.path)
            strict = strict if write.kind == "edit" else strictly(strict, write.path)
        return {write.path for write in guarded}, strict


def strictly(context: CallContext, path: str) -> CallContext:
    """Require that a file be read whole before it is overwritten, even one that was never opened."""
    as_empty = read.seen(path, read.fingerprint(b""))
    return replace(context, recall=lambda key: context.recall(key) or as_empty.get(key))


class SearchArguments(Arguments):
    query: str


class SearchSkills(Tool[SearchArguments]):
    name = "search_skills"
    description = "Search all skills and subagents by keywords. Best matches come first."
    arguments = SearchArguments

    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge

    def subject(self, args: SearchArguments) -> str:
        return args.query

    def action(self, args: SearchArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: SearchArguments, context: CallContext) -> ToolResult:
        uses = [
            *(
                (each, f"a skill: read {each.file} and follow it")
                for each in self._knowledge.offered_skills()
            ),
            *((each, "a subagent_type for task") for each in self._knowledge.subagents()),
        ]
        # A word in the name counts three times.
        texts = [f"{each.name} " * 3 + each.description for each, _ in uses]
        best = [uses[index] for index in ranking.rank(texts, ranking.terms_of(args.query))[:_SKILLS_SHOWN]]
        lines = [f"- {each.name} ({use}): {one_line(each.description, 400)}" for each, use in best]
        found = summary(counted(len(best), "match", "matches"))
        return ToolResult("\n".join(lines) or "Nothing holds those words.", found)


class SearchMemory(Tool[SearchArguments]):
    name = "search_memory"
    arguments = SearchArguments

    def __init__(self, memories: Memories, search_threads: ThreadSearch | None) -> None:
        self._memories = memories
        self._search_threads = search_threads
        threads = " and this project's earlier conversations" if search_threads else ""
        self.description = f"Search your memories{threads} by keywords."

    def subject(self, args: SearchArguments) -> str:
        return args.query

    def action(self, args: SearchArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: SearchArguments, context: CallContext) -> ToolResult:
        memories = [
            f"Memory {file}:\n{text}" for file, text in self._memories.search(args.query, _MEMORIES_SHOWN)
        ]
        threads = self._search_threads(args.query) if self._search_threads else []
        found = f"{counted(len(memories), 'memory', 'memories')}, {counted(len(threads), 'thread')}"
        return ToolResult("\n\n".join([*memories, *threads]) or "Nothing holds those words.", summary(found))
