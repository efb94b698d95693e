"""The model is called from Harbor's process. Only files and commands are in the task's container."""

import asyncio
import json
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import NonZeroAgentExitCodeError
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models import trajectories as atif
from harbor.models.agent.context import AgentContext
from pydantic import Field, FilePath, PositiveInt

from benthic.agent import events
from benthic.base.errors import BenthicError
from benthic.harbor.container import Container, ensure_python
from benthic.harbor.trajectory import TrajectoryRecorder
from benthic.models.catalog import parse_effort
from benthic.models.choice import MissingKey, Tuning
from benthic.policy.modes import Mode
from benthic.remote.connection import Connection
from benthic.session.command import Prompt
from benthic.session.launch import Launch, LaunchOptions, plan_launch
from benthic.session.session import Session
from benthic.settings.paths import DEFAULT_AGENT, UserPaths

_STOP_SECONDS = 30
_POLL_SECONDS = 0.1


class TrialOptions(AgentOptions):
    max_turns: PositiveInt | None = Field(default=None, description="Stop after this many model calls.")
    effort: str | None = Field(default=None, description="How hard the model reasons, as for --effort.")
    config_file: FilePath | None = Field(default=None, description="A config.toml to run with.")


class Benthic(BaseAgent):
    capabilities = AgentCapabilities(atif=True, skills=True)
    options_model = TrialOptions
    options: TrialOptions

    @staticmethod
    def name() -> str:
        return "benthic"

    def version(self) -> str:
        return version("benthic")

    @classmethod
    def check_model_credentials(
        cls,
        connection: object,
        *,
        kwargs: dict[str, Any],
        env: Mapping[str, str],
        explicit_env: object = None,
    ) -> None:
        """Harbor calls this before it builds any image."""
        options = TrialOptions(config_file=kwargs.get("config_file"), effort=kwargs.get("effort"))
        with tempfile.TemporaryDirectory() as home:
            try:
                _plan(UserPaths(Path(home)), kwargs["model_name"], options, env)
            except MissingKey as error:
                raise ValueError(f"{error.cause} Export it, or pass it with --agent-env.") from None
            except BenthicError as error:
                raise ValueError(str(error)) from None

    async def setup(self, environment: BaseEnvironment) -> None:
        await ensure_python(environment)

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        # A fresh home folder, so that neither the user's memories nor an earlier trial's can help.
        with tempfile.TemporaryDirectory(prefix="benthic-trial-", ignore_cleanup_errors=True) as home:
            paths = UserPaths(Path(home))
            launch = _plan(paths, self.model_name, self.options, {**os.environ, **self.extra_env})
            if self.skills_dir and await environment.is_dir(self.skills_dir):
                (skills := paths.agent(DEFAULT_AGENT) / "skills").mkdir(parents=True)
                await environment.download_dir(self.skills_dir, skills)
            about = atif.Agent(name=self.name(), version=self.version(), model_name=self.model_name)
            recorder = TrajectoryRecorder(about, instruction)
            try:
                ended = await attempt(launch, Container(environment), instruction, recorder.observe)
            finally:
                self._report(recorder, context)
        if ended:
            context.metadata = {"status": ended.status, "model_calls": ended.turns}
            if ended.error:
                raise NonZeroAgentExitCodeError(ended.error)  # Harbor records it, and still verifies the work

    def _report(self, recorder: TrajectoryRecorder, context: AgentContext) -> None:
        usage = recorder.tally.usage
        context.n_input_tokens, context.n_output_tokens = usage.input_tokens, usage.output_tokens
        context.n_cache_tokens, context.cost_usd = usage.cache_read_tokens, recorder.tally.cost
        file = self.logs_dir / "trajectory.json"
        file.unlink(missing_ok=True)  # the container can write here too, and may have left a link
        with file.open("x") as output:
            json.dump(recorder.trajectory().to_json_dict(), output, indent=2)


def _plan(paths: UserPaths, model_name: str | None, options: TrialOptions, env: Mapping[str, str]) -> Launch:
    (project := paths.home / "project").mkdir()
    paths.root.mkdir()
    if options.config_file:
        shutil.copyfile(options.config_file, paths.config)
    wanted = LaunchOptions(
        cwd=project,
        env={**env, "HOME": str(paths.home)},
        mode=Mode.AUTO,
        model=model_name and model_name.replace("/", ":", 1),
        max_turns=options.max_turns,
        tuning=Tuning(options.effort and parse_effort(options.effort)),
    )
    return plan_launch(wanted, logging.getLogger(__name__).warning)


async def attempt(
    launch: Launch, container: Container, instruction: str, emit: Callable[[events.Event], None]
) -> events.TurnEnded | None:
    """Run the agent on a task. If Harbor cancels that, it stops before the verifier starts."""
    cancelled = threading.Event()

    async def converse(session: Session) -> events.TurnEnded:
        turn = asyncio.create_task(session.run(Prompt(instruction)))
        while not (await asyncio.wait([turn], timeout=_POLL_SECONDS))[0]:
            if cancelled.is_set():
                session.stop("timeout")
        return turn.result()

    def work() -> events.TurnEnded | None:
        with (
            closing(Connection(container, "container")) as connection,
            Session(replace(launch, sandbox=connection, web_tools=False), emit) as session,
        ):
            session.jobs.exit_after_turn(keep=True)  # a server that the agent started must be there to verify
            return None if cancelled.is_set() else asyncio.run(converse(session))

    pool = ThreadPoolExecutor(1, "benthic-trial")
    working = asyncio.wrap_future(pool.submit(work))
    pool.shutdown(wait=False)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.wait([working], timeout=_STOP_SECONDS)
        raise
