import argparse
import ipaddress
import os
import signal
import socket
import sys
import threading
import time
import webbrowser

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.mda.compiler.folders import claim_build
from benthic.mda.compiler.project import find_root
from benthic.mda.dev.supervisor import Supervisor


def run(args: argparse.Namespace) -> int:
    root = find_root(args.path)
    with claim_build(root), _listen(args.hostname, args.port) as listener:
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


def _listen(hostname: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (hostname, port), family=socket.AF_INET6 if ":" in hostname else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise BenthicError(
            f"Can't listen on {hostname}:{port}: {cause}. Pass another --port or --hostname."
        ) from error


def _announce(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if not address.is_loopback:
        warn(f"warning: other machines can reach {host}, and with it this agent and its tools.")
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    url = f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"
    say(f"Chat page and API: {url}  (Ctrl+C stops)")
    return url


def _open_browser(url: str) -> None:
    if not webbrowser.open(url):
        warn(f"note: no browser could be started. Open {url} yourself.")
