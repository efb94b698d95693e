"""Modal sandboxes."""

import modal
from modal.exception import AuthError, NotFoundError

from benthic.remote.options import DEFAULT_IMAGE, VendorNeeds
from benthic.remote.sandbox import Execution, SandboxGone, VendorSandbox
from benthic.settings.load import Configuration


class ModalSandbox(VendorSandbox):
    folder = "/workspace"

    def __init__(self, settings: Configuration) -> None:
        token_id, secret = settings.variable("MODAL_TOKEN_ID"), settings.variable("MODAL_TOKEN_SECRET")
        if token_id and secret:
            self._client = modal.Client.from_credentials(token_id, secret)
        elif token_id or secret:
            raise VendorNeeds("both MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, and has only half of a token")
        else:
            try:
                self._client = modal.Client.from_env()  # what `modal setup` saved
            except AuthError:
                raise VendorNeeds(
                    "a token: run `modal setup`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"
                ) from None

    def prepare(self, image: str | None) -> None:
        self._app = modal.App.lookup("benthic", client=self._client, create_if_missing=True)
        self._image = modal.Image.from_registry(image or DEFAULT_IMAGE).build(self._app)

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        self._box = modal.Sandbox.create(
            "sleep",
            str(lifetime_seconds),
            app=self._app,
            image=self._image,
            timeout=lifetime_seconds,
            client=self._client,
        )
        self.id = self._box.object_id

    def attach(self, sandbox_id: str) -> None:
        try:
            self._box = modal.Sandbox.from_id(sandbox_id, client=self._client)
            if self._box.poll() is not None:
                raise SandboxGone
        except NotFoundError:
            raise SandboxGone from None
        self.id = sandbox_id

    def stop(self) -> None:
        self._box.terminate()

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        process = self._box.exec("sh", "-c", f"exec 2>&1; {command}", timeout=timeout)
        return Execution(process.stdout.read(), process.wait())

    def write(self, path: str, content: bytes) -> None:
        self._box.filesystem.write_bytes(content, path)

    def read(self, path: str) -> bytes:
        return self._box.filesystem.read_bytes(path)
