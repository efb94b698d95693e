"""Turns a shape into a project of filler text, and into the calls that each agent's tools take."""

import random
from collections import defaultdict
from dataclasses import dataclass

from support.model_server import Call

_WORDS = "the value of each item is read from a list and then kept in its place for later use".split()  # noqa: SIM905
_LINE = 40  # characters


def filler(label, size):
    """Lines of about this many characters in all. The first names the text, so a request can be searched."""
    chance = random.Random(label)
    lines = (" ".join(chance.choices(_WORDS, k=20))[: _LINE - 2] + "." for _ in range(size // _LINE))
    return "\n".join([f"<{label}>", *lines])[: max(size, len(label) + 3) - 1].rstrip() + "\n"


@dataclass(frozen=True)
class Page:
    path: str
    skip: int
    lines: int
    first_line: str


@dataclass(frozen=True)
class Action:
    tool: str
    file: int | None
    arguments: tuple
    page: Page | None = None  # what it puts in the context of its file


def lay_out(shape, project):
    """Write the files, and return each step's words and actions. Each read has lines of its own."""
    files, to_edit, steps = defaultdict(str), defaultdict(str), []
    for number, step in enumerate(shape):
        actions = []
        for position, call in enumerate(step["calls"]):
            tool, file, name = call["tool"], call.get("file"), f"{number}-{position}"
            path = f"src/part{file}.txt"
            if tool == "shell":
                files[f"out/{name}"] = filler(f"output {name}", call["result"])
                padding = " ".join(filler(name, call["arguments"]).split()[1:])[
                    : max(0, call["arguments"] - 14)
                ]
                actions.append(Action(tool, None, (f"cat out/{name} # {padding}",)))
            elif tool == "read":
                text = filler(f"page {name}", call["result"])
                page = Page(path, files[path].count("\n"), text.count("\n"), f"<page {name}>")
                files[path] += text
                actions.append(Action(tool, file, (page,), page))
            elif tool == "edit":
                old = filler(f"old {name}", call["arguments"] // 3)
                to_edit[path] += old
                actions.append(
                    Action(tool, file, (path, old, filler(f"new {name}", call["arguments"] * 2 // 3)))
                )
            else:
                path, text = f"src/new{name}.txt", filler(f"file {name}", call["arguments"])
                actions.append(
                    Action(tool, file, (path, text), Page(path, 0, text.count("\n"), f"<file {name}>"))
                )
        steps.append((filler(f"words {number}", step["text"]) if step["text"] else "", actions))
    for path in files.keys() | to_edit.keys():
        (project / path).parent.mkdir(exist_ok=True)
        (project / path).write_text(files[path] + to_edit[path])
    return steps


class Tools:
    def calls(self, actions):
        return [getattr(self, action.tool)(*action.arguments) for action in actions]


class Benthic(Tools):
    def read(self, page):
        return Call("read_file", file_path=page.path, offset=page.skip, limit=page.lines)

    def shell(self, command):
        return Call("execute", command=command)

    def edit(self, path, old, new):
        return Call("edit_file", file_path=path, old_string=old, new_string=new)

    def write(self, path, text):
        return Call("write_file", file_path=path, content=text)


class Pi(Tools):
    def read(self, page):
        return Call("read", path=page.path, offset=page.skip + 1, limit=page.lines)

    def shell(self, command):
        return Call("bash", command=command)

    def edit(self, path, old, new):
        return Call("edit", path=path, edits=[{"oldText": old, "newText": new}])

    def write(self, path, text):
        return Call("write", path=path, content=text)


class Codex(Tools):
    def calls(self, actions):
        """It runs a reply's commands at once, so the edits of one file go in one patch."""
        hunks = defaultdict(str)
        for path, old, new in (action.arguments for action in actions if action.tool == "edit"):
            hunks[path] += f"@@\n{_signed('-', old)}{_signed('+', new)}"
        patches = [self._patch(f"*** Update File: {path}\n{text}") for path, text in hunks.items()]
        return super().calls(action for action in actions if action.tool != "edit") + patches

    def read(self, page):
        return self.shell(f"sed -n {page.skip + 1},{page.skip + page.lines}p {page.path}")

    def shell(self, command):
        return Call("exec_command", cmd=command)

    def write(self, path, text):
        return self._patch(f"*** Add File: {path}\n{_signed('+', text)}")

    def _patch(self, body):
        return self.shell(f"apply_patch <<'END'\n*** Begin Patch\n{body}*** End Patch\nEND")


def _signed(sign, text):
    return "".join(f"{sign}{line}\n" for line in text.splitlines())


TOOLS = {"Benthic": Benthic(), "pi": Pi(), "Codex": Codex()}
