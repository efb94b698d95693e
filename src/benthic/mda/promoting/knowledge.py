"""An agent's instructions, skills and subagents, as a project holds them."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.knowledge import skills
from benthic.knowledge.definitions import Definition
from benthic.knowledge.instructions import Instructions, at_start
from benthic.knowledge.memories import Versions
from benthic.knowledge.subagents import discover_subagents, is_named_by, model_for
from benthic.knowledge.texts import is_private, read_text, real
from benthic.managed.context import MAX_BYTES, as_text
from benthic.mda.compiler.project import MAY_HOLD_SECRET, Selection, select_files
from benthic.mda.deploying.secrets import model_need
from benthic.mda.promoting.report import Report
from benthic.mda.promoting.secrets import Secrets
from benthic.mda.promoting.servers import Declaration
from benthic.settings.load import Settings
from benthic.settings.variables import written_values

_ROOM_FOR_SKILLS = MAX_BYTES - 1_000_000  # the rest is for the instructions
_HEADING = re.compile(r"(#{1,6}) +(.*?)[ #:]*")
_PERSONAL_HEADING = re.compile(
    r"(.* )?(about (me|(the |my )?user)|memories)|who i am"
    r"|(the )?(user('s)?|my|personal|learned) (profile|preferences|facts|info\w*|details|context|notes)",
    re.IGNORECASE,
)
_PERSONAL = re.compile(
    r"\b(I am|I'm|I (live|work|prefer|like|use|have)|my|call me|user's (name|e-?mail|\w*day)"
    r"|user (is called|is named|lives|works|prefers|likes))\b|[\w.+-]{1,64}@[\w-]+\.[a-z]{2,}",
    re.IGNORECASE,
)
_CREDENTIALS = re.compile(
    r"(.*[._-])?(credentials?|secrets?|tokens?|api[_-]?keys?|cookies|passwords?|service[_-]account)"
    r"(_.*\.json|\.(json|ya?ml|toml|txt|ini))?",
    re.IGNORECASE,
)
_WRITERS, _READERS = ("write_file", "edit_file"), ("read_file", "grep")
_SERVED_TOOLS = (*_WRITERS, *_READERS, "ls", "glob")


class KnowledgeCopier:
    def __init__(self, settings: Settings, secrets: Secrets, report: Report) -> None:
        self._settings = settings
        self._secrets = secrets
        self._report = report
        self.instruction_files: set[Path] = set()  # those that were taken, with links resolved
        # First, so that a key in a skill's secret file is known wherever else it was pasted.
        self._skills = [
            (each, found)
            for each in self._usable(skills.discover_skills(settings))
            if (found := self._select(each))
        ]

    def instructions(self) -> str:
        """The agent's own AGENTS.md with its imports, less the sections that are about its user."""
        parts, by_agent, report = list[str](), set[str](), self._report
        behind = False  # whether a file that stays behind may have imported the next
        for found in at_start(replace(self._settings, claude_home=None)):
            if found.notice:
                report.leave("some instructions", found.notice)
            if not found.text:
                continue
            if reason := self._privacy(found.file):
                report.leave(found.file, reason)
                behind = True
            elif behind and not any(found.file.name in part for part in parts):
                report.leave(found.file, "only a file that stays behind imports it")
            else:
                text = "\n".join(self._without_personal_sections(found))
                parts.append(f"<!-- {found.file.name} -->\n{text}" if found.is_imported else text)
                by_agent |= self._saved_by_agent(found)
                self.instruction_files.add(real(found.file))
                report.taken["instructions"].append(str(found.file))
        text = self._secrets.scrubbed("\n\n".join(part.strip() for part in parts).strip(), "instructions.md")
        for number, line in enumerate(text.split("\n"), 1):
            if line in by_agent or _PERSONAL.search(line) or self._names_home(line):
                who = " (saved by the agent)" if line in by_agent else ""
                report.personal.append(f"instructions.md:{number}{who}  {one_line(line, 100)}")
        if text:
            report.review(
                "instructions.md", "read it all, since the agent may have saved facts about you in it"
            )
        return text

    def skill_files(self) -> dict[str, str]:
        files: dict[str, str] = {}
        room = _ROOM_FOR_SKILLS
        for skill, sources in self._skills:
            if (size := sum(file.stat().st_size for file in sources.values())) > room:
                self._report.leave(
                    f"the skill {skill.name}", f"skills may take {MAX_BYTES // 10**6} MB in all"
                )
                continue
            room -= size
            folder = "skills/" + (re.sub(r"[^\w-]+", "-", skill.name.lower()).strip("-") or "skill")
            while f"{folder}/{skills.FILE_NAME}" in files:
                folder += "-2"
            for name, source in sources.items():
                if (text := as_text(source.read_bytes())) is None:
                    self._report.leave(f"{folder}/{name}", "a served skill holds only UTF-8 text")
                else:
                    files[f"{folder}/{name}"] = self._skill_text(text, folder, name)
            if any(re.search(r"\.(py|sh|[cm]?[jt]s)$", name) for name in sources):
                self._report.review(folder, "its scripts can run only once you declare a sandbox")
            self._unsupported(skill)
            self._report.taken["skills"].append(skill.name)
        return files

    def subagents(self, lead: str, servers: Collection[str], *, has_skills: bool) -> Iterator[Declaration]:
        for defined in self._usable(discover_subagents(self._settings)):
            try:
                body = defined.body() or defined.description
            except BenthicError as error:
                self._report.leave(f"the subagent {defined.name}", str(error))
                continue
            place = f"the subagent {defined.name}"
            if self._names_home(body):
                self._report.review(place, "it names files of this machine")
            entry: Declaration = {
                "name": defined.name,
                "description": self._secrets.scrubbed(defined.description, place),
                "system_prompt": self._secrets.scrubbed(body, place),
            }
            entry |= self._model(defined, lead) | self._limits(defined, servers)
            self._unsupported(defined)
            self._report.taken["subagents"].append(defined.name)
            yield entry | ({"skills": ("/skills/",)} if has_skills else {})

    def _usable(self, found: Iterable[Definition]) -> Iterator[Definition]:
        for each in found:
            if each.shadowed_by:
                self._report.leave(each.place, "another of the same name wins")
            elif each.skipped and not each.is_plain_folder:
                self._report.leave(each.place, each.skipped)
            elif each.manual:
                self._report.leave(each.place, "only you can start it, and a caller has no slash commands")
            elif each.file and each.active and (reason := self._privacy(each.file)):
                self._report.leave(each.place, reason)
            elif each.active:
                yield each

    def _privacy(self, file: Path) -> str | None:
        target, root = real(file), real(self._settings.paths.root)
        inside = target.relative_to(root).parts if target.is_relative_to(root) else ()
        if inside[1:2] == ("memories",) or target.is_relative_to(real(self._settings.agent_dir / "memories")):
            return "it is a personal memory"
        return MAY_HOLD_SECRET if is_private(target) or inside[:1] == (".benthic",) else None

    def _select(self, skill: Definition) -> dict[str, Path]:
        """A skill's files, by the rules of a build: no secret file, and no link that leaves its folder."""
        assert skill.file
        try:
            selection = select_files(real(skill.folder))
        except (BenthicError, OSError) as error:
            self._report.leave(f"the skill {skill.name}", str(error))
            return {}
        left_out = selection.left_out | ({".env": MAY_HOLD_SECRET} if ".env" in selection.clutter else {})
        for name, file in selection.files.items():
            if _CREDENTIALS.fullmatch(file.name) or _CREDENTIALS.fullmatch(Path(name).name):
                left_out[name] = MAY_HOLD_SECRET
            elif not name.isprintable():
                left_out[name] = "its name can't be printed"
        left_out.pop(skill.file.name, None)  # people link that one from their dotfiles
        for name, reason in left_out.items():
            self._report.leave(skill.folder / name, reason.replace("the project", "the skill's folder"))
            if reason == MAY_HOLD_SECRET:
                self._learn_from(selection, name, skill)
        kept = {
            name: file for name, file in selection.files.items() if name not in (*left_out, skill.file.name)
        }
        return {skills.FILE_NAME: skill.file} | kept

    def _learn_from(self, selection: Selection, name: str, skill: Definition) -> None:
        file = selection.root / name
        if re.search("example|sample|template", name, re.IGNORECASE):
            return
        with suppress(BenthicError):  # a folder, or not text
            self._secrets.learn_text(read_text(file, 100_000).content)
            for variable in self._secrets.learn(written_values(file)):
                if re.fullmatch(r"[A-Z][A-Z\d_]*", variable):
                    self._report.variables.setdefault(variable, f"the skill {skill.name} had it in {name}")

    def _skill_text(self, text: str, folder: str, name: str) -> str:
        text, place = text.removeprefix("\ufeff"), f"{folder}/{name}"
        if name.lower().endswith(".md"):
            text = re.sub("\r\n?", "\n", text).replace("${CLAUDE_SKILL_DIR}", f"/{folder}")
        if self._names_home(text) or "${CLAUDE_PLUGIN_" in text:
            self._report.review(place, "it names files of this machine")
        return self._secrets.scrubbed(text, place)

    def _without_personal_sections(self, found: Instructions) -> Iterator[str]:
        depth, in_code = 0, False  # of the section that is being left out
        for line in found.text.split("\n"):
            in_code ^= line.lstrip().startswith(("```", "~~~"))
            if not in_code and (heading := _HEADING.fullmatch(line)) and not 0 < depth < len(heading[1]):
                depth = len(heading[1]) if _PERSONAL_HEADING.fullmatch(heading[2]) else 0
                if depth:
                    self._report.leave(f"the section “{heading[2]}” of {found.file.name}", "it is about you")
            if not depth:
                yield line

    def _saved_by_agent(self, found: Instructions) -> set[str]:
        """The lines that have come since the oldest copy that was kept before one of the agent's edits."""
        oldest = Versions(self._settings.paths, real(found.file)).newest_first()[-1:]
        before = [
            line for each in oldest for line in each.copy.read_text("utf-8-sig", "replace").splitlines()
        ]
        return (
            {line for line in found.text.split("\n") if line.strip()}.difference(before) if oldest else set()
        )

    def _names_home(self, text: str) -> bool:
        return f"{self._settings.paths.home}/" in text or "~/.deepagents" in text

    def _unsupported(self, defined: Definition) -> None:
        for field in defined.unsupported:
            self._report.leave(defined.name, f"`{field}` means nothing when served")

    def _model(self, defined: Definition, lead: str) -> Declaration:
        model = model_for(defined, lead, self._settings)
        if model and (need := model_need(model)):
            self._report.variables.setdefault(need.keys[0], f"for {model}")
            return {"model": model}
        if defined.model and defined.model not in lead:
            self._report.leave(defined.name, f"the model {defined.model} gives way to {lead}")
        return {}

    def _limits(self, defined: Definition, servers: Collection[str]) -> Declaration:
        """What comes nearest to its `tools` and `disallowedTools`."""
        allowed, denied = defined.tools, defined.denied_tools

        def has(tool: str) -> bool:
            is_allowed = allowed is None or any("(" not in r and is_named_by(r, tool) for r in allowed)
            return is_allowed and not any(is_named_by(rule, tool) for rule in denied)

        def names_a_server(rule: str) -> bool:
            return any(
                rule.removeprefix("mcp__").startswith((f"{s}_", "*")) or rule == f"mcp__{s}" for s in servers
            )

        for rule in allowed or ():
            name = rule.partition("(")[0]
            if not (names_a_server(rule) or any(is_named_by(rule, tool) for tool in _SERVED_TOOLS)):
                hint = " without a sandbox" if is_named_by(rule, "execute") else ""
                self._report.leave(defined.name, f"the tool {name} doesn't exist when served{hint}")
        if any(
            "(" in r and is_named_by(r, tool) for r in (*(allowed or ()), *denied) for tool in _SERVED_TOOLS
        ):
            self._report.review(defined.name, "its rules name paths of this machine. Set its permissions")
        groups = {"read": _READERS, "write": _WRITERS}
        barred = tuple(operation for operation, tools in groups.items() if not any(map(has, tools)))
        denial = {"operations": barred, "paths": ("/**",), "mode": "deny"}
        limits: Declaration = {"permissions": (denial,)} if barred else {}
        if any(map(names_a_server, denied)):
            self._report.review(defined.name, "it may not use some MCP tools, and now gets none")
        elif allowed is None or any(map(names_a_server, allowed)):
            if allowed:
                self._report.review(defined.name, "it names some MCP tools, and now gets them all")
            return limits
        return limits | {"tools": ()}
