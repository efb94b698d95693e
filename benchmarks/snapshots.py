"""What undo costs in a large project: python benchmarks/snapshots.py [FILES[+IGNORED_FILES] ...]"""

import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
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
IGNORED_BYTES = 5 * 10**9
Times = tuple[float, float]  # seconds on the clock, and of CPU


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
    (root / ".gitignore").write_text("*.pyc\n*.log\nbuild/\ndist/\ndata/\n.env\n")
    return files


def add_ignored_data(root: Path, count: int) -> None:
    """Sparse files of 5 GB in all, a hundred to a folder."""
    for number in range(count):
        file = root / f"data/part{number // 100}/file{number}.bin"
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as stream:
            stream.truncate(IGNORED_BYTES // count)


def timed(work: Callable[[], object]) -> Times:
    start, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - cpu


def median(samples: Iterable[Times]) -> Times:
    wall, cpu = map(statistics.median, zip(*samples, strict=True))
    return wall, cpu


def shown(times: Times) -> str:
    return f"{times[0] * 1000:,.1f} ms, CPU {times[1] * 1000:,.1f} ms"


def measure(scratch: Path, count: int, ignored: int) -> dict[str, str]:
    files = make_project(scratch / "project", count)
    add_ignored_data(scratch / "project", ignored)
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
            step = median(timed(command) for _ in range(STEPS))
            turns.append((begin, snapshot, step, timed(end)))
    begin, snapshot, step, ending = map(median, zip(*turns[1:], strict=True))
    return {
        "first snapshot": shown(turns[0][1]),
        "later snapshot": shown(snapshot),
        "wait before the first request": shown(begin),
        "each later command": shown(step),
        "end of turn": shown(ending),
        f"undo of {STEPS + 1} files": shown(timed(lambda: undo.apply(undo.plan_undo()))),
        "store": f"{disk_use(undo_settings.folder) / 1e6:.0f} MB",
    }


def main() -> None:
    for case in sys.argv[1:] or ["20000", "20000+50", "20000+5000", "200000"]:
        count, ignored, *_ = map(int, f"{case}+0".split("+"))
        with tempfile.TemporaryDirectory() as scratch:
            figures = measure(Path(scratch).resolve(), count, ignored)
        print(f"{count:,} files" + (f", and 5 GB in {ignored:,} ignored files" if ignored else ""))
        for name, figure in figures.items():
            print(f"  {name:32}{figure}", flush=True)


if __name__ == "__main__":
    main()
