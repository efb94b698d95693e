"""`dcode` with no subcommand: the interactive terminal, one headless job, or an editor's agent."""

import argparse
import json
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from benthic.base.errors import UsageError
from benthic.cli.mcp_arguments import mcp_options
from benthic.cli.piped import PipedInput, stdin_is_piped
from benthic.cli.sandbox import opened_sandbox
from benthic.models.choice import Tuning
from benthic.policy.modes import Mode
from benthic.remote.options import SandboxOptions
from benthic.session.launch import LaunchOptions
from benthic.settings.load import Settings, load_settings
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext

_HEADLESS_ONLY = ("quiet", "no_stream", "json", "timeout")


def run(args: argparse.Namespace) -> int:
    if args.acp:
        from benthic.acp.stdio import serve_editor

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

    first_message = "\n\n".join(part for part in (piped, args.message) if part)
    if args.skill is not None:
        first_message = f"/skill:{args.skill} {first_message}".rstrip()
    elif piped.startswith("/"):
        first_message = f" {first_message}"  # piped text is never a slash command
    options, sandbox = _options(args, Mode.ASK), _sandbox(args)
    with opened_sandbox(sandbox, _settings(args)) if sandbox else nullcontext() as connection:
        return run_terminal(replace(options, sandbox=connection), first_message or None)


def _headless(args: argparse.Namespace) -> int:
    from benthic.cli.headless import HeadlessJob, run_headless
    from benthic.cli.printers import AnswerPrinter, JsonPrinter, Printer, ProgressPrinter

    printer: Printer = AnswerPrinter() if args.quiet else ProgressPrinter(stream=not args.no_stream)
    if args.json:
        printer = JsonPrinter(stream=not args.no_stream)
    printer.resume_flags = _resume_flags(args)
    prompt = args.prompt or args.message or ""
    piped = PipedInput(patient=args.stdin or not (prompt.strip() or args.skill))
    job = HeadlessJob(prompt, piped, args.skill, args.timeout, _sandbox(args))
    return run_headless(_options(args, Mode.HEADLESS), job, printer)


def _resume_flags(args: argparse.Namespace) -> list[str]:
    valued = {
        "--effort": args.effort,
        "--model-params": args.model_params and json.dumps(args.model_params),
        "--mode": args.mode,
        "-S": ",".join(args.shell_allow_list or ()),
        "--sandbox": args.sandbox,
        "--sandbox-id": args.sandbox_id,
    }
    flags = [word for flag, value in valued.items() if value for word in (flag, value)]
    return flags + (["--auto-approve"] if args.auto_approve else [])


def _settings(args: argparse.Namespace) -> Settings:
    return load_settings(ProjectContext.from_user_cwd(Path.cwd()), args.agent or DEFAULT_AGENT)


def _sandbox(args: argparse.Namespace) -> SandboxOptions | None:
    return SandboxOptions.parse(args.sandbox, args.sandbox_id, args.sandbox_setup)


def _options(args: argparse.Namespace, default_mode: Mode) -> LaunchOptions:
    return LaunchOptions(
        cwd=Path.cwd(),
        env=dict(os.environ),
        mode=Mode.AUTO if args.auto_approve else Mode(args.mode or default_mode),
        model=args.model,
        tuning=Tuning(args.effort, args.model_params or {}),
        agent=args.agent,
        resume=args.resume,
        shell_allow_list=args.shell_allow_list,
        max_turns=args.max_turns,
        trusted_kinds=["hooks"] if args.trust_project_hooks else [],
        mcp=mcp_options(args),
    )
