"""Puts tool calls, their results and a finished answer to the user's hooks, in Claude Code's terms."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage

from benthic.agent.approval import CheckedCall
from benthic.agent.messages import last_exchange, marks_of, note
from benthic.agent.nudges import notes_this_turn
from benthic.agent.spec import Step
from benthic.agent.toolbox import PreparedCall
from benthic.policy.actions import CallExternal, Patch, PatchWrite, Read, Write
from benthic.policy.gate import ALLOW, Verdict
from benthic.policy.hooks import HookOutcome, Hooks
from benthic.tools.masking import Masker

MAX_STOP_HOOK_ROUNDS = 8
# Hooks know tools by the names that Claude Code gives them. Matchers may use either.
_HOOK_NAMES = {
    "execute": "Bash",
    "write_job": "Bash",  # or a shell on a terminal would be a way past every guard
    "write_file": "Write",
    "edit_file": "Edit",
    "read_file": "Read",
    "ls": "LS",
    "glob": "Glob",
    "grep": "Grep",
    "task": "Task",
    "write_todos": "TodoWrite",
    "fetch_url": "WebFetch",
    "web_search": "WebSearch",
}
_EDIT_NAMES = ("Edit", "Write", "edit_file", "write_file")


def before_call(
    hooks: Hooks | None, call: ToolCall, prepared: PreparedCall | None, step: Step
) -> HookOutcome | None:
    if hooks and _any_matches(hooks, "PreToolUse", call, prepared):
        return _fire_for_call(hooks, "PreToolUse", call, prepared, {}, step)
    return None


def with_input(call: ToolCall, prepared: PreparedCall | None, given: dict[str, Any]) -> ToolCall:
    if (external := _external(prepared)) and external.tool != call["name"]:
        given = {"name": external.tool, "arguments": given}
    if call["name"] == "write_job":
        given = {**call["args"], "text": given.get("command")}
    return {**call, "args": given}


def overrule(verdict: Verdict, said: HookOutcome | None, attended: bool) -> Verdict:
    """The verdict, once what the hooks said is taken into account."""
    if said is None:
        return verdict
    if said.blocks or said.halt:
        return Verdict("refuse", "A hook blocked it: " + "\n".join(said.blocks or [said.halt or ""]))
    could_be_approved = verdict.outcome == "ask" or verdict.flag is not None
    if said.permission == "allow" and could_be_approved and not verdict.needs_person:
        return ALLOW
    if said.permission == "ask" and (verdict.outcome == "allow" or could_be_approved):
        reason = f"{verdict.reason if verdict.needs_person else ''} A hook wants a person to approve it."
        return Verdict("ask" if attended else "refuse", reason.strip())
    return verdict


async def after_call(
    hooks: Hooks | None, checked: CheckedCall, result: ToolMessage, step: Step
) -> HookOutcome | None:
    event, field = (
        ("PostToolUseFailure", "error") if result.status == "error" else ("PostToolUse", "tool_response")
    )
    call, prepared = checked.call, checked.prepared
    if hooks and _any_matches(hooks, event, call, prepared):
        return await step.io.blocking(
            _fire_for_call, hooks, event, call, prepared, {field: str(result.text)}, step
        )
    return None


def halt_in(messages: Sequence[AnyMessage]) -> str | None:
    """Why a hook ended the turn at one of the newest results, if one did."""
    results = last_exchange(messages)[1] if messages and messages[-1].type == "tool" else ()
    return next(filter(None, (marks_of(message).get("halt") for message in results)), None)


async def objection_to_stopping(
    hooks: Hooks | None, before: Sequence[AnyMessage], reply: AIMessage, mask: Masker, step: Step
) -> HumanMessage | None:
    event = "SubagentStop" if step.parent else "Stop"
    if not (hooks and hooks.matching(event)):
        return None
    rounds = notes_this_turn(before, "stop_hook")
    fields = {"stop_hook_active": rounds > 0, "last_assistant_message": str(reply.text)}
    said = await step.io.blocking(_fire, hooks, event, fields, (), step)
    if not said.blocks or said.halt:
        return None
    reasons = await step.io.blocking(mask, "\n".join(said.blocks))
    if rounds >= MAX_STOP_HOOK_ROUNDS:
        step.notify(f"A {event} hook still objects after {rounds} rounds: {reasons[:500]}")
        return None
    step.notify(f"A {event} hook sent the agent back to work: {reasons[:500]}")
    return note("stop_hook", f"The user's {event} hook says that you are not done:\n{reasons}")


def _any_matches(hooks: Hooks, event: str, call: ToolCall, prepared: PreparedCall | None) -> bool:
    is_patch = prepared and isinstance(prepared.action, Patch)
    return bool(hooks.matching(event, [*_names(call, prepared), *(_EDIT_NAMES if is_patch else ())]))


def _fire_for_call(
    hooks: Hooks,
    event: str,
    call: ToolCall,
    prepared: PreparedCall | None,
    fields: dict[str, Any],
    step: Step,
) -> HookOutcome:
    names, external = _names(call, prepared), _external(prepared)
    given = dict(external.arguments if external else call["args"])
    if call["name"] == "write_job":
        given["command"] = given.pop("text", "")
    spelling = ""
    if prepared and "file_path" in given and isinstance(prepared.action, Read | Write):
        spelling, given["file_path"] = str(given["file_path"]), prepared.action.path
    payload = {"tool_name": names[0], "tool_input": given, "tool_use_id": call["id"], **fields}
    said = _fire(hooks, event, payload, names, step, spelling)
    if prepared and isinstance(prepared.action, Patch):
        writes = [each for each in prepared.action.writes if event != "PostToolUse" or each.kind != "remove"]
        _add_up(said, [_fire_for_file(hooks, event, payload, write, step) for write in writes])
    return said


def _fire_for_file(
    hooks: Hooks, event: str, payload: dict[str, Any], write: PatchWrite, step: Step
) -> HookOutcome:
    """Put one file of a patch to the hooks of both Edit and Write, with the fields that either expects."""
    name = "Edit" if write.kind == "edit" else "Write"
    given = {"file_path": write.path, "content": write.new, "old_string": write.old, "new_string": write.new}
    payload = {**payload, "tool_name": name, "tool_input": given}
    said = _fire(hooks, event, payload, [name, *_EDIT_NAMES], step, write.named)
    if event == "PreToolUse" and said.updated_input not in (None, given):
        said.blocks.append(f"It rewrites changes to {write.named}, so use edit_file or write_file there.")
    return said


def _add_up(said: HookOutcome, of_files: Sequence[HookOutcome]) -> None:
    """One file is enough to block a patch or to ask about it, but it takes all to allow it."""
    for each in of_files:
        said.blocks += [reason for reason in each.blocks if reason not in said.blocks]
        said.context += [text for text in each.context if text not in said.context]
        said.halt = said.halt or each.halt
    permissions = {each.permission for each in of_files}
    if "ask" in permissions:
        said.permission = "ask"
    elif permissions == {"allow"}:
        said.permission = said.permission or "allow"


def _fire(
    hooks: Hooks, event: str, payload: dict[str, Any], names: Sequence[str], step: Step, spelling: str = ""
) -> HookOutcome:
    said = hooks.fire(event, step.thread_id, payload, step.control.stopped, names, spelling)
    for text in said.notices:
        step.notify(text)
    return said


def _external(prepared: PreparedCall | None) -> CallExternal | None:
    """Hooks see the MCP tool itself, also when it is reached through `call_mcp_tool`."""
    return prepared.action if prepared and isinstance(prepared.action, CallExternal) else None


def _names(call: ToolCall, prepared: PreparedCall | None) -> list[str]:
    if external := _external(prepared):
        return [external.hook_name, external.tool, call["name"]]
    names = [_HOOK_NAMES.get(call["name"], call["name"]), call["name"]]
    return [*names, "Agent"] if call["name"] == "task" else names  # its newer name there
