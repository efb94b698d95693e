"""What every control route goes through: who is calling, and whether what they sent is valid.

Fields of LangSmith's that mean nothing here are passed over.

"""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, RootModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benthic.host import protocol
from benthic.host.running.deployment import HostServices
from benthic.host.running.registry import Deployments
from benthic.host.store import accounts
from benthic.host.store.database import HostStore
from benthic.web.errors import Forbidden, Invalid, NotFound, TooLarge, Unauthenticated
from benthic.web.routing import MB, describe, parse_json, read_body, reply

COOKIE = "mda_session"
DASHBOARD = "/o/"
SIGNED_OUT = "You are signed out. Reload the page to sign in."
Handler = Callable[..., Any]
MAX_SECRET_BYTES, MAX_SECRETS_BYTES = 64 * 1024, 256 * 1024


@dataclass(frozen=True)
class ControlCall:
    request: Request
    services: HostServices
    deployed: Deployments
    workspace: str
    only_repo: str | None = None  # a revision may use its own repo and its callers', and nothing else

    @property
    def base_url(self) -> str:
        """The host as this caller reached it."""
        return f"{self.request.url.scheme}://{self.request.url.netloc}"


async def authenticate(request: Request) -> ControlCall:
    services, deployed = request.app.state.services, request.app.state.deployed
    if request.scope["path"].startswith(DASHBOARD):
        refuse_other_sites(request)
        if not (workspace := await signed_in_to(request)):
            raise Unauthenticated(SIGNED_OUT)
        return ControlCall(request, services, deployed, workspace)
    key = request.headers.get("x-api-key", "")
    if scope := services.hub_keys.get(key):
        return ControlCall(request, services, deployed, *scope)
    if not (workspace := await services.store.run(accounts.workspace_of_key, key)):
        raise Unauthenticated("Send a key of this host as x-api-key. `mda host keys create` makes one.")
    if request.headers.get("x-tenant-id", workspace) != workspace:
        raise Forbidden(f"This key belongs to the workspace {workspace}, and not to the tenant id you gave.")
    return ControlCall(request, services, deployed, workspace)


def cookie_name(request: Request) -> str:
    """A browser shares cookies between the ports of a machine, so each host's has a name of its own."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"{COOKIE}_{port}" if port.isdecimal() else COOKIE


async def signed_in_to(request: Request) -> str | None:
    """The workspace of the request's session, while that lasts."""
    store: HostStore = request.app.state.services.store
    return await store.run(accounts.workspace_of_session, request.cookies.get(cookie_name(request), ""))


def refuse_other_sites(request: Request) -> None:
    """SameSite lets the cookie go with a request from another port of the same machine."""
    origin, host = request.headers.get("origin"), request.headers.get("host")
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        raise Forbidden("Other sites may not call the dashboard.")


async def input_of(request: Request, megabytes: int = 1) -> Any:
    """The query and the JSON body, as one."""
    sent = parse_json(await read_body(request, megabytes * MB) or b"{}")
    return dict(request.query_params) | sent if isinstance(sent, dict) else sent


class ControlRoutes(list[Route]):
    def on(
        self, method: str, *paths: str, for_revisions: bool = False, megabytes: int = 1
    ) -> Callable[[Handler], Handler]:
        """A handler's `body` is filled from the request. One that isn't async runs in a thread."""

        def register(handler: Handler) -> Handler:
            model = inspect.get_annotations(handler).get("body")

            async def respond(request: Request) -> Response:
                call, arguments = await authenticate(request), dict(request.path_params)
                if call.only_repo and not for_revisions:
                    raise Forbidden("A revision's key opens only its own part of the hub.")
                if not all(text.isprintable() for text in arguments.values()):
                    raise NotFound("Path", ascii(request.scope["path"]))
                try:
                    if model:
                        arguments["body"] = model.model_validate(await input_of(request, megabytes))
                except ValidationError as error:
                    raise Invalid(describe(error)) from None
                if inspect.iscoroutinefunction(handler):
                    return _response(await handler(call, **arguments))
                return await asyncio.to_thread(lambda: _response(handler(call, **arguments)))

            self.extend(Route(path, respond, methods=[method]) for path in paths)
            return handler

        return register


def _response(answer: Any) -> Response:
    return answer if isinstance(answer, Response) else reply(answer, headers={"cache-control": "no-store"})


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must be text, with no NUL character")
    return text


def _file_path(path: str) -> str:
    if len(path) > 1024 or not path.isprintable() or {"", ".", ".."} & set(path.split("/")):
        raise ValueError("must be a plain relative path of up to 1,024 characters")
    return path


Text = Annotated[str, AfterValidator(_without_nul)]
Variable = Annotated[str, Field(pattern=f"^{protocol.VARIABLE.pattern}$")]


class ListQuery(BaseModel):
    limit: int = Field(20, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class DeploymentSearch(ListQuery):
    name: Text | None = None
    name_contains: Text = ""


class SecretInput(BaseModel):
    name: Variable
    value: Text


class WithSecrets(BaseModel):
    secrets: list[SecretInput] | None = None

    def values(self) -> dict[str, str]:
        given = {each.name: each.value for each in self.secrets or ()}
        return within_limits({name: value for name, value in given.items() if not protocol.is_reserved(name)})


def within_limits(secrets: Mapping[str, str]) -> dict[str, str]:
    """They must fit in a process's environment."""
    sizes = {name: len(value.encode()) for name, value in secrets.items()}
    if large := [name for name, size in sizes.items() if size > MAX_SECRET_BYTES]:
        raise TooLarge(f"The secret {large[0]} is larger than {MAX_SECRET_BYTES // 1024} kB.")
    if sum(len(name) + size for name, size in sizes.items()) > MAX_SECRETS_BYTES:
        raise TooLarge(f"The secrets are larger than {MAX_SECRETS_BYTES // 1024} kB together.")
    return dict(secrets)


class SourceConfig(BaseModel):
    deployment_type: Literal["dev", "prod"] = "dev"


class DeploymentCreate(WithSecrets):
    name: str = Field(pattern=f"^{protocol.NAME.pattern}$", max_length=protocol.MAX_NAME)
    source: Literal["internal_source"] = "internal_source"
    source_config: SourceConfig = SourceConfig()


class RevisionConfig(BaseModel):
    source_tarball_path: str = Field(pattern="^[0-9a-f]{32}$")
    langgraph_config_path: Literal["langgraph.json"] = "langgraph.json"


class DeploymentPatch(WithSecrets):
    source_revision_config: RevisionConfig | None = None


class WorkspaceSecret(BaseModel):
    key: Variable
    value: Text | None  # None deletes


class WorkspaceSecrets(RootModel[list[WorkspaceSecret]]):
    pass


class RepoDetails(BaseModel):
    description: Text | None = None
    readme: Text | None = None
    tags: list[Text] = []
    is_public: Literal[False] | None = None  # workspaces don't see each other


class RepoCreate(RepoDetails):
    repo_handle: str = Field(pattern="^[a-z][a-z0-9_-]*$", max_length=200)
    repo_type: Literal["agent", "skill"] = "agent"


class RepoSearch(ListQuery):
    repo_type: Text | None = None
    query: Text = ""
    is_public: bool = False
    is_archived: bool = False


class Reading(BaseModel):
    commit: Text | None = None


class File(BaseModel):
    type: Literal["file"] = "file"
    content: Text


class Commit(BaseModel):
    files: dict[Annotated[str, AfterValidator(_file_path)], File | None]
    parent_commit: Text | None = Field(None, min_length=8, max_length=64)
