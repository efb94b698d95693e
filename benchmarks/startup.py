"""Times the interactive terminal: the real `dcode` in a pty, with a scripted model on loopback.

Linux only, since it reads the process's CPU time from /proc. Compile bytecode first (`uv sync` does).
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from benthic.tui.markdown import MarkdownStream
from support.model_server import ModelServer, Reply
from support.terminal import Terminals

SECTION = (
    "## Part\n\nSome **prose** with `code` in it, long enough to fill a line or so.\n\n"
    "- one\n- two\n\n```python\ndef f(x):\n    return x + 1\n```\n\n"
)
KEYS = 100
IDLE_SECONDS = 5


def report(name, value, unit):
    print(f"{name:<52}{value:>9.2f} {unit}", flush=True)


def cpu_seconds(tty):
    fields = Path(f"/proc/{tty.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def seconds_until_shown(tty, keys, text):
    began = time.monotonic()
    tty.write(keys)
    while text not in tty.screen:
        assert time.monotonic() < began + 60, tty.screen
        tty.read(0.005)
    return time.monotonic() - began


def start_up(start, runs):
    typing, ready, slowest = [], [], []
    for _ in range(runs):
        began = time.monotonic()
        tty = start()
        seconds_until_shown(tty, "x", "❯ x")
        typing.append(time.monotonic() - began)
        delays = []
        while not delays or "starting" in tty.screen:
            delays += [seconds_until_shown(tty, "y", "❯ xy"), seconds_until_shown(tty, "\x7f", "❯ x\n")]
        ready.append(time.monotonic() - began)
        slowest.append(max(delays))
        tty.press("ctrl-c")
        tty.quit()
    report("launch until a typed key shows (median)", statistics.median(typing), "s")
    report("launch until the engine is ready, typing all along", statistics.median(ready), "s")
    report("slowest key while it loads (median of runs)", statistics.median(slowest) * 1000, "ms")


def cpu_per_frame(tty):
    tty.pause(1)
    before = cpu_seconds(tty)
    for _ in range(KEYS // 2):
        seconds_until_shown(tty, "x", "❯ x")
        seconds_until_shown(tty, "\x7f", "❯ Ask")
    return (cpu_seconds(tty) - before) / KEYS * 1000


def long_session(start, server, turns):
    tty = start()
    for turn in range(1, turns + 1):
        server.script(f"{SECTION * 20}End of turn {turn}.")
        tty.submit("more")
        seconds_until_shown(tty, "", f"End of turn {turn}.")
        if turn in (1, turns):
            lines = tty.text.count("\n")
            report(f"CPU per frame, {lines:,} lines into the session", cpu_per_frame(tty), "ms")
    server.script(Reply("Thinking it over. " * 9, stall_after=5))
    tty.submit("wait")
    seconds_until_shown(tty, "", "Thinking it")
    report("Esc until the turn has ended", seconds_until_shown(tty, "\x1b", "Interrupted.") * 1000, "ms")
    tty.pause(1)
    before = cpu_seconds(tty)
    tty.pause(IDLE_SECONDS)
    report(f"CPU in {IDLE_SECONDS} idle seconds", (cpu_seconds(tty) - before) * 1000, "ms")
    tty.quit()


def long_reply():
    text, stream, costs = SECTION * 1000, MarkdownStream(), []
    for position in range(0, len(text), 30):
        began = time.process_time()
        stream.add(text[position : position + 30])
        stream.take(100)
        stream.tail(100)
        costs.append((time.process_time() - began) * 1000)
    size = f"{len(text) // 1000} kB reply"
    report(f"Markdown per frame, early in a {size}", statistics.mean(costs[50:450]), "ms")
    report(f"Markdown per frame, late in a {size}", statistics.mean(costs[-400:]), "ms")


def large_project(start, project, files):
    for number in range(files):
        folder = project / f"package{number // 2000}" / f"module{number // 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"source{number}.py").touch()
    (project / "package0" / "tide_tables.py").touch()
    (project / "package0" / "wave_height.py").touch()
    tty = start()
    tty.wait_idle()
    report(
        f"first @ completion in {files:,} files",
        seconds_until_shown(tty, "@tdtab", "tide_tables") * 1000,
        "ms",
    )
    tty.press("ctrl-c")
    report("later @ completion", seconds_until_shown(tty, "@wvhgt", "wave_height") * 1000, "ms")
    tty.press("ctrl-c")
    tty.quit()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--turns", type=int, default=50)
    parser.add_argument("--files", type=int, default=100_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as server:
        project = Path(scratch, "project")
        project.mkdir()
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=scratch, PATH=path)
        with closing(Terminals(server, project)) as start:
            start_up(start, args.runs)
            long_session(start, server, args.turns)
            long_reply()
            large_project(start, project, args.files)


if __name__ == "__main__":
    main()
