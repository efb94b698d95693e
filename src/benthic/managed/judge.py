"""Judges a served agent's calls by its author's rules: `permissions` on paths, and `interrupt_on`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolCall

from benthic.managed.call import current_call
from benthic.managed.mounts import is_mounted
from benthic.policy.actions import Action, Read, Write
from benthic.policy.gate import ALLOW, Verdict
from benthic.workspace.wildcards import glob_matcher
from managed_deepagents.agent import DECISIONS

_COMMANDS_ESCAPE_RULES = {
    "allowed_decisions": ["approve", "edit", "reject"],
    "description": "A command can reach the files that this agent's permissions protect.",
}
Operation = Literal["read", "write"]


class ServedJudge:
    def __init__(
        self, interrupt_on: Mapping[str, Any], permissions: "PathRules", *, has_sandbox: bool
    ) -> None:
        guarded = (path for rule in permissions.rules if rule["mode"] != "allow" for path in rule["paths"])
        implied = (
            {"execute": _COMMANDS_ESCAPE_RULES} if has_sandbox and not all(map(is_mounted, guarded)) else {}
        )
        self._reviews: dict[str, Any] = {
            name: {"allowed_decisions": DECISIONS} if review is True else review
            for name, review in {**implied, **interrupt_on}.items()
            if review
        }
        self._permissions = permissions
        self.attended = bool(self._reviews) or any(rule["mode"] == "interrupt" for rule in permissions.rules)

    def judge(self, call: ToolCall, action: Action | None) -> Verdict:
        verdict = self._permissions.verdict(action) if isinstance(action, Read | Write) else ALLOW
        return verdict if verdict.outcome == "refuse" else self._review(call) or verdict

    def _review(self, call: ToolCall) -> Verdict | None:
        if not (review := self._reviews.get(call["name"])):
            return None
        state, runtime = current_call.get().state, current_call.get().runtime
        if review.get("when") and not review["when"](ToolCallRequest(call, None, state, runtime)):
            return None
        description = review.get("description") or f"{call['name']} needs approval."
        form = {"allowed_decisions": list(review["allowed_decisions"])}
        return Verdict(
            "ask",
            description(call, state, runtime) if callable(description) else description,
            form=form | ({"args_schema": review["args_schema"]} if review.get("args_schema") else {}),
        )


class PathRules:
    """The first rule that matches a path decides, and what none matches is allowed."""

    def __init__(self, rules: Iterable[Mapping[str, Any]] = ()) -> None:
        self.rules = list(rules)
        self._patterns = [[_matcher(path) for path in rule["paths"]] for rule in self.rules]

    def mode(self, operation: Operation, path: str) -> str:
        """One of allow, deny and interrupt."""
        for rule, patterns in zip(self.rules, self._patterns, strict=True):
            if operation in rule["operations"] and any(each.fullmatch(f"root{path}") for each in patterns):
                return str(rule["mode"])
        return "allow"

    def verdict(self, action: Read | Write) -> Verdict:
        operation: Operation = "read" if isinstance(action, Read) else "write"
        return {
            "deny": Verdict("refuse", f"This agent has no permission to {operation} {action.path}."),
            "interrupt": Verdict("ask", f"It would {operation} {action.path}, which needs approval."),
        }.get(self.mode(operation, action.path), ALLOW)


def _matcher(pattern: str) -> re.Pattern[str]:
    # The made-up first folder anchors the pattern: with no slash in it, it would match at any depth.
    return glob_matcher(f"root{pattern}")
