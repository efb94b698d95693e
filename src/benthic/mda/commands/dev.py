import argparse
import signal
import socket
import sys
import threading
import time
import webbrowser

from benthic.base.console import say, warn
from benthic.mda.compiler.folders import claim_build
from benthic.mda.compiler.project import find_root
from benthic.mda.dev.supervisor import Supervisor
from benthic.web.serving import is_exposed, listen, url_of


def run(args: argparse.Namespace) -> int:
    root = find_root(args.path)
    with claim_build(root), listen(args.hostname, args.port) as listener:
        url = _announce(listener)
        wants_browser = args.browser

        def on_ready(assistant: str) -> None:
            nonlocal wants_browser
            say(f"{time.strftime('%H:%M:%S')} {assistant} is ready at {url}")
            if wants_browser:  # some browsers don't return until they are closed
                threading.Thread(target=_open_browser, args=(url,), daemon=True).start()
            wants_browser = False

        ending = [
            number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL
        ]
        for number in ending:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
        try:
            Supervisor(root, args.hostname, listener, reload=not args.no_reload).run(on_ready)
        finally:
            for number in ending:
                signal.signal(number, signal.SIG_DFL)


def _announce(listener: socket.socket) -> str:
    if is_exposed(listener):
        address = listener.getsockname()[0]
        warn(f"warning: other machines can reach {address}, and with it this agent and its tools.")
    url = url_of(listener)
    say(f"Chat page and API: {url}  (Ctrl+C stops)")
    return url


def _open_browser(url: str) -> None:
    if not webbrowser.open(url):
        warn(f"note: no browser could be started. Open {url} yourself.")
