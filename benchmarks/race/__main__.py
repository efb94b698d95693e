"""Races Benthic against whichever other agents are installed. Linux only.

See docs/develop/performance.md.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from chart import draw
from runners import MODELS, installed
from track import Track, descendants


def stored_bytes(folder):
    return sum(file.lstat().st_size for file in folder.rglob("*") if not file.is_dir())


def run_once(program, configure, wire, steps, home, project):
    with Track(steps) as track:
        launch = configure(program, wire, track.url)
        for name, text in launch.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        env = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            **track.env(wire),
            **launch.env,
        }
        before = stored_bytes(home)
        with tempfile.TemporaryFile() as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                launch.argv, cwd=project, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            track.pid, deadline = process.pid, time.monotonic() + 120 + steps
            while not track.finished.wait(0.2) and process.poll() is None and time.monotonic() < deadline:
                pass
            _end(process)
            assert not track.problem, track.problem
            if not track.finished.is_set():
                output.seek(0)
                raise AssertionError(f"It stopped early: {output.read()[-400:].decode(errors='replace')}")
    return {
        "first_request": track.first_request_at - began,
        "first_body": track.first_body,
        "steps": track.step_seconds,
        "bodies": track.body_sizes,
        "memory": track.memory,
        "stored": stored_bytes(home) - before,
    }


def _end(process):
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        for pid in descendants(process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


def run_afresh(program, configure, wire, steps):
    with tempfile.TemporaryDirectory() as scratch:
        home, project = Path(scratch, "home"), Path(scratch, "project")
        home.mkdir()
        subprocess.run(["git", "init", "-q", project], check=True)
        run_once(program, configure, wire, 1, home, project)  # so that no first-run set-up is counted
        return run_once(program, configure, wire, steps, home, project)


def measure(runners, wire, steps, rounds):
    """The agents take turns, so that a machine that speeds up or slows down favours none of them."""
    runs = {name: [] for name, (program, configure) in runners.items() if configure(program, wire, "")}
    for _ in range(rounds):
        for name in list(runs):
            try:
                runs[name].append(run_afresh(*runners[name], wire, steps))
            except AssertionError as error:
                print(f"{name} did not finish on {wire}. {error}", file=sys.stderr)
                del runs[name]
    return {name: median_of(results) for name, results in runs.items()}


def median_of(results):
    """The same shape as each of these, with the median of every number in it."""
    first = results[0]
    if isinstance(first, dict):
        return {key: median_of([each[key] for each in results]) for key in first}
    if isinstance(first, list):
        return list(map(median_of, zip(*results, strict=True)))
    return statistics.median(results)


def row(name, result):
    early, late = (statistics.median(part) * 1000 for part in (result["steps"][:20], result["steps"][-20:]))
    memory = result["memory"][len(result["steps"])] / 1e6
    return (
        f"| {name} | {result['first_request']:.2f} s | {early:.1f} ms | {late:.1f} ms | {memory:.0f} MB "
        f"| {result['first_body'] / 1000:.1f} KB | {result['stored'] / 1e6:.2f} MB |"
    )


def main():
    runners = installed()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    parser.add_argument("--wires", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--only", nargs="+", choices=runners, default=list(runners))
    parser.add_argument("--json", type=Path, help="also write every step's time here")
    parser.add_argument("--chart", type=Path, help="draw the first wire's times per step in this SVG file")
    args = parser.parse_args()
    results = {}
    for wire in args.wires:
        print(f"\n| {wire} | First request | First 20 steps | Last 20 steps | Memory | First body | Stored |")
        print("|---|---|---|---|---|---|---|")
        results[wire] = measure({name: runners[name] for name in args.only}, wire, args.steps, args.rounds)
        for name, result in results[wire].items():
            print(row(name, result), flush=True)
    if args.json:
        args.json.write_text(json.dumps(results))
    if args.chart:
        args.chart.write_text(draw(results[args.wires[0]]))


main()
