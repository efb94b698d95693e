"""The names that people bring from other agents, and what each one runs here.

They stay out of the list of commands, and a user's own command of the same name comes first.
"""

ALIASES = {
    "resume": "threads",
    "new": "clear",
    "branch": "fork",
    "side": "btw",
    "exit": "quit",
    **dict.fromkeys(["cost", "context", "usage"], "tokens"),
    "plan": "mode plan",
    "approvals": "mode",
    "permissions": "rules",
    **dict.fromkeys(["tools", "skills", "agents", "hooks"], "status"),
}


def unaliased(name: str, argument: str) -> tuple[str, str]:
    command, _, fixed = ALIASES.get(name.lower(), name).partition(" ")
    return command, f"{fixed} {argument}".strip()
