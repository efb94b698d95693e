"""Reads everything that configures a run into one frozen object."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.settings import claude
from benthic.settings.config import Table, Unused, read_json, read_toml
from benthic.settings.hooks import Hook, hooks_grant, read_claude_hooks, read_hooks
from benthic.settings.paths import DEFAULT_AGENT, ProjectContext, UserPaths
from benthic.settings.permissions import PermissionRule, read_permissions
from benthic.settings.plugins import Plugin, installed_plugins
from benthic.settings.trust import Grant, Trust, notices_of
from benthic.settings.variables import filled, read_env_file, split_project_env, stored_variables

DEFAULT_RETRIES = 5
DEFAULT_STALL_SECONDS = 300  # a model may reason in silence for minutes
SWITCHES = ("LANGSMITH_TRACING", "LANGCHAIN_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")
_ON, _OFF = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
# All that a project's config.toml may set.
_PROJECT_KEYS = ("shell.allow_list", "shell.deny_list", "permissions")


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """What any agent is configured by, in a terminal or served."""

    folder: Path  # where relative paths start
    config: Table = field(repr=False)
    launch_env: Mapping[str, str] = field(repr=False)  # what commands inherit
    variables: Mapping[str, str] = field(repr=False)  # the same, over what .env files add
    env_files: tuple[Path, ...] = ()  # these may hold more keys than `variables` took
    sources: Mapping[str, str] = field(default_factory=dict, repr=False)  # where each variable was set

    @property
    def max_retries(self) -> int:
        configured = self.config.table("retries").get("max_retries", int)
        return DEFAULT_RETRIES if configured is None else configured

    @property
    def configured_key_names(self) -> set[str]:
        """The variables that config.toml names as providers' keys."""
        providers = self.config.table("models").table("providers").tables().values()
        return {name for provider in providers for name in provider.strings("api_key_env")}

    def switch(self, variable: str, section: str, key: str) -> bool:
        """Read a setting that is on by default. The variable outranks config.toml."""
        in_config = self.config.table(section).get(key, bool) is not False
        if (given := self.variable(variable)) is None:
            return in_config
        if (word := given.lower()) not in (*_ON, *_OFF):
            raise BenthicError(f"{variable} must be true or false, not {given!r}.")
        return word in _ON

    def variable(self, *names: str) -> str | None:
        """The value of the first of these names that is set."""
        return next((self.variables[name] for name in names if name in self.variables), None)


@dataclass(frozen=True, kw_only=True)
class Settings(Configuration):
    """A `Configuration`, with what belongs to one user in one project."""

    paths: UserPaths
    project: ProjectContext
    agent_name: str
    shell_allow_list: tuple[str, ...]
    hooks: tuple[Hook, ...]
    untrusted: tuple[Grant, ...]
    notices: tuple[str, ...]  # what was skipped, and why
    plugins: tuple[Plugin, ...] = ()
    claude_home: Path | None = None  # ~/.claude, unless the user has turned it off
    unused: tuple[Unused, ...] = ()
    permissions: tuple[PermissionRule, ...] = ()
    added_dirs: tuple[Path, ...] = ()  # outside the project, but treated as part of it

    @property
    def agent_dir(self) -> Path:
        return self.paths.agent(self.agent_name)


def load_settings(
    project: ProjectContext,
    agent_name: str = DEFAULT_AGENT,
    launch_env: Mapping[str, str] | None = None,
    trusted_kinds: Collection[str] = (),
) -> Settings:
    """Read all settings. `trusted_kinds` are grants that the command line allows for this run alone."""
    if not project.user_cwd.is_dir():
        raise BenthicError(f"{project.user_cwd} is not a folder. Choose one that exists.")
    launch_env = dict(os.environ if launch_env is None else launch_env)
    paths = UserPaths(Path(launch_env.get("HOME") or Path.home()).resolve())
    paths.agent(agent_name)  # a bad name fails here, before anything is made
    config = read_toml(paths.config)
    offers = _ProjectOffers(project, paths, trusted_kinds)

    layers = {
        "what /login stored": stored_variables(paths).read(),
        str(paths.root / ".env"): filled(read_env_file(paths.root / ".env", launch_env)),
        "the project's .env": offers.variables(launch_env, config),
        "the environment": filled(launch_env),
    }
    variables = {name: value for layer in layers.values() for name, value in layer.items()}
    from_env = variables.get("DEEPAGENTS_CODE_SHELL_ALLOW_LIST")
    allow_list = (
        (from_env,) if from_env else config.table("shell").strings("allow_list")
    ) + offers.shell_rules()
    plugins = offers.plugins()
    claude_home = None if config.table("claude").get("user_files", bool) is False else paths.home / ".claude"
    hooks = (
        *read_hooks(paths.root / "hooks.json", offers.problems),
        *(offers.claude_hooks(claude_home, None) if claude_home else ()),
        *offers.plugin_hooks(plugins),
        *offers.hooks(),
    )
    permissions = read_permissions(config, claude_home, project.root, offers.allows, offers.problems)
    notices = (*offers.problems, *notices_of(offers.untrusted))
    return Settings(
        folder=project.user_cwd,
        config=config,
        launch_env=launch_env,
        variables=variables,
        env_files=tuple(folder / ".env" for folder in (paths.root, project.root, project.user_cwd)),
        sources={name: source for source, layer in layers.items() for name in layer},
        paths=paths,
        project=project,
        agent_name=agent_name,
        shell_allow_list=allow_list,
        hooks=hooks,
        untrusted=tuple(offers.untrusted),
        notices=notices,
        plugins=tuple(plugins),
        claude_home=claude_home,
        unused=tuple(offers.unused),
        permissions=permissions,
    )


class _ProjectOffers:
    """Takes from the project's files what the user has trusted. A broken one is skipped, not fatal."""

    def __init__(self, project: ProjectContext, paths: UserPaths, trusted_kinds: Collection[str]) -> None:
        self._project = project
        self._paths = paths
        self._trust = Trust(paths, project.root)
        self._trusted_kinds = trusted_kinds
        self.untrusted: list[Grant] = []
        self.problems: list[str] = []
        self.unused: list[Unused] = []

    def variables(self, launch_env: Mapping[str, str], config: Table) -> dict[str, str]:
        variables: dict[str, str] = {}
        for folder in dict.fromkeys([self._project.root, self._project.user_cwd]):
            with self._skipping():
                if folder != self._paths.root:
                    keys, held, grant = split_project_env(folder / ".env", launch_env, config, self.problems)
                    variables |= keys | (held if grant and self.allows(grant) else {})
        return variables

    def shell_rules(self) -> tuple[str, ...]:
        with self._skipping():
            if file := self._own("config.toml"):
                config = read_toml(file)
                self._name_ignored_keys(config)
                rules = config.table("shell").strings("allow_list")
                details = tuple(f"run unasked: {rule}" for rule in rules)
                return (
                    rules if rules and self.allows(Grant("shell rules", file, repr(rules), details)) else ()
                )
        return ()

    def _name_ignored_keys(self, config: Table) -> None:
        keys = (
            f"{name}.{key}" if key else name
            for name, value in config.values.items()
            if name not in _PROJECT_KEYS
            for key in (value if isinstance(value, dict) else [""])
        )
        if ignored := [key for key in keys if key not in _PROJECT_KEYS]:
            self.problems.append(
                f"Ignored {one_line(', '.join(ignored), 300)} in {config.file}: a project may set only "
                f"{', '.join(_PROJECT_KEYS)}. Put the rest in {self._paths.config}."
            )

    def hooks(self) -> list[Hook]:
        root, hooks = self._project.root, []
        with self._skipping():
            if file := self._own("hooks.json"):
                hooks += self._if_trusted(read_hooks(file, self.problems, lenient=True), root)
        with self._skipping():
            for package in self._project.folders[1:]:
                self.unused += claude.unused_in_package(package / ".claude")
        return hooks + (self.claude_hooks(root / ".claude", root) if root != self._paths.home else [])

    def claude_hooks(self, folder: Path, project: Path | None) -> list[Hook]:
        """Even the user's own wait for trust: they were written for another program."""
        tables, hooks = [], []
        for file in claude.settings_files(folder):
            with self._skipping():
                tables.append(read_json(file))
        is_off = any(table.values.get("disableAllHooks") is True for table in tables)
        for table in tables:
            self.unused += claude.unused_keys(table)
            with self._skipping():
                top = Table(table.file, {"hooks": {} if is_off else table.values.get("hooks", {})})
                hooks += self._if_trusted(read_claude_hooks(top, self.problems, self.unused), project)
        with self._skipping():
            self.unused += claude.unused_folders(folder)
        return hooks

    def plugins(self) -> list[Plugin]:
        with self._skipping():
            return installed_plugins(self._paths)
        return []

    def plugin_hooks(self, plugins: list[Plugin]) -> list[Hook]:
        hooks = []
        for plugin in plugins:
            for file in plugin.paths("hooks"):
                with self._skipping():
                    found = read_claude_hooks(read_json(file), self.problems, self.unused, plugin)
                    hooks += self._if_trusted(found, None)
        return hooks

    def _if_trusted(self, hooks: list[Hook], project: Path | None) -> list[Hook]:
        return hooks if hooks and self.allows(hooks_grant(hooks[0].file, hooks, project)) else []

    def allows(self, grant: Grant) -> bool:
        for_this_run = grant.kind in self._trusted_kinds and not grant.everywhere
        allowed = for_this_run or self._trust.covers(grant)
        if not allowed:
            self.untrusted.append(grant)
        return allowed

    def _own(self, name: str) -> Path | None:
        folder = self._project.root / ".deepagents"
        return None if folder == self._paths.root else folder / name  # started in the home folder

    @contextmanager
    def _skipping(self) -> Iterator[None]:
        try:
            yield
        except (BenthicError, OSError) as error:
            self.problems.append(f"Skipped: {error}")


@frozen
class Tracing:
    project: str
    api_key: str = field(repr=False)
    endpoint: str | None


def tracing_asked_for(settings: Configuration) -> bool:
    return (settings.variable(*SWITCHES) or "").lower() in _ON


def choose_tracing(settings: Configuration) -> Tracing | None:
    api_key = settings.variable("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
    if not api_key or not tracing_asked_for(settings):
        return None
    project = settings.variable("DEEPAGENTS_LANGSMITH_PROJECT", "LANGSMITH_PROJECT", "LANGCHAIN_PROJECT")
    return Tracing(
        project or "default", api_key, settings.variable("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT")
    )
