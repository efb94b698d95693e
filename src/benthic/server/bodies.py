"""What requests may hold. These models are also the OpenAPI description."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from croniter import CroniterError, croniter
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    model_validator,
)
from pydantic_core import from_json, to_json

from benthic.server import limits
from benthic.web.routing import Json

T = TypeVar("T")


def next_tick(schedule: str, timezone: str | None, after: datetime) -> datetime:
    start = after.astimezone(ZoneInfo(timezone) if timezone else UTC)
    return croniter(schedule, start, second_at_beginning=True).get_next(datetime).astimezone(UTC)


def _schedule(text: str) -> str:
    try:
        next_tick(text, None, datetime.now(UTC))
    except CroniterError as error:
        raise ValueError("not a cron expression that ever fires; `0 8 * * 1-5` is one") from error
    return text


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError("not an IANA time zone, such as Europe/Paris") from error
    return name


def _moment(moment: datetime) -> datetime:
    try:
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except OverflowError as error:
        raise ValueError("must be within the years 1 to 9999 in UTC") from error


def _uuid(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError as error:
        raise ValueError("must be a UUID") from error


def _several(value: Any) -> Any:
    """One value, a list, or a list as a query string holds it."""
    if not isinstance(value, str):
        return value
    return from_json(value) if value.startswith("[") else value.split(",")


def _small(value: Json) -> Json:
    if len(to_json(value)) > limits.FILTER_BYTES:
        raise ValueError(f"a filter may hold at most {limits.FILTER_BYTES} bytes")
    return value


Id = Annotated[str, AfterValidator(_uuid)]
Several = Annotated[list[T], BeforeValidator(_several)]
Ids = Annotated[list[Id], Field(max_length=limits.PAGE_ITEMS)]
Filter = Annotated[Json, AfterValidator(_small)]
Limit = Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Schedule = Annotated[str, Field(max_length=200), AfterValidator(_schedule)]
Timezone = Annotated[str, AfterValidator(_timezone)]
Moment = Annotated[datetime, AfterValidator(_moment)]
Nodes = Literal["*"] | list[str]
Label = Annotated[str, Field(pattern=r"^[^.\x00]+$")]
Namespace = Annotated[list[Label], Field(max_length=100)]
StreamMode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
]
Channel = Annotated[
    str, Field(pattern=r"^(values|updates|messages|tools|lifecycle|input|checkpoints|tasks|custom(:.+)?)$")
]
RunStatus = Literal["pending", "running", "success", "error", "timeout", "interrupted"]
CancelAction = Literal["interrupt", "rollback"]


class Body(BaseModel):
    """Unknown fields are passed over, as clients send some that only other servers use."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None or name == "end_time"}


class Page(Body):
    limit: Limit = 10
    offset: Count = 0
    select: Several[str] = []


class Sorted(Page):
    sort_order: Literal["asc", "desc"] = "desc"


class Config(Body):
    configurable: Json = {}
    metadata: Json = {}
    tags: list[str] = []
    recursion_limit: Annotated[int, Field(ge=1)] | None = None
    max_concurrency: Annotated[int, Field(ge=1)] | None = None
    run_name: str | None = None

    def given(self) -> Json:
        return self.model_dump(exclude_unset=True)


class AssistantUpdate(Body):
    graph_id: str | None = None
    config: Config = Field(default_factory=Config)
    context: Json = {}
    metadata: Json = {}
    name: str | None = None
    description: str | None = None


class AssistantCreate(AssistantUpdate):
    graph_id: str
    assistant_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


class AssistantFilter(Body):
    metadata: Filter = {}
    graph_id: str | None = None
    name: Annotated[str, Field(max_length=1000)] | None = None


class AssistantSearch(AssistantFilter, Sorted):
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"


class AssistantDelete(Body):
    delete_threads: bool = False


class VersionSearch(Page):
    metadata: Filter = {}


class VersionChoice(Body):
    version: Count


class GraphQuery(Body):
    xray: bool | Count = False
    recurse: bool = False


class Checkpoint(Body):
    checkpoint_ns: str = ""
    checkpoint_id: Id | None = None
    checkpoint_map: dict[str, str] | None = None


class Addressed(Body):
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    checkpoint_id: Id | None = None

    def address(self) -> Json:
        given = self.checkpoint.model_dump(exclude_defaults=True)
        given |= {"checkpoint_id": self.checkpoint_id} if self.checkpoint_id else {}
        return {"checkpoint_ns": ""} | given if given else {}


class Send(Body):
    node: str
    input: Any = None


class ResumeCommand(Body):
    update: Any = None
    resume: Any = None
    goto: str | Send | list[str | Send] = []


class Update(Body):
    values: Any = None
    command: ResumeCommand | None = None
    as_node: str


class Superstep(Body):
    updates: list[Update] = Field(min_length=1)


class Ttl(Body):
    ttl: float = Field(gt=0, le=10**8, description="Minutes after the thread last changed.")
    strategy: Literal["delete", "keep_latest"] = "delete"

    def columns(self) -> Json:
        return {"ttl_minutes": self.ttl, "keeps_latest": self.strategy == "keep_latest"}


class ThreadUpdate(Body):
    metadata: Json = {}
    ttl: Ttl | None = None


class ThreadCreate(ThreadUpdate):
    thread_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: list[Superstep] = Field([], max_length=limits.PAGE_ITEMS)


class ThreadFilter(Body):
    metadata: Filter = {}
    values: Filter = {}
    ids: Ids | None = None
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    query: str = Field("", max_length=200, description="Words that its title and messages must all hold.")


class ThreadSearch(ThreadFilter, Sorted):
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    extract: dict[str, str] = Field({}, max_length=10)


class Prune(Body):
    thread_ids: Ids
    strategy: Literal["delete", "keep_latest"] = "delete"


class StateQuery(Addressed):
    subgraphs: bool = False
    select: Several[str] = []


class StateUpdate(Addressed):
    values: Any = None
    as_node: str | None = None


class HistoryQuery(Addressed):
    limit: Limit = 10
    before: Id | Json | None = None
    metadata: Filter = {}
    select: Several[str] = []


class ThreadStream(Body):
    stream_mode: Several[Literal["run_modes", "lifecycle", "state_update"]] = ["run_modes"]


class RunSettings(Body):
    """What a run and a cron have in common."""

    input: Any = None
    config: Config = Field(default_factory=Config)
    context: Json = {}
    metadata: Json = {}
    stream_mode: Several[StreamMode] = ["values"]
    stream_subgraphs: bool = False
    interrupt_before: Nodes | None = None
    interrupt_after: Nodes | None = None
    durability: Literal["sync", "async", "exit"] = "sync"
    multitask_strategy: Literal["reject", "interrupt", "rollback", "enqueue"] = "enqueue"
    webhook: str | None = None


class RunCreate(RunSettings, Addressed):
    assistant_id: str
    command: ResumeCommand | None = None
    strict_resume: bool = False
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    after_seconds: float = Field(default=0, ge=0, le=10**8)

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if self.command and self.input:
            raise ValueError("give `input` or `command`, not both")
        return self


class ProtocolCommand(Body):
    """A command of the thread protocol."""

    id: int
    method: str
    params: Json = {}


class InterruptAnswer(Body):
    interrupt_id: str
    response: Any = None


class Answers(Body):
    responses: list[InterruptAnswer] = Field(min_length=1)
    config: Config = Field(default_factory=Config)


class Subscription(Body):
    channels: list[Channel] = Field(min_length=1, max_length=100)
    namespaces: list[list[str]] = Field([], max_length=limits.PAGE_ITEMS)
    depth: Count | None = None
    since: Annotated[int, Field(ge=0)] | None = None


class RunBatch(RootModel[Annotated[list[RunCreate], Field(max_length=limits.BATCH_RUNS)]]):
    model_config = ConfigDict(defer_build=True)


class RunList(Page):
    status: RunStatus | None = None


class Join(Body):
    cancel_on_disconnect: bool = False
    stream_mode: Several[StreamMode] = []


class Cancel(Body):
    action: CancelAction = "interrupt"
    wait: bool = False


class CancelMany(Cancel):
    thread_id: Id | None = None
    run_ids: Ids | None = None
    status: Literal["pending", "running", "all"] | None = None

    @model_validator(mode="after")
    def _names_runs(self) -> Self:
        if not self.status and not (self.thread_id and self.run_ids):
            raise ValueError("give `status`, or `thread_id` and `run_ids`")
        return self


class CronUpdate(RunSettings):
    schedule: Schedule | None = None
    timezone: Timezone | None = None
    end_time: Moment | None = None
    enabled: bool = True
    on_run_completed: Literal["delete", "keep"] = "delete"


class CronCreate(CronUpdate):
    assistant_id: str
    schedule: Schedule


class DeclaredCron(CronCreate):
    model_config = ConfigDict(extra="forbid")

    name: str
    thread_id: Id | None = None
    user: Json | None = None

    @model_validator(mode="after")
    def _user_is_named(self) -> Self:
        if self.user is not None and not (
            self.user.get("identity") and isinstance(self.user["identity"], str)
        ):
            raise ValueError("`user` needs an `identity`")
        return self


class CronFilter(Body):
    assistant_id: str | None = None
    thread_id: Id | None = None
    enabled: bool | None = None
    metadata: Filter = {}


class CronSearch(CronFilter, Sorted):
    sort_by: Literal[
        "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
    ] = "created_at"


class ItemKey(Body):
    namespace: Annotated[
        Namespace, BeforeValidator(lambda n: n.split(".") if isinstance(n, str) and n else n or [])
    ]
    key: str
    refresh_ttl: bool | None = None


class ItemPut(Body):
    namespace: Namespace
    key: str
    value: Json
    index: Literal[False] | list[str] | None = None
    ttl: Annotated[float, Field(gt=0, le=10**8)] | None = None


class ItemSearch(Body):
    namespace_prefix: Namespace = []
    filter: Filter | None = None
    query: str | None = None
    limit: Limit = 10
    offset: Count = 0
    refresh_ttl: bool | None = None


class NamespaceSearch(Body):
    prefix: Namespace | None = None
    suffix: Namespace | None = None
    max_depth: Count | None = None
    limit: Limit = 100
    offset: Count = 0
