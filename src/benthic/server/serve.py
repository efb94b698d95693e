"""Runs a server in this process until it is told to stop."""

import asyncio
import gc
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import uvloop
from prometheus_client import start_http_server
from starlette.routing import BaseRoute
from starlette.types import ASGIApp

from benthic.base.errors import BenthicError
from benthic.db.engines import postgres_url
from benthic.server.api.app import build_app
from benthic.server.application import load_application
from benthic.server.backends.sqlite import claim_folder, sqlite_backend
from benthic.server.options import PRIVATE_HOSTS_VARIABLE, ServeOptions
from benthic.server.records.settings import RecordSettings
from benthic.server.sdk_compat import connect_local_clients
from benthic.server.services import ServerServices
from benthic.web import logs
from benthic.web.serving import GracefulServer, is_exposed, listen, url_of

EXIT_SECONDS = 2.0


def announce(url: str) -> None:
    print(f"Serving on {url}", flush=True)


def serve(
    options: ServeOptions,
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
    with listener or listen(options.host, options.port) as listening, ExitStack() as stack:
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


def _open(options: ServeOptions, folder: Path, data: Path, stack: ExitStack) -> ServerServices:
    stack.enter_context(claim_folder(data, shared=options.standby or bool(options.database_url)))
    # Before the app is imported, for one that keeps files or tables of its own beside the server's.
    os.environ["BENTHIC_SERVER_DATA"] = str(data)
    if options.database_url:
        postgres_url(options.database_url)
        os.environ.setdefault("MDA_DATABASE_URL", options.database_url)
    inherited = os.environ.get("BENTHIC_DATABASE_URL")
    # Likewise, so that the app's own `env` can't widen it.
    private_hosts = os.environ.get(PRIVATE_HOSTS_VARIABLE, "").replace(",", " ").split()
    application = load_application(folder)
    if options.database_url:
        from benthic.server.backends.postgres import postgres_backend

        opening = postgres_backend(options.database_url, application.store_index, application.store_ttl)
    elif os.environ.get("BENTHIC_DATABASE_URL") not in (inherited, ""):
        raise BenthicError("Set BENTHIC_DATABASE_URL in the server's environment, not in the app's .env.")
    else:
        opening = sqlite_backend(data, application.store_index, application.store_ttl)
    recording = RecordSettings.read(options.revision)
    services = ServerServices(application, stack.enter_context(opening), private_hosts, recording)
    stack.callback(services.close_engine)
    if options.metrics_port is not None:
        try:
            start_http_server(options.metrics_port, options.host)
        except (OSError, OverflowError) as error:
            raise BenthicError(f"Can't serve metrics: {error}. Pass another --metrics-port.") from error
    return services


async def _serve(
    options: ServeOptions,
    services: ServerServices,
    routes: Sequence[BaseRoute],
    listener: socket.socket,
    on_ready: Callable[[str], object],
) -> None:
    if is_exposed(listener) and not services.application.auth:
        logs.log("the app has no auth: whoever reaches this address can use it", level=logging.WARNING)
    await services.prepare()
    app = build_app(services, routes, [options.host, *options.allowed_hosts], options.allowed_origins)
    services.webhooks.app = app.app
    connect_local_clients(app.app)
    server = _Server(app, services, options, lambda: on_ready(url_of(listener)))
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, server.promoted.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, services.runner.retire)
    await server.serve([listener])
    await asyncio.to_thread(services.records.close)
    # Python would wait for ever for a node that is stuck in a worker thread. Its run is parked already.
    deadline = threading.Timer(EXIT_SECONDS, os._exit, [1 if server.failure else 0])
    deadline.daemon = True
    deadline.start()
    await services.close()
    if server.failure:
        raise server.failure


class _Server(GracefulServer):
    """Lets runs end before their clients' connections are closed."""

    def __init__(
        self, app: ASGIApp, services: ServerServices, options: ServeOptions, ready: Callable[[], object]
    ) -> None:
        super().__init__(app, lifespan="on")
        self._services = services
        self._options = options
        self.failure: BenthicError | None = None
        self.promoted = asyncio.Event()
        self._ready = ready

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
