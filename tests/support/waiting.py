import subprocess
import time


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def pid_in(path):
    """Waits for a command to write a process id there."""
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


def past_midnight():
    """For a test of daily limits, whose counts must not start afresh under it."""
    eventually(lambda: time.time() % 86400 < 86400 - 90, 100)
