"""Turns a session's events into a trajectory in Harbor's format, ATIF."""

from datetime import UTC, datetime
from typing import Any

from harbor.models import trajectories as atif

from benthic.agent import events
from benthic.session.cost import Tally


class TrajectoryRecorder:
    def __init__(self, agent: atif.Agent, instruction: str) -> None:
        self.tally = Tally()
        self._agent = agent
        self._thread_id: str | None = None
        self._steps: dict[str | None, list[atif.Step]] = {}  # a subagent's are under its `task` call's ID
        self._reasoning = ""
        self._add(None, source="user", message=instruction)

    def observe(self, event: events.Event) -> None:
        before = self.tally.cost
        self.tally.observe(event)
        cost = None if self.tally.cost == before else (self.tally.cost or 0) - (before or 0)
        match event:
            case events.TurnStarted():
                self._thread_id = event.thread_id
            case events.ModelStarted(parent=None):
                self._reasoning = ""
            case events.ReasoningDelta():
                self._reasoning += event.text
            case events.Reply():
                reasoning = self._reasoning if event.parent is None else ""
                self._add_model_call(
                    event,
                    cost,
                    message=event.text,
                    model_name=event.model,
                    reasoning_content=reasoning or None,
                )
            case events.Compacted():
                sizes = {"tokens_before": event.before, "tokens_after": event.after}
                self._add_model_call(event, cost, message="", extra={"compaction": sizes})
            case events.ToolStarted():
                self._add_call(event)
            case events.ToolFinished():
                self._add_result(event)

    def trajectory(self) -> atif.Trajectory:
        usage, steps = self.tally.usage, self._steps[None]
        subagents = [
            atif.Trajectory(trajectory_id=task, agent=self._agent, steps=own)
            for task, own in self._steps.items()
            if task
        ]
        totals = atif.FinalMetrics(
            total_prompt_tokens=usage.input_tokens,
            total_completion_tokens=usage.output_tokens,
            total_cached_tokens=usage.cache_read_tokens,
            total_cost_usd=self.tally.cost,
            total_steps=len(steps),
        )
        return atif.Trajectory(
            session_id=self._thread_id,
            agent=self._agent,
            steps=steps,
            subagent_trajectories=subagents or None,
            final_metrics=totals,
        )

    def _add(self, parent: str | None, **fields: Any) -> None:
        steps = self._steps.setdefault(parent, [])
        steps.append(atif.Step(step_id=len(steps) + 1, timestamp=datetime.now(UTC).isoformat(), **fields))

    def _add_model_call(
        self, event: events.Reply | events.Compacted, cost: float | None, **fields: Any
    ) -> None:
        usage = event.usage
        metrics = atif.Metrics(
            prompt_tokens=usage.input_tokens,
            completion_tokens=usage.output_tokens,
            cached_tokens=usage.cache_read_tokens,
            cost_usd=cost,
            extra={"cache_write_tokens": usage.cache_write_tokens} if usage.cache_write_tokens else None,
        )
        self._add(event.parent, source="agent", llm_call_count=1, metrics=metrics, **fields)

    def _add_call(self, call: events.ToolStarted) -> None:
        step = self._steps[call.parent][-1]
        made = atif.ToolCall(tool_call_id=call.id, function_name=call.name, arguments=call.args)
        step.tool_calls = [*(step.tool_calls or ()), made]

    def _add_result(self, end: events.ToolFinished) -> None:
        step = self._steps[end.parent][-1]
        delegated = [atif.SubagentTrajectoryRef(trajectory_id=end.id)] if end.id in self._steps else None
        result = atif.ObservationResult(
            source_call_id=end.id,
            content=end.text,
            subagent_trajectory_ref=delegated,
            extra={"status": end.status},
        )
        step.observation = step.observation or atif.Observation(results=[])
        step.observation.results.append(result)
