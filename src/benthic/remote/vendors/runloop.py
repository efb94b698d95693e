"""Runloop devboxes."""

from runloop_api_client import NotFoundError, Runloop, omit
from runloop_api_client.lib.polling import PollingConfig

from benthic.remote.options import require_key
from benthic.remote.sandbox import READY_SECONDS, Execution, SandboxGone, VendorSandbox
from benthic.sdk_clients import httpx_client
from benthic.settings.load import Configuration


class RunloopSandbox(VendorSandbox):
    def __init__(self, settings: Configuration) -> None:
        key = require_key(settings, "RUNLOOP_API_KEY")
        url, http = settings.variable("RUNLOOP_BASE_URL"), httpx_client(follow_redirects=True)
        self._devboxes = Runloop(bearer_token=key, base_url=url, http_client=http).devboxes

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        self.id = self._devboxes.create(
            blueprint_name=image or omit, launch_parameters={"keep_alive_time_seconds": lifetime_seconds}
        ).id

    def attach(self, sandbox_id: str) -> None:
        try:
            devbox = self._devboxes.retrieve(sandbox_id)
        except NotFoundError:
            raise SandboxGone from None
        if devbox.status in ("shutdown", "failure"):
            raise SandboxGone
        self.id = devbox.id

    def wait_until_ready(self) -> None:
        self._devboxes.await_running(self.id, polling_config=PollingConfig(timeout_seconds=READY_SECONDS))

    def stop(self) -> None:
        self._devboxes.shutdown(self.id)

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        done = self._devboxes.execute_and_await_completion(
            self.id, command=command, polling_config=PollingConfig(timeout_seconds=timeout)
        )
        return Execution((done.stdout or "") + (done.stderr or ""), done.exit_status)

    def write(self, path: str, content: bytes) -> None:
        self._devboxes.upload_file(self.id, path=path, file=content)

    def read(self, path: str) -> bytes:
        return self._devboxes.download_file(self.id, path=path).read()
