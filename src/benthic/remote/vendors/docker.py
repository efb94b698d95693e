"""Containers, through the `docker` command. Nothing of this machine is mounted in them."""

import secrets
import shutil
import subprocess

from benthic.base.errors import BenthicError
from benthic.remote.options import DEFAULT_IMAGE
from benthic.remote.sandbox import READY_SECONDS, Execution, SandboxGone, VendorSandbox
from benthic.settings.load import Configuration

_PULL_SECONDS = 3600


class DockerSandbox(VendorSandbox):
    folder = "/workspace"

    def __init__(self, settings: Configuration) -> None:
        program = shutil.which("docker", path=settings.launch_env.get("PATH"))
        if program is None:
            raise BenthicError(
                "--sandbox docker needs the docker command. Install Docker, or put it on PATH."
            )
        self._program = program
        self._env = settings.launch_env

    def prepare(self, image: str | None) -> None:
        image = image or DEFAULT_IMAGE
        if self._run("image", "inspect", "--", image).returncode:
            self._check("pull", "--quiet", "--", image, timeout=_PULL_SECONDS)

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        self.id = f"benthic-{secrets.token_hex(6)}"
        options = ["--detach", "--rm", "--init", "--name", self.id, "--entrypoint", "sleep"]
        self._check("run", *options, "--", image or DEFAULT_IMAGE, str(lifetime_seconds))

    def attach(self, sandbox_id: str) -> None:
        self.id = sandbox_id
        try:
            self._check("exec", "--", self.id, "true")
        except OSError as error:
            if "no such container" in str(error).lower():  # its exit code is the same if the daemon is down
                raise SandboxGone from None
            raise

    def stop(self) -> None:
        self._check("rm", "--force", "--volumes", "--", self.id)

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        # By stdin, where other users of this machine can't list it.
        script = f"{{ {command}\n}} </dev/null".encode()
        done = self._run("exec", "--interactive", "--", self.id, "sh", stdin=script, timeout=timeout)
        return Execution((done.stdout + done.stderr).decode(errors="replace"), done.returncode)

    def write(self, path: str, content: bytes) -> None:
        self._check("exec", "--interactive", "--", self.id, "sh", "-c", 'cat > "$0"', path, stdin=content)

    def read(self, path: str) -> bytes:
        return self._check("exec", "--", self.id, "cat", path)

    def _check(self, *arguments: str, stdin: bytes = b"", timeout: int = READY_SECONDS) -> bytes:
        done = self._run(*arguments, stdin=stdin, timeout=timeout)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace"))
        return done.stdout

    def _run(
        self, *arguments: str, stdin: bytes = b"", timeout: int | None = READY_SECONDS
    ) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [self._program, *arguments],
            input=stdin,
            capture_output=True,
            env=self._env,
            timeout=timeout,
            start_new_session=True,  # Ctrl+C is for us to act on
        )
