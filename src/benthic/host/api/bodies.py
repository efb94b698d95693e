"""What callers send. Fields of LangSmith's that mean nothing here are passed over."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, RootModel

from benthic.host import protocol
from benthic.web.errors import TooLarge

MAX_SECRET_BYTES, MAX_SECRETS_BYTES = 64 * 1024, 256 * 1024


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


class Secret(BaseModel):
    name: Variable
    value: Text


class WithSecrets(BaseModel):
    secrets: list[Secret] | None = None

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
