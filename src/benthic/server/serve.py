"""Runs a server in this process until it is told to stop."""

import asyncio
import gc
import ipaddress
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any

import uvicorn
import uvloop
from prometheus_client import start_http_server
from starlette.routing import BaseRoute

from benthic.base.errors import BenthicError
from benthic.db.postgres import postgres_url
from benthic.server.api.app import build_app, connect_local_clients
from benthic.server.application import load_application
from benthic.server.backends.sqlite import locked, open_sqlite
from benthic.server.options import Options
from benthic.server.services import Services
from benthic.web import logs

EXIT_SECONDS = 2.0
# Longer than proxies and clients keep an idle connection, so that none sends on one as we close it.
KEEP_ALIVE_SECONDS = 125


def announce(url: str) -> None:
    print(f"Serving on {url}", flush=True)


def serve(
    options: Options,
    *,
    routes: Sequence[BaseRoute] = (),
    listener: socket.socket | None = None,
    on_ready: Callable[[str], object] = announce,
) -> None:
    """The process is the server's: it exits within `EXIT_SECONDS` of the end of serving.

    `routes` come before the API's, and are not authenticated. `listener` replaces the port.
    """
    folder = options.app.resolve()
    if not (folder / "langgraph.json").is_file():
        raise BenthicError(f"There is no langgraph.json in {folder}. Name a LangGraph app or a build.")
    logs.configure(options.log_format, options.log_level)
    with listener or _listen(options) as listening, ExitStack() as stack:
        services = _open(options, folder, options.data_folder, stack)
        # What is loaded by now stays, so the collector need not go through it again and again.
        gc.freeze()
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            serving = runner.get_loop().create_task(_serve(options, services, routes, listening, on_ready))
            # A node that calls sys.exit() stops the event loop on its way to failing its run.
            while not serving.done():
                with suppress(SystemExit):
                    runner.get_loop().run_until_complete(serving)
            serving.result()


def _open(options: Options, folder: Path, data: Path, stack: ExitStack) -> Services:
    stack.enter_context(locked(data, shared=options.standby or bool(options.database_url)))
    # Before the app is imported, for one that keeps files or tables of its own beside the server's.
    os.environ["BENTHIC_SERVER_DATA"] = str(data)
    if options.database_url:
        postgres_url(options.database_url)
        os.environ.setdefault("MDA_DATABASE_URL", options.database_url)
    inherited = os.environ.get("BENTHIC_DATABASE_URL")
    application = load_application(folder)
    if options.database_url:
        from benthic.server.backends.postgres import open_postgres

        opening = open_postgres(options.database_url, application.store_index, application.store_ttl)
    elif os.environ.get("BENTHIC_DATABASE_URL") not in (inherited, ""):
        raise BenthicError("Set BENTHIC_DATABASE_URL in the server's environment, not in the app's .env.")
    else:
        opening = open_sqlite(data, application.store_index, application.store_ttl)
    services = Services(application, stack.enter_context(opening))
    stack.callback(services.close_engine)
    if options.metrics_port is not None:
        try:
            start_http_server(options.metrics_port, options.host)
        except (OSError, OverflowError) as error:
            raise BenthicError(f"Can't serve metrics: {error}. Pass another --metrics-port.") from error
    return services


def _listen(options: Options) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        return socket.create_server((options.host, options.port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (while")[0]
        raise BenthicError(
            f"Can't listen on {options.host}:{options.port}: {cause}. Pass another --port or --hostname."
        ) from error


def _describe(listener: socket.socket) -> tuple[str, bool]:
    """Its URL, and whether other machines can reach it."""
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()}", False
    address, port = listener.getsockname()[:2]
    host = f"[{address}]" if ":" in address else address
    return f"http://{host}:{port}", not ipaddress.ip_address(address).is_loopback


async def _serve(
    options: Options,
    services: Services,
    routes: Sequence[BaseRoute],
    listener: socket.socket,
    on_ready: Callable[[str], object],
) -> None:
    url, is_exposed = _describe(listener)
    if is_exposed and not services.application.auth:
        logs.log("the app has no auth: whoever reaches this address can use it", level=logging.WARNING)
    await services.prepare()
    app = build_app(services, routes, [options.host, *options.allowed_hosts])
    connect_local_clients(app)
    config = uvicorn.Config(
        app,
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    server = _Server(config, services, options, lambda: on_ready(url))
    handlers = {
        signal.SIGINT: server.ask_to_stop,
        signal.SIGTERM: server.ask_to_stop,
        signal.SIGUSR1: server.promoted.set,
        signal.SIGUSR2: services.runner.retire,
    }
    for number, handler in handlers.items():
        asyncio.get_running_loop().add_signal_handler(number, handler)
    await server.serve([listener])
    # Python would wait for ever for a node that is stuck in a worker thread. Its run is parked already.
    deadline = threading.Timer(EXIT_SECONDS, os._exit, [1 if server.failure else 0])
    deadline.daemon = True
    deadline.start()
    await services.close()
    if server.failure:
        raise server.failure


class _Server(uvicorn.Server):
    """Lets runs end before their clients' connections are closed."""

    def __init__(
        self, config: uvicorn.Config, services: Services, options: Options, ready: Callable[[], object]
    ) -> None:
        super().__init__(config)
        self._services = services
        self._options = options
        self.failure: BenthicError | None = None
        self.promoted = asyncio.Event()
        self._ready = ready

    def capture_signals(self) -> Any:
        return nullcontext()

    def ask_to_stop(self) -> None:
        if self.should_exit:
            os._exit(1)  # asked twice; runs recover as they do from a crash
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().startup(sockets)
        except SystemExit:  # how uvicorn reports a failed lifespan
            self.failure = BenthicError(
                "The lifespan of the app's custom routes failed. The log has the cause."
            )
            self.should_exit = True
        # Only now, as graphs may need what the app's own lifespan sets up.
        if self.started and (self._options.standby or await self._activate()):
            self._ready()

    async def _activate(self) -> bool:
        try:
            await self._services.activate()
        except BenthicError as error:
            self.failure, self.should_exit = error, True
        return not self.failure

    async def on_tick(self, counter: int) -> bool:
        if self.promoted.is_set() and not self.should_exit:
            self.promoted.clear()
            if await self._activate():
                with suppress(BrokenPipeError):
                    print("Active", flush=True)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        deadline = time.monotonic() + self._options.grace
        for listening in self.servers:
            listening.close()
        await self._services.stop(self._options.grace)
        self.config.timeout_graceful_shutdown = max(2, round(deadline - time.monotonic()))
        await super().shutdown(sockets)
