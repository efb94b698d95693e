"""A shape is the sizes of a session, in characters: a list of steps, each with its `text` and its `calls`.

A call has its `tool` (read, shell, edit or write), the sizes of its `arguments` and `result`, and a `file`.
"""

import json
import math
import random
from pathlib import Path

# For each tool: its share of the calls, and the median size of what it reads, prints or writes.
MIXES = {
    "coding": {"read": (25, 2500), "shell": (42, 400), "edit": (29, 550), "write": (4, 4000)},
    "exploring": {"read": (55, 5000), "shell": (38, 1200), "edit": (6, 400), "write": (1, 2000)},
    "debugging": {"read": (15, 2000), "shell": (65, 2000), "edit": (19, 350), "write": (1, 1000)},
    "writing": {"read": (15, 3000), "shell": (30, 300), "edit": (30, 1200), "write": (25, 5000)},
}
_LARGEST = {"read": 40_000, "shell": 12_000, "edit": 15_000, "write": 40_000}  # no agent cuts these


def load(name):
    """A file's path or MIX:STEPS:SEED. A path may end in :STEPS too, for the start of the session."""
    source, *numbers = name.split(":")
    if source in MIXES:
        return generate(source, *map(int, numbers))
    return json.loads(Path(source).read_text())[: int(numbers[0]) if numbers else None]


def generate(mix, steps, seed=0):
    chance = random.Random(f"{mix} {steps} {seed}")
    tools, files = MIXES[mix], []

    def size(median, largest):
        return min(largest, int(chance.lognormvariate(math.log(median), 1.1)) + 20)

    def call():
        (tool,) = chance.choices(list(tools), [share for share, _ in tools.values()])
        tool = "read" if tool == "edit" and not files else tool
        amount = size(tools[tool][1], _LARGEST[tool])
        if tool == "shell":
            return {"tool": tool, "arguments": size(90, 2000), "result": amount}
        if tool == "write" or (tool == "read" and (not files or chance.random() < 0.35)):
            files.append(len(files))
        else:  # mostly one of the last few, and now and then any
            is_recent = chance.random() < 0.85
            back = (
                min(len(files), 1 + int(chance.expovariate(0.7)))
                if is_recent
                else chance.randint(1, len(files))
            )
            files.append(files.pop(-back))
        sizes = {"arguments": 0, "result": amount} if tool == "read" else {"arguments": amount, "result": 0}
        return {"tool": tool, **sizes, "file": files[-1]}

    return [
        {
            "text": size(180, 6000) if chance.random() < 0.55 else 0,
            "calls": [call() for _ in range(chance.choices([1, 2, 3], [90, 7, 3])[0])],
        }
        for _ in range(steps)
    ]
