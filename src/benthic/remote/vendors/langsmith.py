"""LangSmith sandboxes. The SDK is one that we always depend on."""

import re

from langsmith.sandbox import ResourceNotFoundError, Sandboxes

from benthic.remote.options import require_key
from benthic.remote.sandbox import READY_SECONDS, Execution, SandboxGone, VendorSandbox
from benthic.sdk_clients import langsmith_client
from benthic.settings.load import Configuration

_CLOUD = "https://api.smith.langchain.com"
_DELETE_AFTER_STOP_SECONDS = 3600


class LangSmithSandbox(VendorSandbox):
    def __init__(self, settings: Configuration) -> None:
        names = ("LANGSMITH_SANDBOX_API_KEY", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
        key = require_key(settings, *names)
        endpoint = (settings.variable("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT") or _CLOUD).rstrip("/")
        root = re.sub(r"/api(/v1)?$", "", endpoint)
        carrier = langsmith_client(
            api_url=root, api_key=key, auto_batch_tracing=False, disable_prompt_cache=True
        )
        self._client = Sandboxes(api_endpoint=f"{root}/api/v2/sandboxes", api_key=key, client=carrier)
        self._snapshot = settings.variable("LANGSMITH_SANDBOX_SNAPSHOT_ID", "LANGSMITH_SANDBOX_SNAPSHOT_NAME")

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        self._box = self._client.create_sandbox(
            snapshot=image or self._snapshot,
            wait_for_ready=False,
            idle_ttl_seconds=lifetime_seconds,  # LangSmith limits only idle time
            delete_after_stop_seconds=_DELETE_AFTER_STOP_SECONDS,
        )
        self.id = self._box.name

    def attach(self, sandbox_id: str) -> None:
        try:
            self._box = self._client.get_sandbox(sandbox_id)
        except ResourceNotFoundError:
            raise SandboxGone from None
        self.id = self._box.name

    def wait_until_ready(self) -> None:
        if self._box.status == "stopped":
            self._box.start(timeout=READY_SECONDS)
        elif self._box.status != "ready":
            self._box = self._client.wait_for_sandbox(self.id, timeout=READY_SECONDS)

    def stop(self) -> None:
        self._client.delete_sandbox(self.id)

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        done = self._box.run(command, timeout=timeout or READY_SECONDS)
        return Execution(done.stdout + done.stderr, done.exit_code)

    def write(self, path: str, content: bytes) -> None:
        self._box.write(path, content)

    def read(self, path: str) -> bytes:
        return self._box.read(path)
