"""Creates sandboxes and connects to them. For the command line, it also stops its own at any exit."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.remote.channel import vendor_errors
from benthic.remote.connection import Connection, load_setup_script
from benthic.remote.options import SandboxOptions, VendorNeeds, sandbox_config, setup_values
from benthic.remote.sandbox import VendorSandbox
from benthic.remote.vendors import vendor_class
from benthic.settings.load import Settings

Report = Callable[[str], None]
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def open_sandbox(options: SandboxOptions, settings: Settings, report: Report) -> Iterator[Connection]:
    """Enter and leave this in the main thread, where signals arrive. SIGTERM and SIGHUP raise SystemExit."""
    kind = options.kind
    config = sandbox_config(settings, kind)
    script = load_setup_script(options.setup, setup_values(settings)) if options.setup else None
    with ExitStack() as stack:
        stack.enter_context(_handling(_exit, signal.SIGTERM, signal.SIGHUP))
        with vendor_errors(f"connect to {kind}"):
            sandbox = _vendor(kind, settings)
        if options.id:
            with vendor_errors(f"open the {kind} sandbox {one_line(options.id)}"):
                sandbox.attach(options.id)
        else:
            report(f"Starting a sandbox on {kind}.")
            on_created = partial(stack.callback, _stop, sandbox, kind, report)
            create(sandbox, kind, config.image, config.lifetime_minutes * 60, on_created)
        connection = connect(sandbox, kind, None if options.id else sandbox.folder)
        stack.callback(connection.close if options.id else connection.channel.abandon)
        if script:
            given = f", with {', '.join(script.values)}" if script.values else ""
            report(f"Running {script.path} in the sandbox{given}.")
            connection.run_setup(script)
        fate = f"is deleted with its files at exit, or after {config.lifetime_minutes} minutes"
        report(
            f"Working in {one_line(connection.facts.cwd)} in the {kind} sandbox {one_line(sandbox.id)}, "
            f"which {'will be left running' if options.id else fate}."
        )
        yield connection


def create(
    sandbox: VendorSandbox, kind: str, image: str | None, seconds: int, on_created: Callable[[], object]
) -> None:
    """Create a sandbox. No signal comes between that and `on_created`, which must see to its end."""
    with vendor_errors(f"prepare the {kind} sandbox"):
        sandbox.prepare(image)
    with _signals_held():
        with vendor_errors(f"create the {kind} sandbox"):
            sandbox.create(image, seconds)
        on_created()


def connect(sandbox: VendorSandbox, kind: str, folder: str | None) -> Connection:
    """Wait for a sandbox to be ready, and start our helper in it."""
    with vendor_errors(f"start the {kind} sandbox"):
        sandbox.wait_until_ready()
    return Connection(sandbox, kind, folder)


def _vendor(kind: str, settings: Settings) -> VendorSandbox:
    try:
        return vendor_class(kind)(settings)
    except ImportError as error:
        raise BenthicError(
            f"--sandbox {kind} needs the {kind} extra ({error}). In Benthic's source folder, run: "
            f"uv tool install --reinstall '.[{kind}]' (or pip install '.[{kind}]')"
        ) from None
    except VendorNeeds as needs:
        raise BenthicError(
            f"--sandbox {kind} needs {needs.what}. Set it in your shell, or in ~/.deepagents/.env."
        ) from None


def _stop(sandbox: VendorSandbox, kind: str, report: Report) -> None:
    with _signals_held():
        try:
            with vendor_errors(f"stop the {kind} sandbox {sandbox.id}"):
                sandbox.stop()
        except BenthicError as error:
            report(f"{error} Stop it yourself, or it may run until its lifetime is over.")
        else:
            report(f"Stopped the {kind} sandbox {one_line(sandbox.id)}.")


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


@contextmanager
def _signals_held() -> Iterator[None]:
    """A request that is cut off could leave a sandbox whose ID we never learn. The third signal insists."""
    held: list[int] = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(number)
        if len(held) >= 3:
            raise KeyboardInterrupt

    with _handling(hold, *_SIGNALS):
        yield
    if held:
        raise KeyboardInterrupt if held[0] == signal.SIGINT else SystemExit(128 + held[0])


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], None], *numbers: int) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
