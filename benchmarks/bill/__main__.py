"""Replays sessions through Benthic and the other installed agents, and prints what each would be billed.

See docs/develop/performance.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "tests"), str(ROOT / "benchmarks" / "race")]

import runners  # noqa: E402
import shapes  # noqa: E402
from floor import least_dollars  # noqa: E402
from replay import Replay  # noqa: E402
from script import TOOLS, lay_out  # noqa: E402


def launch_for(name, url, args):
    """The race's launch, with this model and, if one is given, this window."""
    program, configure = runners.installed()[name]
    usual, runners.MODELS["responses"] = "gpt-5.2", ("openai", args.model)
    launch = configure(program, "responses", url)
    if name == "Benthic":
        window = (
            f"[models.providers.openai.profile]\nmax_input_tokens = {args.window}\n" if args.window else ""
        )
        launch.files[".deepagents/config.toml"] = window + ("[context]\nclear = false\n" * args.no_clearing)
    elif name == "Codex":
        window = f"model_context_window = {args.window}\n" if args.window else ""
        launch.files = {path: window + text.replace(usual, args.model) for path, text in launch.files.items()}
    elif args.window:
        ((path, text),) = launch.files.items()
        settings = json.loads(text)
        settings["providers"]["openai"]["modelOverrides"] = {args.model: {"contextWindow": args.window}}
        launch.files[path] = json.dumps(settings)
    return launch


def bill_for(name, shape, args):
    with tempfile.TemporaryDirectory() as scratch:
        home, project = Path(scratch, "home"), Path(scratch, "project")
        home.mkdir()
        subprocess.run(["git", "init", "-q", project], check=True)
        with Replay(lay_out(shape, project), TOOLS[name], args.window, args.reread_largest) as replay:
            launch = launch_for(name, replay.url, args)
            for path, text in launch.files.items():
                (home / path).parent.mkdir(parents=True, exist_ok=True)
                (home / path).write_text(text)
            env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
            env |= replay.env("responses") | launch.env
            ended = subprocess.run(
                launch.argv, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
        if replay.problem or not replay.finished.is_set():
            sys.exit(f"{name} did not finish. {replay.problem or (ended.stdout + ended.stderr)[-600:]}")
        edits = sum(call["tool"] == "edit" for step in shape for call in step["calls"])
        made = sum(file.read_text().count("<new ") for file in project.glob("src/*"))
        if made != edits:
            sys.exit(f"{name} made {made} of {edits} edits.")
    return replay.bill


def main():
    present = [name for name in runners.installed() if name in TOOLS]
    parser = argparse.ArgumentParser(description=__doc__)
    mixes = ", ".join(shapes.MIXES)
    parser.add_argument("shapes", nargs="+", help=f"FILE[:STEPS], or MIX:STEPS:SEED with one of {mixes}")
    parser.add_argument(
        "--only", nargs="+", choices=present, default=[name for name in present if name != "Codex"]
    )
    parser.add_argument("--model", default="gpt-6.1-terra")
    parser.add_argument(
        "--window", type=int, help="in tokens; every agent is told, and the server enforces it"
    )
    parser.add_argument("--reread-largest", action="store_true", help="read a file's largest page again")
    parser.add_argument("--no-clearing", action="store_true", help="run Benthic with context.clear = false")
    args = parser.parse_args()
    print("| Shape | Agent | Bill | Strict cache | Largest request | Re-reads | Summaries |")
    print("|---|---|---|---|---|---|---|")
    for source in args.shapes:
        print(f"| {Path(source).name} | Floor | ${least_dollars(shapes.load(source)):.2f} | | | | |")
        for name in args.only:
            bill = bill_for(name, shapes.load(source), args)
            print(
                f"| {Path(source).name} | {name} | ${bill.dollars:.2f} | ${bill.strict_dollars:.2f} "
                f"| {bill.largest:,} | {bill.rereads} | {bill.summaries} |",
                flush=True,
            )


main()
