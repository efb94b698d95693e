"""What a session will run with. Worked out without the engine, so that mistakes show at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError, UsageError
from benthic.base.frozen import frozen
from benthic.knowledge.knowledge import Knowledge
from benthic.mcp.config import McpConfig, McpOptions, choose_mcp, mcp_grants
from benthic.models.choice import MissingKey, ModelChoice, Tuning, choose_model
from benthic.policy.modes import Mode
from benthic.policy.shell.allow_list import AllowList
from benthic.session.threads import Thread, ThreadStore
from benthic.session.worktrees import Worktrees
from benthic.settings.load import Settings, Tracing, choose_tracing, load_settings, tracing_asked_for
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext
from benthic.settings.trust import Grant, Trust

if TYPE_CHECKING:
    from benthic.remote.connection import Connection

LATEST = ""


@frozen
class LaunchOptions:
    """What the user asked for."""

    cwd: Path
    env: Mapping[str, str]
    mode: Mode
    model: str | None = None
    agent: str | None = None
    resume: str | None = None  # a thread's ID, or LATEST
    shell_allow_list: Sequence[str] | None = None
    max_turns: int | None = None
    trusted_kinds: Sequence[str] = ()  # of the project's grants, for this run alone
    mcp: McpOptions = field(default_factory=McpOptions)
    sandbox: "Connection | None" = None  # opened by the caller, since it outlives any one session
    new_thread_id: str | None = None  # for a front end that has already given the ID out
    tuning: Tuning = field(default_factory=Tuning)
    remembered_model: bool = False  # `model` is that of an earlier session, and wasn't just typed
    max_cost: float | None = None  # in US dollars
    mode_is_default: bool = False  # nobody chose `mode`, so the user's saved default may take its place
    added_dirs: Sequence[Path] = ()  # treated as part of the project; absolute, with links resolved
    worktrees: Worktrees | None = None  # left by the caller, since they outlive any one session

    def going_on_with(self, model: ModelChoice) -> "LaunchOptions":
        """The options for a session that takes the place of one with this model."""
        return replace(self, model=model.spec, tuning=model.tuning, remembered_model=bool(model.fallback))

    def moved_to(self, cwd: Path) -> "LaunchOptions":
        """Trust that the command line gave to one project is not given to another."""
        if ProjectContext.from_user_cwd(cwd).root == ProjectContext.from_user_cwd(self.cwd).root:
            return replace(self, cwd=cwd)
        return replace(self, cwd=cwd, trusted_kinds=(), mcp=replace(self.mcp, trust_project=False))


@frozen
class Launch:
    settings: Settings
    model: ModelChoice
    mode: Mode
    allow_list: AllowList
    tracing: Tracing | None
    thread: Thread | None  # the one to resume
    max_turns: int | None
    mcp: McpConfig
    sandbox: "Connection | None"
    new_thread_id: str | None = None
    web_tools: bool = True  # they use this machine's network, even with a sandbox
    max_cost: float | None = None
    mode_is_default: bool = False

    def thread_to_open(self) -> Thread:
        thread = self.thread or Thread.new(self.settings, self.model.spec, self.new_thread_id)
        if thread.sandbox and not self.sandbox:  # the model would go on as if its commands could do no harm
            raise BenthicError(
                f"Thread {thread.id} works in a sandbox, not on this machine. To resume it, "
                f"pass --sandbox {thread.sandbox}, with --sandbox-id if the old one still runs."
            )
        return replace(thread, model=self.model.spec, sandbox=(self.sandbox and self.sandbox.kind) or "")


def plan_launch(options: LaunchOptions, notify: Callable[[str], None]) -> Launch:
    settings = load_settings(
        ProjectContext.from_user_cwd(options.cwd),
        options.agent or DEFAULT_AGENT,
        options.env,
        options.trusted_kinds,
    )
    thread = _thread_to_resume(options, settings)
    if options.worktrees:
        options.worktrees.enter(Path(thread.project) if thread else settings.project.root, notify)
    if thread:
        # A conversation is about the files where it began.
        cwd = Path(thread.cwd) if Path(thread.cwd).is_dir() else settings.project.user_cwd
        if cwd != Path(thread.cwd) and (Path(thread.project) / ".git").exists():
            cwd = Path(thread.project)
        if cwd == Path(thread.cwd) != settings.project.user_cwd:
            notify(f"Working in {cwd}, where this thread began.")
        elif cwd != Path(thread.cwd):
            notify(f"This thread began in {thread.cwd}, which is gone. Working in {cwd}.")
        options = options.moved_to(cwd)
        settings = load_settings(
            ProjectContext.from_user_cwd(cwd),
            options.agent or thread.agent,
            options.env,
            options.trusted_kinds,
        )
    settings = _with_added_dirs(settings, options.added_dirs)
    mcp = choose_mcp(settings, options.mcp)
    for notice in (*settings.notices, *mcp.notices):
        notify(notice)
    tracing = choose_tracing(settings)
    if tracing is None and tracing_asked_for(settings):
        notify("LangSmith tracing is off, because neither LANGSMITH_API_KEY nor LANGCHAIN_API_KEY is set.")
    entries = settings.shell_allow_list if options.shell_allow_list is None else options.shell_allow_list
    allow_list = AllowList.parse(entries)
    if options.shell_allow_list is None:
        allow_list |= AllowList.from_rules(settings.permissions)
    model = _model(options, settings, thread)
    if model.effort_notice:
        notify(model.effort_notice)
    return Launch(
        settings,
        model,
        options.mode,
        allow_list,
        tracing,
        thread,
        options.max_turns,
        mcp,
        options.sandbox,
        options.new_thread_id,
        max_cost=options.max_cost,
        mode_is_default=options.mode_is_default and options.mode is Mode.ASK,
    )


def _with_added_dirs(settings: Settings, folders: Sequence[Path]) -> Settings:
    added = tuple(each for each in dict.fromkeys(folders) if not each.is_relative_to(settings.project.root))
    for folder in added:
        if settings.paths.home.is_relative_to(folder):
            raise UsageError(f"--add-dir {folder} holds your whole home folder. Name folders inside it.")
    return replace(settings, added_dirs=added)


def _thread_to_resume(options: LaunchOptions, settings: Settings) -> Thread | None:
    if options.resume is None:
        return None
    store = ThreadStore(settings.paths)
    if options.resume != LATEST:
        return store.find(options.resume)
    if latest := store.recent(project=settings.project.root, agent=options.agent, limit=1):
        return latest[0]
    raise BenthicError(f"There is no thread to resume in {settings.project.root}. See `dcode threads list`.")


def _model(options: LaunchOptions, settings: Settings, thread: Thread | None) -> ModelChoice:
    if options.model or not thread:
        return choose_model(options.model, settings, options.tuning, remembered=options.remembered_model)
    try:
        return choose_model(thread.model, settings, options.tuning, remembered=True)
    except MissingKey as error:
        cause = f"This thread's model {error.cause}"
        raise MissingKey(cause, error.providers, " Or choose another with --model.") from error


def waiting_grants(settings: Settings) -> list[Grant]:
    """Find what a project asks for. It walks the project, so call it only when the user asks."""
    trust = Trust(settings.paths, settings.project.root)
    servers = [
        grant for grant in mcp_grants(settings.paths, settings.project.root) if not trust.covers(grant)
    ]
    return [*settings.untrusted, *servers, *Knowledge(settings).untrusted()]


def describe_grants(grants: Sequence[Grant]) -> Iterator[str]:
    for grant in grants:
        yield f"The {grant.kind} in {grant.file}:"
        yield from ("  " + detail.replace("\n", "\n  | ") for detail in grant.details)
