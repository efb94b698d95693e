import argparse
import shlex
import sys
from pathlib import Path

from benthic.base.console import say
from benthic.base.errors import BenthicError
from benthic.mda.scaffold import create_project

_MANIFESTS = {"python": "pyproject.toml", "typescript": "package.json"}
_STEPS = {"python": ("Python", "uv sync"), "typescript": ("TypeScript", "npm install")}
_ANSWERS = {"python": ("", "1", "py", "python"), "typescript": ("2", "ts", "typescript")}


def run(args: argparse.Namespace) -> int:
    folder = Path(args.name)
    if folder.is_symlink() or folder.exists():
        raise BenthicError(f"{folder} already exists. Choose another name.")
    language = args.language or _language_here()
    create_project(folder, language)
    title, install = _STEPS[language]
    say(f"Created a {title} project in {folder}. Put your OPENAI_API_KEY in its .env, then run:\n")
    say(f"  cd {shlex.quote(str(folder))}\n  {install}\n  mda dev --browser")
    return 0


def _language_here() -> str:
    found = [language for language, manifest in _MANIFESTS.items() if Path(manifest).is_file()]
    if len(found) == 1:
        return found[0]
    while sys.stdin.isatty():
        try:
            answer = input("Language, 1 for Python or 2 for TypeScript [1]: ").strip().lower()
        except EOFError:
            raise BenthicError("No language was chosen. Pass --language python or typescript.") from None
        for language, spellings in _ANSWERS.items():
            if answer in spellings:
                return language
    return "python"
