"""What the sandbox adds to a command, in projects of several sizes. Prints a Markdown table."""

import os
import statistics
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from benthic.confine.shell import ConfinedShell
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.workspace.local_shell import LocalShell
from benthic.workspace.shell import Shell

SIZES = [(100, 1), (100, 100), (100, 900), (20_000, 1), (200_000, 1)]


def make_project(project: Path, files: int, secrets: int) -> None:
    for number in range(files // 10):
        folder = project / str(number // 50) / str(number)
        folder.mkdir(parents=True)
        for name in range(10):
            (folder / f"file_{name}.py").touch()
    for number in range(secrets):
        (project / f"{number}.pem").touch()
    time.sleep(2.1)  # a folder that has just changed is read every time


def median_seconds(shell: Shell, project: Path) -> float:
    times = []
    for _ in range(11):
        began = time.perf_counter()
        result = shell.run(
            "true",
            cwd=str(project),
            log_dir=project.with_name("logs"),
            timeout=60,
            cancelled=threading.Event(),
            on_output=print,
        )
        times.append(time.perf_counter() - began)
        assert result.exit_code == 0
    return statistics.median(times)


def measure(folder: Path, files: int, secrets: int) -> list[float]:
    project, home = folder / "project", folder / "home"
    home.mkdir()
    make_project(project, files, secrets)
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    settings = load_settings(ProjectContext(project), launch_env=env)
    plain = LocalShell(env)
    with closing(ConfinedShell(plain, settings)) as confined:
        began = time.perf_counter()
        confined.start()
        start = time.perf_counter() - began
        assert confined.ready, confined.problem
        return [start, median_seconds(plain, project), median_seconds(confined, project)]


if __name__ == "__main__":
    print("| Files, ten to a folder | Secret files | Entering the mode | Unconfined | Confined |")
    print("|---|---|---|---|---|")
    for files, secrets in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            times = measure(Path(folder).resolve(), files, secrets)
        print(f"| {files:,} | {secrets} |", *(f"{seconds * 1000:,.0f} ms |" for seconds in times))
