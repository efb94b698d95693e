"""What undo costs in a large project: python benchmarks/snapshots.py [FILES ...]"""

import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.undo.pruning import UndoSettings, disk_use
from benthic.undo.recorder import Recorder
from benthic.undo.session import Undo
from benthic.undo.store import SETTLED_NS

FILES_PER_FOLDER = 10
TURNS = 5
STEPS = 50


def make_project(root: Path, count: int) -> list[Path]:
    """Source-like files of about 2 kB, ten to a folder."""
    rng = random.Random(0)
    lines = [f"value_{rng.getrandbits(24):x} = compute({rng.random()})\n" for _ in range(5000)]
    files = []
    for number in range(count):
        index = number // FILES_PER_FOLDER
        folder = root / f"package{index // 400}/part{index // 20}/module{index}"
        if number % FILES_PER_FOLDER == 0:
            folder.mkdir(parents=True)
        files.append(folder / f"file{number}.py")
        files[-1].write_text("".join(rng.choices(lines, k=45)))
    (root / ".gitignore").write_text("*.pyc\n*.log\nbuild/\ndist/\n.env\n")
    return files


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(scratch: Path, count: int) -> dict[str, str]:
    files = make_project(scratch / "project", count)
    os.sync()
    time.sleep(SETTLED_NS / 1e9)  # newer files are read again each time
    project = ProjectContext(scratch / "project")
    settings = load_settings(project, launch_env={"HOME": str(scratch / "home")})
    undo_settings, undo = UndoSettings.of(settings), Undo(settings)

    def command() -> None:
        with recorder.running("", threading.Event(), lambda: None), files.pop().open("a") as file:
            file.write("changed\n")

    def end() -> None:
        recorder.end_turn()
        recorder.wait()

    turns = []
    for _ in range(1 + TURNS):
        # A new session each time, so that nothing is remembered but what is on disk.
        with closing(Recorder(undo_settings, "thread", frozenset)) as recorder:
            begin = timed(lambda: recorder.begin_turn("turn", "turn", sys.exit))
            snapshot = timed(command)
            step = statistics.median(timed(command) for _ in range(STEPS))
            turns.append((begin, snapshot, step, timed(end)))
    begin, snapshot, step, ending = map(statistics.median, zip(*turns[1:], strict=True))
    return {
        "first snapshot": f"{turns[0][1]:.2f} s",
        "later snapshot": f"{snapshot:.3f} s",
        "wait before the first request": f"{begin * 1000:.2f} ms",
        "each later command": f"{step * 1000:.2f} ms",
        "end of turn": f"{ending:.3f} s",
        f"undo of {STEPS + 1} files": f"{timed(lambda: undo.apply(undo.plan_undo())):.3f} s",
        "store": f"{disk_use(undo_settings.folder) / 1e6:.0f} MB",
    }


def main() -> None:
    for count in map(int, sys.argv[1:] or [20_000, 200_000]):
        with tempfile.TemporaryDirectory() as scratch:
            figures = measure(Path(scratch).resolve(), count)
        print(f"{count:,} files")
        for name, figure in figures.items():
            print(f"  {name:32}{figure:>10}", flush=True)


if __name__ == "__main__":
    main()
