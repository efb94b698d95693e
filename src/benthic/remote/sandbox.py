"""All that we ask of a sandbox. Any `SandboxBackendProtocol` object has this shape."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from benthic.base.frozen import frozen

READY_SECONDS = 300


class SandboxResult(Protocol):
    @property
    def output(self) -> str: ...
    @property
    def exit_code(self) -> int | None: ...


class Uploaded(Protocol):
    @property
    def error(self) -> str | None: ...


class Downloaded(Uploaded, Protocol):
    @property
    def content(self) -> bytes | None: ...


class Sandbox(Protocol):
    @property
    def id(self) -> str: ...
    def execute(self, command: str, *, timeout: int | None = None) -> SandboxResult: ...
    def upload_files(self, files: list[tuple[str, bytes]]) -> Sequence[Uploaded]: ...
    def download_files(self, paths: list[str]) -> Sequence[Downloaded]: ...


class AsyncSandbox(Protocol):
    @property
    def id(self) -> str: ...
    async def aexecute(self, command: str, *, timeout: int | None = None) -> SandboxResult: ...


@frozen
class Execution:
    output: str
    exit_code: int | None


@frozen
class Transfer:
    content: bytes | None = None
    error: str | None = None


class SandboxGone(Exception):
    """The vendor itself says so. One that is down or refuses the key must not cost a thread its files."""

    def __init__(self) -> None:
        super().__init__("it has ended, or there is none of that ID")


class VendorSandbox(ABC):
    """The constructor checks keys and starts nothing. Methods fail with the SDK's own exceptions."""

    id: str
    folder: str | None = None  # where to work, if not where the vendor starts commands

    def prepare(self, image: str | None) -> None:  # noqa: B027 - most have nothing to do
        """Slow work that leaves nothing to stop, so that it can be interrupted."""

    @abstractmethod
    def create(self, image: str | None, lifetime_seconds: int) -> None:
        """Set `id` and return as soon as there is something to stop."""

    def wait_until_ready(self) -> None:  # noqa: B027 - most SDKs wait by themselves
        pass

    @abstractmethod
    def attach(self, sandbox_id: str) -> None:
        """Raises `SandboxGone`."""

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def execute(self, command: str, *, timeout: int | None = None) -> Execution: ...

    @abstractmethod
    def write(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[Transfer]:
        for path, content in files:
            self.write(path, content)
        return [Transfer() for _ in files]

    def download_files(self, paths: list[str]) -> list[Transfer]:
        return [Transfer(self.read(path)) for path in paths]
