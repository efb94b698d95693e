"""Sessions of Amazon Bedrock AgentCore's code interpreter."""

import base64
import secrets
import shlex
from typing import TYPE_CHECKING

import boto3
from botocore.config import Config

from benthic.remote.options import VendorNeeds
from benthic.remote.sandbox import READY_SECONDS, Execution, SandboxGone, VendorSandbox
from benthic.settings.load import Configuration

if TYPE_CHECKING:
    from types_boto3_bedrock_agentcore.client import BedrockAgentCoreClient
    from types_boto3_bedrock_agentcore.literals import ToolNameType
    from types_boto3_bedrock_agentcore.type_defs import CodeInterpreterResultTypeDef, ToolArgumentsTypeDef

_BUILT_IN = "aws.codeinterpreter.v1"


class AgentCoreSandbox(VendorSandbox):
    def __init__(self, settings: Configuration) -> None:
        session = boto3.Session(
            aws_access_key_id=settings.variable("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=settings.variable("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=settings.variable("AWS_SESSION_TOKEN"),
            region_name=settings.variable("AWS_REGION", "AWS_DEFAULT_REGION"),
            profile_name=settings.variable("AWS_PROFILE"),
        )
        if not session.region_name:
            raise VendorNeeds("AWS_REGION")
        if session.get_credentials() is None:
            raise VendorNeeds("AWS_PROFILE, or AWS_ACCESS_KEY_ID with AWS_SECRET_ACCESS_KEY")
        self._client: BedrockAgentCoreClient = session.client(
            "bedrock-agentcore",
            endpoint_url=settings.variable("AWS_ENDPOINT_URL_BEDROCK_AGENTCORE"),
            config=Config(read_timeout=READY_SECONDS),
        )
        self._interpreter = _BUILT_IN

    def create(self, image: str | None, lifetime_seconds: int) -> None:
        self._interpreter = image or _BUILT_IN
        session = self._client.start_code_interpreter_session(
            codeInterpreterIdentifier=self._interpreter,
            name="benthic",
            sessionTimeoutSeconds=lifetime_seconds,
        )
        self._session = session["sessionId"]
        self.id = f"{image}/{self._session}" if image else self._session

    def attach(self, sandbox_id: str) -> None:
        interpreter, _, self._session = sandbox_id.rpartition("/")
        self.id, self._interpreter = sandbox_id, interpreter or _BUILT_IN
        try:
            session = self._client.get_code_interpreter_session(
                codeInterpreterIdentifier=self._interpreter, sessionId=self._session
            )
        except self._client.exceptions.AccessDeniedException:
            return  # a role may run commands without leave to look
        except self._client.exceptions.ResourceNotFoundException:
            raise SandboxGone from None
        if session["status"] == "TERMINATED":
            raise SandboxGone

    def stop(self) -> None:
        self._client.stop_code_interpreter_session(
            codeInterpreterIdentifier=self._interpreter, sessionId=self._session
        )

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        result = self._invoke("executeCommand", {"command": command})
        done = result.get("structuredContent", {})
        return Execution(
            done.get("stdout", "") + done.get("stderr", "") or _text(result), done.get("exitCode")
        )

    # The file calls take only paths within the folder that commands start in.
    def write(self, path: str, content: bytes) -> None:
        staged = f".benthic-{secrets.token_hex(8)}"
        result = self._invoke("writeFiles", {"content": [{"path": staged, "blob": content}]})
        if result.get("isError"):
            raise OSError(_text(result))
        self._check(f"mv {staged} {shlex.quote(path)} || {{ rm -f {staged}; false; }}")

    def read(self, path: str) -> bytes:
        staged = f".benthic-{secrets.token_hex(8)}"
        self._check(f"base64 < {shlex.quote(path)} > {staged}")
        try:
            result = self._invoke("readFiles", {"paths": [staged]})
        finally:
            self._check(f"rm -f {staged}")
        for block in result["content"]:
            if resource := block.get("resource"):  # as text or as bytes, whichever the service takes it for
                return base64.b64decode(resource.get("blob") or resource.get("text", ""))
        raise OSError(_text(result))

    def _check(self, command: str) -> None:
        if (done := self.execute(command)).exit_code:
            raise OSError(done.output)

    def _invoke(
        self, name: "ToolNameType", arguments: "ToolArgumentsTypeDef"
    ) -> "CodeInterpreterResultTypeDef":
        response = self._client.invoke_code_interpreter(
            codeInterpreterIdentifier=self._interpreter,
            sessionId=self._session,
            name=name,
            arguments=arguments,
        )
        return [event["result"] for event in response["stream"] if "result" in event][-1]


def _text(result: "CodeInterpreterResultTypeDef") -> str:
    return "".join(block.get("text", "") for block in result["content"])
