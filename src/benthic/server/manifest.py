"""The keys of `langgraph.json`. A key that no model here has is one that the server ignores, and names."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, field_validator

from benthic.server.allowances import Limits, read_limits
from benthic.web.routing import Json

# These say how to build an image or install the app, which is done by the time that a server starts.
BUILD_KEYS = {
    "_INTERNAL_docker_tag",
    "api_version",
    "base_image",
    "dockerfile_lines",
    "image_distro",
    "keep_pkg_tools",
    "node_version",
    "pip_config_file",
    "pip_installer",
    "python_version",
    "source",
}
READ_BY_BUILDS = {"node_version", "python_version"}
NO_ENCRYPTION = "this server can't encrypt what it stores. Encrypt its disk or database instead"
_ALWAYS_TRUE = ("disable_a2a", "disable_ui", "disable_studio_auth")
_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie", "x-api-key", "*secret*", "*token*")


class Protective(BaseModel):
    """A table whose keys protect something, so that a misspelt one stops the server."""

    model_config = ConfigDict(extra="forbid")


class Cors(BaseModel):
    allow_origins: list[str] = []
    allow_origin_regex: str | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HeaderChoice(Protective):
    includes: list[str] | None = None
    excludes: list[str] | None = None
    include: list[str] | None = None  # LangGraph's docs spell them both ways
    exclude: list[str] | None = None

    def takes(self, header: str) -> bool:
        """A header that holds a credential is taken only by its exact name, never by a pattern."""
        wanted = [pattern.lower() for pattern in (*(self.includes or ()), *(self.include or ()))]
        barred = [*(self.excludes or ()), *(self.exclude or ())]
        barred += () if header in wanted else _CREDENTIAL_HEADERS
        return any(fnmatchcase(header, pattern) for pattern in wanted) and not any(
            fnmatchcase(header, pattern.lower()) for pattern in barred
        )


class Http(BaseModel):
    app: str | None = None
    enable_custom_route_auth: bool = False
    cors: Cors | None = None
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False
    disable_mcp: bool = False
    disable_webhooks: bool = False
    disable_a2a: bool = True
    disable_ui: bool = True
    configurable_headers: HeaderChoice | None = None
    middleware_order: Literal["auth_first", "middleware_first"] | None = None
    mount_prefix: str | None = Field(default=None, pattern=r"^(/[\w.~-]+)*/?$")


class Reference(BaseModel):
    path: str
    description: str | None = None


class AuthSettings(BaseModel):
    path: str
    disable_studio_auth: bool = True
    openapi: Json = {}


class Index(BaseModel):
    embed: str
    dims: int
    fields: list[str] | None = None


class Replaceable(BaseModel):
    path: str | None = None

    @field_validator("path")
    @classmethod
    def _refuse(cls, path: str | None) -> None:
        if path:
            raise ValueError("this server keeps the data itself; remove the key, and see --database-url")


class ThreadTtl(BaseModel):
    default_ttl: float | None = Field(default=None, gt=0, le=10**8)
    strategy: Literal["delete", "keep_latest"] = "delete"


class Serde(Protective):
    allowed_json_modules: list[tuple[str, ...]] | Literal[True] | None = None
    allowed_msgpack_modules: list[tuple[str, ...]] | Literal[True] | None = None
    pickle_fallback: bool = False


class CheckpointerSettings(Replaceable):
    ttl: ThreadTtl = ThreadTtl()
    serde: Serde | None = None


class StoreSettings(Replaceable):
    index: Index | None = None
    ttl: dict[str, Any] | None = None


class UrlPolicy(Protective):
    allowed_domains: list[str] = []
    allowed_ports: list[int] = []
    disable_loopback: bool = False
    max_url_length: int = 2000
    require_https: bool = False


class WebhookSettings(Protective):
    env_prefix: str = "LG_WEBHOOK_"
    headers: dict[str, str] = {}
    url: UrlPolicy = UrlPolicy()


class Manifest(BaseModel):
    graphs: dict[str, str | Reference] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str] = {}
    auth: AuthSettings | None = None
    http: Http = Http()
    store: StoreSettings = StoreSettings()
    checkpointer: CheckpointerSettings = CheckpointerSettings()
    webhooks: WebhookSettings = WebhookSettings()
    limits: Annotated[Limits, PlainValidator(read_limits)] = read_limits({})
    encryption: Any = None

    @field_validator("encryption")
    @classmethod
    def _refuse_encryption(cls, given: Any) -> None:
        if given:
            raise ValueError(f"{NO_ENCRYPTION}, and remove the key")


def ignored_keys(given: Json, read: BaseModel, prefix: str = "") -> Iterator[str]:
    for name, value in given.items():
        if name not in type(read).model_fields:
            if value is not None and name != "$schema":
                yield prefix + name
        elif isinstance(inner := getattr(read, name), BaseModel) and isinstance(value, dict):
            yield from ignored_keys(value, inner, f"{prefix}{name}.")
        elif name in _ALWAYS_TRUE and not value:
            yield prefix + name
