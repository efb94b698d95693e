"""Where the time of the race's first 20 steps goes, for each wire format. Prints a Markdown table."""

import inspect
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from race.runners import MODELS, benthic
from race.track import Track

STEPS, RUNS = 20, 3


def timed_dcode():
    """Runs in the child: dcode with a stopwatch on each part."""
    from langchain_core.language_models import BaseChatModel

    from benthic.agent.graph import ModelStep, ToolStep
    from benthic.cli.main import main
    from benthic.session.conversation import ThreadSaver
    from benthic.workspace.local_shell import LocalShell

    steps = []

    def watch(owner, method, part):
        original = getattr(owner, method)

        def start():
            if part == "model":
                steps.append(Counter(began=time.perf_counter()))
            return time.perf_counter()

        def stop(began):
            if steps:
                steps[-1][part] += time.perf_counter() - began

        def plain(*args, **kwargs):
            began, result = start(), original(*args, **kwargs)
            stop(began)
            return result

        async def awaited(*args, **kwargs):
            began, result = start(), await original(*args, **kwargs)
            stop(began)
            return result

        setattr(owner, method, awaited if inspect.iscoroutinefunction(original) else plain)

    watch(ModelStep, "around", "model")
    watch(BaseChatModel, "ainvoke", "client")
    watch(ToolStep, "around", "tool")
    watch(LocalShell, "run", "bash")
    watch(ThreadSaver, "put", "saving")
    watch(ThreadSaver, "put_writes", "saving")
    main()
    print(json.dumps(steps))


def parts(step, following):
    whole = following["began"] - step["began"]
    return {
        "The provider's client, and the loopback model": step["client"],
        "bash, and watching it": step["bash"],
        "LangGraph's loop": whole - step["model"] - step["tool"] - step["saving"],
        "The gate, undo and the tool's result": step["tool"] - step["bash"],
        "Building the request": step["model"] - step["client"],
        "Saving": step["saving"],
    }


def measure(wire):
    with tempfile.TemporaryDirectory() as home, Track(STEPS) as track:
        Path(home, "project", ".git").mkdir(parents=True)
        track.pid = os.getpid()
        done = subprocess.run(
            [sys.executable, *benthic(__file__, wire, track.url).argv],
            cwd=Path(home, "project"),
            env={"HOME": home, "PATH": os.environ["PATH"], **track.env(wire)},
            input=b"",
            capture_output=True,
            check=True,
        )
    steps = json.loads(done.stdout.splitlines()[-1])
    return list(map(parts, steps, steps[1:]))


def main():
    samples = {wire: [step for _ in range(RUNS) for step in measure(wire)] for wire in MODELS}
    print(f"| Median | {' | '.join(MODELS)} |\n|---|{'---|' * len(MODELS)}")
    for part in samples["chat"][0]:
        times = (statistics.median(step[part] for step in steps) for steps in samples.values())
        print(f"| {part} | {' | '.join(f'{seconds * 1000:.1f} ms' for seconds in times)} |")


timed_dcode() if sys.argv[1:] else main()
