"""`mda init`: the files of a new project."""

import argparse
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from string import Template

from benthic.base.console import say
from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.managed.node.modules import PACKAGE, pack_tarball
from benthic.mda.compiler.pyproject import installed_origin, new_manifest, pack_wheel
from benthic.mda.deploying.secrets import model_need

_MANIFESTS = {"python": "pyproject.toml", "typescript": "package.json"}
_STEPS = {"python": ("Python", "uv sync"), "typescript": ("TypeScript", "npm install")}
_ANSWERS = {"python": ("", "1", "py", "python"), "typescript": ("2", "ts", "typescript")}
_USUAL_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY")
_TEMPLATES = Path(__file__).with_name("templates")
_TARBALL = f"vendor/{PACKAGE}.tgz"  # we are in no registry, where that name is LangChain's


def run_init(args: argparse.Namespace) -> int:
    folder = Path(args.name)
    if folder.is_symlink() or folder.exists():
        raise BenthicError(f"{folder} already exists. Choose another name.")
    language = args.language or _language_here()
    need = model_need(args.model)
    key = need.keys[0] if need else None
    if args.from_agent is None:
        create_project(folder, language, args.model, key)
    else:
        from benthic.mda.promoting.agent import promote

        promoted = promote(args.from_agent, _agent_name(folder), language, args.model)
        create_project(folder, language, args.model, key, promoted.files, promoted.report.variables)
        say("\n".join(promoted.report.lines()))
    title, install = _STEPS[language]
    first = f"Put your {key} in its .env, then run" if key else "Run"
    say(f"Created a {title} project in {folder}. {first}:\n")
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


def _agent_name(folder: Path) -> str:
    return re.sub("[^a-z0-9]+", "-", folder.name.lower()).strip("-") or "agent"


def create_project(
    folder: Path,
    language: str,
    model: str,
    key: str | None,
    own_files: Mapping[str, str] = {},
    variables: Mapping[str, str] = {},
) -> None:
    """`key` is the variable that the model needs, and `variables` are the others, with what each is for."""
    name = _agent_name(folder)
    keys = [f"{key}="] if key else []
    keys += [f"# {other}=" for other in _USUAL_KEYS if other != key and other not in variables]
    named = {key, "LANGSMITH_API_KEY"}  # the template has the second
    keys += [f"\n# {one_line(why)}\n{other}=" for other, why in variables.items() if other not in named]
    files = _from_templates(language, name=name, model=model, keys="\n".join(keys)) | (
        _python(name) if language == "python" else {_TARBALL: pack_tarball()}
    )
    files |= {path: text.encode() for path, text in own_files.items()}
    folder.mkdir(parents=True)
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        os.chmod(folder / ".env", 0o600)
    except BaseException:
        shutil.rmtree(folder)  # or the next try would find that it exists
        raise


def _from_templates(language: str, **values: str) -> dict[str, bytes]:
    return {
        template.stem.replace("dot-", "."): Template(template.read_text()).substitute(values).encode()
        for folder in ("common", language)
        for template in (_TEMPLATES / folder).glob("*.txt")
    }


def _python(name: str) -> dict[str, bytes]:
    files = {}
    if not (origin := installed_origin()):
        wheel = pack_wheel()
        files[f"vendor/{wheel.file_name}"] = wheel.content
        origin = wheel.origin("vendor")
    return files | {"pyproject.toml": new_manifest(name, origin).encode()}
