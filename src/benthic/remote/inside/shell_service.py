"""`LocalShell`, with each long call run as a task that the other side polls."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.remote.inside.hiding import Hider
from benthic.remote.wire import HelperReply
from benthic.workspace.local_command import LIVE_BATCH_BYTES, CommandLog
from benthic.workspace.local_shell import LocalShell
from benthic.workspace.shell import Output

POLL_SECONDS = 15
LIVE_SECONDS = 0.5  # between replies that carry live output


class HidingLog(CommandLog):
    def __init__(self, hider: Hider, folder: Path) -> None:
        super().__init__(folder)
        self._hider = hider
        self._held = b""
        self._held_lock = threading.Lock()

    def write(self, chunk: bytes) -> bool:
        with self._held_lock:
            masked, self._held = self._hider.mask_start(self._held + chunk)
            return super().write(masked)

    def take(self, *, drawn: bool = False) -> Output:
        self._flush()
        return super().take(drawn=drawn)

    def close(self) -> None:
        self._flush()
        super().close()

    def _flush(self) -> None:
        with self._held_lock:
            if self._held:
                super().write(self._hider.mask(self._held))
                self._held = b""


class _Task:
    def __init__(self, work: Callable[[Callable[[str], None]], Any]) -> None:
        self.outcome: Future[Any] = Future()
        self._changed = threading.Condition()
        self._live = ""
        threading.Thread(target=self._run, args=[work], daemon=True).start()

    def wait(self) -> tuple[str, bool]:
        """The new live output, and whether the task is over."""
        with self._changed:
            self._changed.wait_for(self.outcome.done, LIVE_SECONDS)
            self._changed.wait_for(lambda: self._live or self.outcome.done(), POLL_SECONDS)
            live, self._live = self._live, ""
            return live, self.outcome.done()

    def _run(self, work: Callable[[Callable[[str], None]], Any]) -> None:
        try:
            self.outcome.set_result(work(self._report))
        except Exception as error:  # noqa: BLE001 - raised again by the poll
            self.outcome.set_exception(error)
        self._report("")

    def _report(self, text: str) -> None:
        with self._changed:
            self._live = (self._live + text)[-8 * LIVE_BATCH_BYTES :]
            self._changed.notify_all()


class ShellService:
    """Runs commands, in one shell for each conversation, whose jobs end with it."""

    def __init__(self, log_dir: Path, hider: Hider) -> None:
        self.env: dict[str, str] = {}
        self._log_dir = log_dir
        self._lock = threading.Lock()
        self._shells: dict[str, LocalShell] = {}
        self._tasks: dict[str, _Task] = {}
        # Apart from the tasks, because a signal can overtake the start.
        self._signals: dict[str, dict[str, threading.Event]] = defaultdict(dict)
        self._new_log = partial(HidingLog, hider)

    def operations(self) -> dict[str, Callable[..., HelperReply]]:
        names = "run read_job write_job poll signal is_folder jobs stop_job keep_jobs close"
        return {name: getattr(self, name) for name in names.split()}

    def run(self, shell: str, task: str, env: dict[str, str] | None = None, **options: Any) -> HelperReply:
        runner, cancelled = self._shell(shell, env), self._signal(task, "cancel")
        options["detach"] = self._signal(task, "detach") if options["detach"] else None

        def work(report: Callable[[str], None]) -> Any:
            result = runner.run(log_dir=self._log_dir, cancelled=cancelled, on_output=report, **options)
            return [asdict(result), runner.is_folder(result.cwd)]

        self._tasks[task] = _Task(work)
        return self.poll(task)

    def read_job(self, shell: str, task: str, job_id: int, wait: float) -> HelperReply:
        runner, cancelled = self._shell(shell), self._signal(task, "cancel")
        self._tasks[task] = _Task(lambda _: [asdict(x) for x in runner.read_job(job_id, wait, cancelled)])
        return self.poll(task)

    def write_job(self, shell: str, task: str, **options: Any) -> HelperReply:
        write = partial(self._shell(shell).write_job, cancelled=self._signal(task, "cancel"), **options)
        self._tasks[task] = _Task(lambda _: [asdict(x) for x in write()])
        return self.poll(task)

    def poll(self, task: str) -> HelperReply:
        if task not in self._tasks:
            raise BenthicError("Something in the sandbox killed the agent's helper process and this command.")
        live, over = self._tasks[task].wait()
        if not over:
            return HelperReply([live, None])
        self._signals.pop(task, None)
        return HelperReply([live, self._tasks.pop(task).outcome.result()])

    def signal(self, task: str, name: str) -> HelperReply:
        self._signal(task, name).set()
        return HelperReply()

    def is_folder(self, shell: str, path: str) -> HelperReply:
        return HelperReply(self._shell(shell).is_folder(path))

    def jobs(self, shell: str) -> HelperReply:
        return HelperReply([asdict(job) for job in self._shell(shell).jobs()])

    def stop_job(self, shell: str, job_id: int) -> HelperReply:
        self._shell(shell).stop_job(job_id)
        return HelperReply()

    def keep_jobs(self, shell: str) -> HelperReply:
        """Their logs move out of the helper's folder, which is removed when it quits."""
        kept = []
        for job in self._shell(shell).keep_jobs():
            log = Path(job.log).rename(self._log_dir.parents[1] / f"benthic-{Path(job.log).name}")
            kept.append(asdict(replace(job, log=str(log))))
        return HelperReply(kept)

    def close(self, shell: str) -> HelperReply:
        self._shell(shell).close()
        return HelperReply()

    def close_all(self) -> None:
        for shell in list(self._shells.values()):
            shell.close()

    def _shell(self, name: str, env: dict[str, str] | None = None) -> LocalShell:
        with self._lock:
            if name not in self._shells:
                self._shells[name] = LocalShell({**self.env, **(env or {})}, self._new_log)
            return self._shells[name]

    def _signal(self, task: str, name: str) -> threading.Event:
        with self._lock:
            return self._signals[task].setdefault(name, threading.Event())
