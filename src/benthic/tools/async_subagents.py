"""Tools that start and follow background tasks on a remote LangGraph server. A task is a thread there."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from urllib.parse import urlsplit

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.secrets import conceal
from benthic.base.text import counted, one_line
from benthic.policy.actions import Action, Delegate, Harmless
from benthic.settings.async_subagents import AsyncSubAgent
from benthic.settings.variables import expand, referenced
from benthic.tools.base import Arguments, CallContext, Note, Tool, ToolResult, within_limit
from benthic.tools.display import summary

if TYPE_CHECKING:
    from langgraph_sdk.client import SyncLangGraphClient

TIMEOUT_SECONDS = 30
_UNFINISHED = ("pending", "running")
_STATUSES = {"pending": "running", "interrupted": "cancelled", "timeout": "error"}
_LANGSMITH_HOSTS = (".langgraph.app", ".smith.langchain.com")
_LANGSMITH_KEYS = ("LANGGRAPH_API_KEY", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")

ArgumentsT = TypeVar("ArgumentsT", bound=Arguments)


def request_headers(url: str, configured: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """The SDK would send a LangSmith key from the environment to any server. We send it only to LangSmith."""
    headers = {name.lower(): expand(value, variables) for name, value in configured.items()}
    address = urlsplit(url)
    key = next((variables[name] for name in _LANGSMITH_KEYS if name in variables), None)
    if key and address.scheme == "https" and (address.hostname or "").endswith(_LANGSMITH_HOSTS):
        return {"x-api-key": key, "x-auth-scheme": "langsmith"} | headers
    return headers


@frozen
class _Task:
    id: str
    agent: str
    description: str


class _Remotes:
    def __init__(self, agents: Sequence[AsyncSubAgent], variables: Mapping[str, str]) -> None:
        self.agents = {agent["name"]: agent for agent in agents}
        self._variables = variables

    def agent(self, name: str) -> AsyncSubAgent:
        if name not in self.agents:
            raise BenthicError(f"There is no async subagent {name!r}. Use: {', '.join(self.agents)}.")
        return self.agents[name]

    @contextmanager
    def client(self, name: str) -> Iterator["SyncLangGraphClient"]:
        import httpx
        from langgraph_sdk.client import SyncLangGraphClient

        from benthic.network import unreachable_behind, via
        from benthic.sdk_clients import httpx_client

        agent = self.agent(name)
        if "url" not in agent:
            raise BenthicError(f"The async subagent {name} has no url. The user must add its server's.")
        url = expand(agent["url"], self._variables)
        try:
            headers = request_headers(url, agent.get("headers", {}), self._variables)
            with httpx_client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS) as http:
                yield SyncLangGraphClient(http)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            status = (
                f"HTTP {error.response.status_code}, " if isinstance(error, httpx.HTTPStatusError) else ""
            )
            used = referenced(agent["url"], *agent.get("headers", {}).values())
            cause = conceal(str(error), {name: self._variables.get(name, "") for name in used})
            route = "" if unreachable_behind(error) else via(url)
            raise BenthicError(
                f"The server of {name}{route} failed: {status}{one_line(cause, 500)}"
            ) from error

    def send(self, client: "SyncLangGraphClient", task: _Task, text: str) -> None:
        agent = self.agent(task.agent)
        given: Any = {"messages": [{"role": "user", "content": text}]}
        strategy = agent.get("update_strategy", "interrupt")
        client.runs.create(
            task.id, agent["graph_id"], input=given, multitask_strategy=strategy, webhook=agent.get("webhook")
        )


def _tasks(context: CallContext) -> dict[str, _Task]:
    tasks = (_Task(**json.loads(note)) for note in context.recall_all(Note.ASYNC_TASK))
    return {task.id: task for task in tasks}


def _task(task_id: str, context: CallContext) -> _Task:
    if task := _tasks(context).get(task_id.strip()):
        return task
    raise BenthicError(f"This conversation started no task {task_id!r}. See list_async_tasks.")


def _progress(client: "SyncLangGraphClient", task: _Task) -> tuple[str, str]:
    """The task's status, and what it has to show for it."""
    newest = client.runs.list(task.id, limit=1)
    status = _STATUSES.get(newest[0]["status"], newest[0]["status"]) if newest else "error"
    if status in ("running", "cancelled"):
        return status, ""
    thread: Mapping[str, Any] = client.threads.get(task.id)
    if status == "error":
        return status, json.dumps(thread.get("error") or "The server gave no reason.", ensure_ascii=False)
    if questions := thread.get("interrupts"):  # the run itself counts as a success
        return "paused", f"A person must answer this on that server: {json.dumps(questions)}"
    return status, _answer(thread.get("values"))


def _answer(values: Any) -> str:
    messages = values.get("messages") if isinstance(values, dict) else None
    if not isinstance(messages, list) or not messages:
        return json.dumps(values, ensure_ascii=False)
    content = messages[-1].get("content", "") if isinstance(messages[-1], dict) else messages[-1]
    blocks = content if isinstance(content, list) else [content]
    return "".join(block.get("text", "") if isinstance(block, dict) else str(block) for block in blocks)


class _RemoteTool(Tool[ArgumentsT]):
    def __init__(self, remotes: _Remotes) -> None:
        self._remotes = remotes

    def subject(self, args: ArgumentsT) -> str:
        return " ".join(map(str, args.model_dump().values()))

    def action(self, args: ArgumentsT, context: CallContext) -> Action:
        return Harmless()


class StartArguments(Arguments):
    description: str
    subagent_type: str


class StartAsyncTask(_RemoteTool[StartArguments]):
    name = "start_async_task"
    runs_alone = True
    arguments = StartArguments

    def __init__(self, remotes: _Remotes) -> None:
        super().__init__(remotes)
        types = "".join(f"\n- {name}: {agent['description']}" for name, agent in remotes.agents.items())
        self.description = (
            "Start a background job on a remote agent. It sees only `description`, and no files here. "
            f"Returns a task ID at once: go on with other work, and don't poll. Types:{types}"
        )

    def subject(self, args: StartArguments) -> str:
        return f"{args.subagent_type}: {args.description}"

    def action(self, args: StartArguments, context: CallContext) -> Action:
        return Delegate(self._remotes.agent(args.subagent_type)["name"])

    def run(self, args: StartArguments, context: CallContext) -> ToolResult:
        with self._remotes.client(args.subagent_type) as client:
            task = _Task(client.threads.create()["thread_id"], args.subagent_type, one_line(args.description))
            self._remotes.send(client, task, args.description)
        return ToolResult(
            f"Started task {task.id}", notes={Note.ASYNC_TASK.key(task.id): json.dumps(vars(task))}
        )


class AsyncTaskArguments(Arguments):
    task_id: str


class CheckAsyncTask(_RemoteTool[AsyncTaskArguments]):
    name = "check_async_task"
    description = "Get a background task's status and, once it has finished, its result."
    arguments = AsyncTaskArguments

    def run(self, args: AsyncTaskArguments, context: CallContext) -> ToolResult:
        task = _task(args.task_id, context)
        with self._remotes.client(task.agent) as client:
            status, detail = _progress(client, task)
        return ToolResult(within_limit(f"Status: {status}\n{detail}".strip(), context), summary(status))


class UpdateArguments(AsyncTaskArguments):
    message: str


class UpdateAsyncTask(_RemoteTool[UpdateArguments]):
    name = "update_async_task"
    runs_alone = True
    description = "Send new instructions to a background task, running or finished. It keeps its history."
    arguments = UpdateArguments

    def action(self, args: UpdateArguments, context: CallContext) -> Action:
        return Delegate(_task(args.task_id, context).agent)

    def run(self, args: UpdateArguments, context: CallContext) -> ToolResult:
        task = _task(args.task_id, context)
        with self._remotes.client(task.agent) as client:
            self._remotes.send(client, task, args.message)
        return ToolResult("Sent. The task is running.")


class CancelAsyncTask(_RemoteTool[AsyncTaskArguments]):
    name = "cancel_async_task"
    runs_alone = True
    description = "Stop a background task."
    arguments = AsyncTaskArguments

    def run(self, args: AsyncTaskArguments, context: CallContext) -> ToolResult:
        from langgraph_sdk.errors import NotFoundError

        task = _task(args.task_id, context)
        with self._remotes.client(task.agent) as client:
            cancelled = False
            for run in client.runs.list(task.id, limit=100):  # newest first, so no queued run gets to start
                if run["status"] in _UNFINISHED:
                    try:
                        client.runs.cancel(task.id, run["run_id"], wait=True)
                    except NotFoundError:  # it ended meanwhile
                        continue
                    cancelled = True
            return ToolResult(
                "Cancelled." if cancelled else f"It had already ended: {_progress(client, task)[0]}."
            )


class ListArguments(Arguments):
    status_filter: Literal["running", "paused", "success", "error", "cancelled", "all"] = "all"


class ListAsyncTasks(_RemoteTool[ListArguments]):
    name = "list_async_tasks"
    description = "List this conversation's background tasks, with their current status."
    arguments = ListArguments

    def run(self, args: ListArguments, context: CallContext) -> ToolResult:
        tasks = list(_tasks(context).values())
        with ThreadPoolExecutor(16) as threads:
            statuses = list(threads.map(self._status, tasks))
        lines = [
            f"{task.id} ({task.agent}) {status or f'unknown ({error})'}: {task.description}"
            for task, (status, error) in zip(tasks, statuses, strict=True)
            if status is None or args.status_filter in ("all", status)
        ]
        text = within_limit("\n".join(lines) or "There are no such tasks.", context)
        return ToolResult(text, summary(counted(len(lines), "task")))

    def _status(self, task: _Task) -> tuple[str | None, BenthicError | None]:
        """The task's status, or else why its server couldn't give it."""
        try:
            with self._remotes.client(task.agent) as client:
                return _progress(client, task)[0], None
        except BenthicError as error:
            return None, error


def async_subagent_tools(agents: Sequence[AsyncSubAgent], variables: Mapping[str, str]) -> list[Tool[Any]]:
    remotes = _Remotes(agents, variables)
    kinds = (StartAsyncTask, CheckAsyncTask, UpdateAsyncTask, CancelAsyncTask, ListAsyncTasks)
    return [kind(remotes) for kind in kinds] if agents else []
