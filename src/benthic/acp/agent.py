"""Serves the protocol's requests on stdin and stdout. An editor's session is one of our threads."""

import asyncio
import functools
import os
import signal
import stat
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import acp
from acp import RequestError, schema
from acp.connection import StreamEvent
from acp.stdio import stdio_streams

from benthic.acp.inputs import Block, EditorServer, to_mcp_servers
from benthic.acp.session import SERVERS_OWN, EditorSession, config_options, mode_state
from benthic.base.errors import BenthicError, UsageError
from benthic.models.catalog import parse_effort
from benthic.models.choice import MissingKey
from benthic.session.commands.controls import parse_mode
from benthic.session.launch import LaunchOptions, plan_launch
from benthic.session.threads import ThreadStore
from benthic.settings.paths import ProjectContext, UserPaths

P = ParamSpec("P")
T = TypeVar("T")
_PAGE = 100
_AUTH_REQUIRED = RequestError.auth_required().code
_FAILED = RequestError.internal_error().code
_LOGIN = schema.TerminalAuthMethod(
    type="terminal",
    id="login",
    name="Log in",
    description="Store a provider's key, or a local server",
    args=["login"],
)
_THREADS = 128


def _explained(handler: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Editors show an error's message, so the cause goes there rather than in its data."""

    @functools.wraps(handler)
    async def explained(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await handler(*args, **kwargs)
        except MissingKey as error:
            advice = "Or run `dcode login` in a terminal: it asks for a key, and keeps it."
            raise RequestError(_AUTH_REQUIRED, f"{error}\n{advice}") from error
        except (BenthicError, OSError) as error:
            raise RequestError(_FAILED, str(error)) from error

    return explained


class EditorAgent:
    """The SDK calls these methods by name, and refuses the requests that have none."""

    def __init__(self, options: LaunchOptions) -> None:
        self._options = options
        self._editor_sessions: dict[str, EditorSession] = {}
        self._store = ThreadStore(UserPaths(Path.home().resolve()))

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    def observe(self, event: StreamEvent) -> None:
        """An editor drops updates for a new session until it has been told the session's ID."""
        result = event.message.get("result")
        if isinstance(result, dict) and (
            editor_session := self._editor_sessions.get(str(result.get("sessionId")))
        ):
            editor_session.outbox.open()

    async def close(self) -> None:
        await asyncio.gather(*(editor_session.close() for editor_session in self._editor_sessions.values()))

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **request: Any
    ) -> schema.InitializeResponse:
        auth = client_capabilities.auth if client_capabilities else None
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="benthic", title="Benthic", version=version("benthic")),
            auth_methods=[_LOGIN] if auth and auth.terminal else [],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    @_explained
    async def authenticate(self, method_id: str, **request: Any) -> schema.AuthenticateResponse:
        """The editor runs a terminal login itself. One that asks all the same learns whether it worked."""
        if method_id != _LOGIN.id:
            code = RequestError.invalid_params().code
            raise RequestError(code, f"There is no login {method_id!r}. Run `dcode login` in a terminal.")
        await asyncio.to_thread(plan_launch, self._options, lambda notice: None)
        return schema.AuthenticateResponse()

    @_explained
    async def new_session(
        self, cwd: str, mcp_servers: Sequence[EditorServer] | None = None, **request: Any
    ) -> schema.NewSessionResponse:
        editor_session = await self._open(cwd, mcp_servers, None)
        return schema.NewSessionResponse(
            session_id=editor_session.session.thread.id, **_selectors(editor_session)
        )

    @_explained
    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[EditorServer] | None = None, **request: Any
    ) -> schema.LoadSessionResponse:
        editor_session = await self._open(cwd, mcp_servers, session_id)
        await editor_session.show_history()
        return schema.LoadSessionResponse(**_selectors(editor_session))

    @_explained
    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[EditorServer] | None = None, **request: Any
    ) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(**_selectors(await self._open(cwd, mcp_servers, session_id)))

    @_explained
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **request: Any
    ) -> schema.ListSessionsResponse:
        if cursor and not (cursor.isdecimal() and len(cursor) < 10):
            raise BenthicError(f"{cursor!r} is not a cursor of this list. Ask for the first page again.")
        start = int(cursor or 0)
        project = ProjectContext.from_user_cwd(cwd).root if cwd else None
        threads = await asyncio.to_thread(self._store.recent, project=project, limit=start + _PAGE + 1)
        sessions = [
            schema.SessionInfo(
                session_id=thread.id,
                cwd=thread.cwd,
                title=thread.title,
                updated_at=datetime.fromtimestamp(thread.updated, UTC).isoformat(),
            )
            for thread in threads[start : start + _PAGE]
            if not thread.sandbox
        ]
        more = len(threads) > start + _PAGE
        return schema.ListSessionsResponse(
            sessions=sessions, next_cursor=str(start + _PAGE) if more else None
        )

    async def close_session(self, session_id: str, **request: Any) -> None:
        if editor_session := self._editor_sessions.pop(session_id, None):
            await editor_session.close()

    @_explained
    async def prompt(self, session_id: str, prompt: Sequence[Block], **request: Any) -> schema.PromptResponse:
        return schema.PromptResponse(stop_reason=await self._editor_session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **request: Any) -> None:
        if editor_session := self._editor_sessions.get(session_id):
            editor_session.stop()

    @_explained
    async def set_session_mode(self, session_id: str, mode_id: str, **request: Any) -> None:
        self._editor_session(session_id).set_mode(parse_mode(mode_id))

    @_explained
    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **request: Any
    ) -> schema.SetSessionConfigOptionResponse:
        editor_session = self._editor_session(session_id)
        if config_id == "mode":
            editor_session.set_mode(parse_mode(str(value)))
        elif config_id == "model":
            await editor_session.switch_model(str(value))
        elif config_id != "effort":
            raise BenthicError(f"There is no option {config_id!r}. Use mode, model or effort.")
        elif value != SERVERS_OWN:
            await editor_session.set_effort(parse_effort(str(value)))
        return schema.SetSessionConfigOptionResponse(config_options=config_options(editor_session))

    def _editor_session(self, session_id: str) -> EditorSession:
        if session_id not in self._editor_sessions:
            code = RequestError.resource_not_found().code
            raise RequestError(code, f"Session {session_id!r} is not open. Load it, or start a new one.")
        return self._editor_sessions[session_id]

    async def _open(
        self, cwd: str, servers: Sequence[EditorServer] | None, resume: str | None
    ) -> EditorSession:
        if not Path(cwd).is_absolute():
            raise BenthicError(f"The session's folder must be an absolute path, which {cwd!r} is not.")
        if resume is not None:
            if self._store.find(resume).id != resume:
                raise BenthicError(f"{resume!r} is not a whole thread ID. See `dcode threads list`.")
            await self.close_session(resume)
        mcp = replace(self._options.mcp, from_editor=to_mcp_servers(servers or (), cwd))
        editor_session = EditorSession(
            self._client, replace(self._options, cwd=Path(cwd), resume=resume, mcp=mcp)
        )
        await editor_session.open()
        self._editor_sessions[editor_session.session.thread.id] = editor_session
        if resume:
            editor_session.outbox.open()
        return editor_session


def _selectors(editor_session: EditorSession) -> dict[str, Any]:
    return {"modes": mode_state(editor_session.mode), "config_options": config_options(editor_session)}


def serve_editor(options: LaunchOptions) -> int:
    if any(stat.S_IFMT(os.fstat(stream).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise UsageError(
            "--acp talks to an editor through pipes, so the editor must start it. "
            'Add an agent in its settings, with the command "dcode" and the argument "--acp".'
        )
    asyncio.run(_serve(options))
    return 0


async def _serve(options: LaunchOptions) -> None:
    # Each running tool holds a thread, and the default pool would let a few sessions stall the rest.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    reader, writer = await stdio_streams()
    # The streams are duplicates. Whatever else prints or reads, such as a browser, must not reach them.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    agent = EditorAgent(options)
    serving = asyncio.create_task(acp.run_agent(agent, writer, reader, observers=[agent.observe]))  # type: ignore[arg-type]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        await asyncio.wait([serving])
    finally:
        await agent.close()
