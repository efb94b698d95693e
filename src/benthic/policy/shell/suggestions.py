"""The rule to offer for a command that none allows yet."""

import os
import re
from collections.abc import Iterator

from benthic.policy.shell.wrappers import LAUNCHERS, WRAPPERS

# One keystroke should not allow these for good: they destroy data, expose keys or run anything at all.
_NEVER = {
    *LAUNCHERS, *WRAPPERS, "rm", "rmdir", "unlink", "shred", "dd", "truncate", "tee", "chmod", "chown",
    "kill", "pkill", "killall", "ssh", "printenv", "declare", "typeset", "local", "readonly", "unset",
    "alias", "shopt", "hash", "let", "pushd", "popd", "break", "continue", "all", "recommended", "git clean",
    "git reset", "git restore", "git config",
}  # fmt: skip
_INTERPRETER = re.compile(r"(ba|z|da|k|fi)?sh|python[0-9.]*|node|ruby|perl|php|source|\.")
_WITH_SUBCOMMANDS = {
    "git", "gh", "npm", "npx", "pnpm", "yarn", "bun", "bunx", "deno", "uv", "uvx", "pip", "pip3", "pipx",
    "poetry", "pdm", "hatch", "conda", "cargo", "go", "dotnet", "mvn", "gradle", "gradlew", "make", "just",
    "bundle", "ruff", "docker", "podman", "kubectl", "helm", "terraform", "aws", "gcloud", "az", "brew",
    "apt", "apt-get", "systemctl",
}  # fmt: skip
_RUNNERS = {"npx", "bunx", "uvx"}
_RUNS_NEXT = {"run", "exec", "dlx", "x"}


def suggest(words: list[str]) -> Iterator[tuple[str, ...]]:
    """Prefixes of the command that would make a sensible rule, shortest first."""
    name = os.path.basename(words[0])
    length = _length(words)
    if length and length <= len(words):
        yield tuple(words[:length])
        if name == "git" and len(words) > length:
            yield tuple(words[: length + 1])  # git remote add


def _length(words: list[str]) -> int | None:
    name = os.path.basename(words[0]) if words else ""
    second = words[1] if len(words) > 1 else ""
    if not name or name.lower() in _NEVER or f"{name} {second}" in _NEVER or re.search("^-|=", words[0]):
        return None
    if _INTERPRETER.fullmatch(name):
        if name.startswith("python") and second == "-m":
            return _then(words, 2)
        return 2 if second == "--version" or not second.startswith("-") else None
    if name not in _WITH_SUBCOMMANDS or (name == "make" and second[:1] in "-"):
        return 1
    if second.startswith("-") and second != "--version":
        return None
    if name in _RUNNERS:
        return _then(words, 1)
    if name in ("gh", "aws", "gcloud", "az") or second in ("pip", "compose"):
        return min(3, len(words))
    return _then(words, 2) if second in _RUNS_NEXT and name not in ("cargo", "make", "dotnet") else 2


def _then(words: list[str], count: int) -> int | None:
    """After `count` words comes another command, which the rule must name as well."""
    inner = _length(words[count:])
    return count + inner if inner else None
