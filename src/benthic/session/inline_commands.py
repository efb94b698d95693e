"""Runs the !`commands` in a skill or a command file, as far as the gate allows them unasked.

The model is left to run the rest, so they meet the same hooks and approvals as any of its own.
"""

from collections.abc import Awaitable, Callable, Sequence

from langchain_core.messages import HumanMessage

from benthic.agent.spec import Step
from benthic.base.text import well_formed
from benthic.policy.actions import RunCommand
from benthic.policy.gate import Gate
from benthic.policy.hooks import Hooks
from benthic.tools.base import ToolResult


async def add_output(
    message: HumanMessage,
    commands: Sequence[RunCommand],
    gate: Gate,
    hooks: Hooks,
    run: Callable[[str, Step], Awaitable[ToolResult]],
    step: Step,
) -> None:
    """Put each command's output at the start of the message."""
    if hooks.matching("PreToolUse", ["Bash", "execute"]):
        return
    outputs = []
    for action in commands:
        if step.control.stopped.is_set() or (await step.io.blocking(gate.judge, action)).outcome != "allow":
            break  # later ones may depend on it
        result = await run(action.command, step)
        outputs.append(well_formed(f"<output>\n$ {action.command}\n{result.text}\n</output>\n\n"))
    if isinstance(message.content, str):
        message.content = "".join(outputs) + message.content
    elif outputs:
        message.content.insert(0, {"type": "text", "text": "".join(outputs)})
