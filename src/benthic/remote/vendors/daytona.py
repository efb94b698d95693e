"""Daytona sandboxes, through version 2 of its API."""

from daytona import DEFAULT_V2_API_URL, V0_API_URL, Daytona, DaytonaConfig
from daytona.v2 import GoneError, LifecyclePolicyOptions, NotFoundError, SandboxEventsConfig

from benthic.base.errors import BenthicError
from benthic.remote.options import require_key
from benthic.remote.sandbox import READY_SECONDS, Execution, SandboxGone, VendorSandbox
from benthic.settings.load import Configuration


class DaytonaSandbox(VendorSandbox):
    def __init__(self, settings: Configuration) -> None:
        key = require_key(settings, "DAYTONA_API_KEY")
        # The SDK would pass over any other address, and send the key to Daytona Cloud.
        meant = (settings.variable("DAYTONA_V2_API_URL", "DAYTONA_API_URL") or V0_API_URL).rstrip("/")
        if meant not in (V0_API_URL, DEFAULT_V2_API_URL) and not settings.launch_env.get(
            "DAYTONA_V2_API_URL"
        ):
            raise BenthicError(
                "Daytona's SDK takes an address only from an exported DAYTONA_V2_API_URL. Export that, or "
                "remove DAYTONA_API_URL and DAYTONA_V2_API_URL to use Daytona Cloud."
            )
        self._client = Daytona(DaytonaConfig(api_key=key, events=SandboxEventsConfig(enabled=False))).v2
        self._snapshot = settings.variable("DAYTONA_SANDBOX_SNAPSHOT_ID", "DAYTONA_SANDBOX_SNAPSHOT_NAME")

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        policy = LifecyclePolicyOptions(timeout_seconds=lifetime_seconds, on_timeout="delete")
        if self._snapshot and not image:
            self._box = self._client.create_from_snapshot(
                self._snapshot, lifecycle_policy=policy, wait_seconds=0
            )
        else:
            self._box = self._client.create(image, lifecycle_policy=policy, wait_seconds=0)
        self.id = self._box.id

    def attach(self, sandbox_id: str) -> None:
        try:
            self._box = self._client.get(sandbox_id)
        except (NotFoundError, GoneError):
            raise SandboxGone from None
        if self._box.state in ("destroying", "destroyed"):
            raise SandboxGone
        self.id = self._box.id

    def wait_until_ready(self) -> None:
        if self._box.state == "stopped":
            self._box.start(timeout=READY_SECONDS)
        elif self._box.state == "paused":
            self._box.resume(timeout=READY_SECONDS)
        else:
            self._box.wait(timeout=READY_SECONDS)

    def stop(self) -> None:
        self._box.delete()

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        done = self._box.exec(command, timeout=timeout)
        return Execution(done.stdout + done.stderr, done.exit_code)

    def write(self, path: str, content: bytes) -> None:
        self._box.fs.write_bytes(path, content)

    def read(self, path: str) -> bytes:
        return self._box.fs.read_bytes(path)
