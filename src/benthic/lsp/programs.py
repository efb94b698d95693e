"""The language servers that we know how to run, and which of them are installed."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benthic.confine.planner import search_path
from benthic.settings.load import Settings


@dataclass(frozen=True, eq=False)
class Language:
    name: str
    package: str  # the one to suggest
    ids: Mapping[str, str]  # by suffix, the protocol's name for such a file
    commands: Sequence[str]  # the first that is installed is used
    manifests: Sequence[str] = ()  # other files whose changes a server must hear of
    options: Mapping[str, Any] = field(default_factory=dict)

    def id_of(self, path: str) -> str | None:
        return self.ids.get(os.path.splitext(path)[1])


LANGUAGES = (
    Language(
        "Python",
        "pyright",
        {".py": "python", ".pyi": "python"},
        ["pyright-langserver --stdio", "basedpyright-langserver --stdio", "ty server"],
        ["pyproject.toml", "pyrightconfig.json"],
    ),
    Language(
        "TypeScript",
        "typescript-language-server",
        {
            **dict.fromkeys([".ts", ".mts", ".cts"], "typescript"),
            **dict.fromkeys([".js", ".mjs", ".cjs"], "javascript"),
            ".tsx": "typescriptreact",
            ".jsx": "javascriptreact",
        },
        ["tsc --lsp --stdio", "typescript-language-server --stdio"],
        options={"disableAutomaticTypingAcquisition": True, "tsserver": {"useSyntaxServer": "never"}},
    ),
    Language(
        "Go", "gopls", {".go": "go"}, ["gopls"], ["go.mod", "go.sum", "go.work"], {"pullDiagnostics": True}
    ),
    Language(
        "Rust",
        "rust-analyzer",
        {".rs": "rust"},
        ["rust-analyzer"],
        ["Cargo.toml", "Cargo.lock"],
        {"checkOnSave": False, "cachePriming": {"enable": False}},
    ),
)


def are_wanted(settings: Settings) -> bool:
    return settings.switch("DEEPAGENTS_CODE_LANGUAGE_SERVERS", "checks", "language_servers")


def installed(language: Language, settings: Settings) -> list[str] | None:
    """The command that starts this language's server, if one is on the user's PATH."""
    folders = os.pathsep.join(search_path(settings))
    for name, *arguments in map(str.split, language.commands):
        if (program := shutil.which(name, path=folders)) and (name != "tsc" or _is_native_tsc(program)):
            return [program, *arguments]
    return None


def _is_native_tsc(program: str) -> bool:
    """From version 7 on, TypeScript is a language server itself, and has no tsserver."""
    package = Path(program).resolve().parent.parent
    return package.name == "typescript" and not (package / "lib/tsserver.js").exists()
