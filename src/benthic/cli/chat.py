"""Starts a session: the interactive terminal, one headless job, an editor's agent, or the tour."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from benthic.base.console import say, warn
from benthic.base.errors import UsageError
from benthic.cli.arguments import mcp_options
from benthic.cli.headless import HeadlessJob, PipedInput, opened_sandbox, run_headless, stdin_is_piped
from benthic.cli.printers import AnswerPrinter, JsonPrinter, Printer, ProgressPrinter
from benthic.models.choice import Tuning
from benthic.policy.modes import Mode
from benthic.remote.options import SandboxOptions
from benthic.session.finishing import AnswerSchema
from benthic.session.launch import LaunchOptions
from benthic.session.worktrees import Worktrees
from benthic.settings.load import Settings, load_settings
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext

_HEADLESS_ONLY = ("quiet", "no_stream", "json", "timeout", "until", "output_schema", "keep_jobs")
TOUR = Path(__file__).with_name("tour")
PROMPT = "fix the failing test"


def run_chat(args: argparse.Namespace) -> int:
    """`dcode` with no subcommand: the interactive terminal, one headless job, or an editor's agent."""
    args.cwd, args.worktrees = Path.cwd(), Worktrees(dict(os.environ))
    try:
        if args.worktree is not None:
            args.cwd = args.worktrees.open(args.cwd, args.worktree, warn)
        return _chat(args)
    finally:
        for line in args.worktrees.leave():
            with suppress(OSError):  # the window may have been closed
                warn(line)


def _chat(args: argparse.Namespace) -> int:
    if args.acp:
        from benthic.acp.agent import serve_editor

        return serve_editor(_options(args, Mode.ASK))
    if args.skill is None:
        wants_terminal = args.message is not None or not stdin_is_piped()
    else:
        _require_skill(args)
        wants_terminal = sys.stdout.isatty()
    return _interactive(args) if wants_terminal and args.prompt is None else _headless(args)


def _require_skill(args: argparse.Namespace) -> None:
    """Fail at once on a misspelt name, and turn a skill's folder name into its own."""
    from benthic.knowledge.skills import discover_skills, find_skill

    if args.resume is None:  # a resumed thread may bring another agent, with other skills
        args.skill = find_skill(args.skill, discover_skills(_settings(args))).name


def _interactive(args: argparse.Namespace) -> int:
    for name in _HEADLESS_ONLY:
        if getattr(args, name):
            raise UsageError(f"--{name.replace('_', '-')} requires -n (non-interactive mode).")
    no_terminal = UsageError("There is no terminal to talk in. To run without one, pass -n 'TEXT'.")
    if not sys.stdout.isatty():
        raise no_terminal
    piped = ""
    if stdin_is_piped():
        piped = PipedInput(patient=True).text(None)
        try:
            os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDWR), 0)
        except OSError as error:
            raise no_terminal from error
    from benthic.tui.app import run_terminal
    from benthic.tui.images import command_start

    first_message = "\n\n".join(part for part in (piped, args.message) if part)
    if args.skill is not None:
        first_message = f"/skill:{args.skill} {first_message}".rstrip()
    elif piped and command_start(first_message) is not None:
        first_message = f" {first_message}"  # piped text is never a command
    options, sandbox = _options(args, Mode.ASK), _sandbox(args)
    with opened_sandbox(sandbox, _settings(args)) if sandbox else nullcontext() as connection:
        options = replace(options, sandbox=connection)
        return run_terminal(options, first_message or None, args.image or (), piped)


def _headless(args: argparse.Namespace) -> int:
    if args.until is not None and not args.until.strip():
        raise UsageError("--until needs a command, such as --until 'make test'.")
    if args.keep_jobs and _sandbox(args) and not args.sandbox_id:
        raise UsageError("--keep-jobs needs --sandbox-id, since a new sandbox is deleted at exit.")
    schema = AnswerSchema(args.output_schema) if args.output_schema else None
    printer: Printer = AnswerPrinter() if args.quiet or schema else ProgressPrinter(stream=not args.no_stream)
    if args.json:
        printer = JsonPrinter(stream=not args.no_stream)
    printer.resume_flags = _resume_flags(args)
    prompt = args.prompt or args.message or ""
    piped = PipedInput(patient=args.stdin or not (prompt.strip() or args.skill))
    job = HeadlessJob(prompt, piped, args.skill, args.timeout, _sandbox(args), args.until, schema)
    job = replace(job, keep_jobs=args.keep_jobs, images=args.image or ())
    return run_headless(_options(args, Mode.HEADLESS), job, printer)


def _resume_flags(args: argparse.Namespace) -> list[str]:
    valued = {
        "--effort": args.effort,
        "--model-params": args.model_params and json.dumps(args.model_params),
        "--mode": args.mode,
        "--until": args.until,
        "--output-schema": args.output_schema and str(args.output_schema),
        "-S": ",".join(args.shell_allow_list or ()),
        "--sandbox": args.sandbox,
        "--sandbox-id": args.sandbox_id,
        "--mcp-config": args.mcp_config,
    }
    flags = [word for flag, value in valued.items() if value for word in (flag, value)]
    flags += ["--keep-jobs"] if args.keep_jobs else []
    flags += ["--no-mcp"] if args.no_mcp else []
    flags += [word for folder in args.add_dir or () for word in ("--add-dir", str(folder))]
    return flags + (["--auto-approve"] if args.auto_approve else [])


def _settings(args: argparse.Namespace) -> Settings:
    return load_settings(ProjectContext.from_user_cwd(args.cwd), args.agent or DEFAULT_AGENT)


def _sandbox(args: argparse.Namespace) -> SandboxOptions | None:
    return SandboxOptions.parse(args.sandbox, args.sandbox_id, args.sandbox_setup)


def _options(args: argparse.Namespace, default_mode: Mode) -> LaunchOptions:
    return LaunchOptions(
        cwd=args.cwd,
        env=dict(os.environ),
        mode=Mode.AUTO if args.auto_approve else Mode(args.mode or default_mode),
        model=args.model,
        tuning=Tuning(args.effort, args.model_params or {}),
        agent=args.agent,
        resume=args.resume,
        shell_allow_list=args.shell_allow_list,
        mode_is_default=not args.mode,
        max_turns=args.max_turns,
        max_cost=args.max_cost,
        trusted_kinds=["hooks"] if args.trust_project_hooks else [],
        mcp=mcp_options(args),
        added_dirs=args.add_dir or (),
        worktrees=args.worktrees,
    )


def run_login(args: argparse.Namespace) -> int:
    """`dcode login`: asks for a provider's key, stores it and exits. Editors run it as their login."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise UsageError("There is no terminal to ask in. Without one, put the key in ~/.deepagents/.env.")
    from benthic.tui.app import run_login

    return run_login(
        LaunchOptions(cwd=Path.cwd(), env=dict(os.environ), mode=Mode.ASK, model=args.model, agent=args.agent)
    )


def run_tour(args: argparse.Namespace) -> int:
    """`dcode tour`: a scripted model fixes a sample project, with the real tools, in a scratch folder."""
    with tempfile.TemporaryDirectory(prefix="benthic-tour-") as scratch:
        project = Path(scratch, "tides")
        shutil.copytree(TOUR / "project", project, ignore=shutil.ignore_patterns("__pycache__"))
        # The user's own settings and threads are neither read nor touched, and our Python runs the tests.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        options = LaunchOptions(
            cwd=project,
            env={"HOME": scratch, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"},
            mode=Mode.HEADLESS,
            model=f"replay:{TOUR / 'script.json'}",
            shell_allow_list=["python3 -m unittest"],
        )
        say(f"$ dcode -n '{PROMPT}' -S 'python3 -m unittest'")
        code = run_headless(options, HeadlessJob(PROMPT), ProgressPrinter(stream=True))
    say("\nThe scratch folder is gone. For real work, set a key and run dcode in a project of your own.")
    return code
