"""What both ends of LangSmith's deploy protocol agree on. Light to import."""

import re
from datetime import UTC, datetime

MAX_ARCHIVE_BYTES = 200 * 1024 * 1024
MAX_NAME = 63
NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,199}")
WORKSPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
DEFAULT_WORKSPACE = "default"

QUEUED, BUILDING, DEPLOYING, DEPLOYED = "QUEUED", "BUILDING", "DEPLOYING", "DEPLOYED"
BUILD_FAILED, DEPLOY_FAILED, INTERRUPTED = "BUILD_FAILED", "DEPLOY_FAILED", "INTERRUPTED"
UNDER_WAY = (QUEUED, BUILDING, DEPLOYING)
FAILED = (BUILD_FAILED, DEPLOY_FAILED, INTERRUPTED, "CREATE_FAILED", "SKIPPED")
LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")

# A host sets these itself for each revision, or they would turn a safeguard off.
HOST_VARIABLES = re.compile(
    r"PATH|HOME|BENTHIC_(SERVER_DATA|DATABASE_URL|PRIVATE_.*)"
    r"|MDA_(LOCAL_DEV|DATA_DIR|DATABASE_URL|OPERATOR_SECRET|(HOST|HUB|CONTEXT)_.*)"
)
_PLATFORM_VARIABLES = re.compile(
    r"LANGCHAIN_(API_KEY|TRACING_V2|ENDPOINT|PROJECT|CALLBACKS_BACKGROUND)"
    r"|LANGSMITH_(API_KEY|TENANT_ID|TRACING_V2|ENDPOINT|PROJECT|CONTROL_PLANE_API_KEY|DEPLOYMENT_NAME"
    r"|AUTH_(ENDPOINT|VERIFY_TENANT_ID)|HOST_(PROJECT_ID|PROJECT_NAME|REVISION_ID)"
    r"|LANGGRAPH_GIT_(REPO|REF|REF_SHA))"
    r"|LANGGRAPH_(HOST_API_KEY|GIT_REPO_PATH|AUTH_TYPE|CLOUD_LICENSE_KEY)"
    r"|LSD_(ENV|DD_API_KEY|DD_ENDPOINT|DEPLOYMENT_TYPE)"
    r"|POSTGRES_(URI|URI_CUSTOM|PASSWORD)|DATABASE_URI|REDIS_URI(_CUSTOM)?"
    r"|PORT|MOUNT_PREFIX|LOG_(JSON|DICT_TRACEBACKS)|DD_TRACE_(PSYCOPG|REDIS)_ENABLED"
)


def is_reserved(variable: str) -> bool:
    return bool(HOST_VARIABLES.fullmatch(variable) or _PLATFORM_VARIABLES.fullmatch(variable))


def repo_of(name: str) -> str:
    """A deployment's repo in the hub, whose handles must start with a letter. No name has an underscore."""
    return name if name[0].isalpha() else f"agent_{name}"


def dashboard_path(workspace: str, deployment_id: str) -> str:
    return f"/o/{workspace}/host/deployments/{deployment_id}"


def moment(value: datetime | str | float | None) -> datetime | None:
    """The deploy protocol has both ISO 8601 and milliseconds."""
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value / 1000, UTC)
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def local_time(value: datetime | str | float | None) -> str:
    return f"{known.astimezone():%Y-%m-%d %H:%M:%S}" if (known := moment(value)) else ""
