"""Gives a subagent the model and the tools that its definition asks for."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from langchain_core.language_models import BaseChatModel

from benthic.base.errors import BenthicError
from benthic.knowledge.definitions import Definition
from benthic.knowledge.subagents import JOB_TOOLS, is_named_by, model_for
from benthic.mcp.tools import CALL, SEARCH
from benthic.models.build import build_model
from benthic.models.choice import choose_model
from benthic.models.chosen import choice_of
from benthic.policy.actions import Action, CallExternal, Patch, Read, RunCommand, Write
from benthic.policy.hook_conditions import Fit, HookedCall
from benthic.settings.load import Settings
from benthic.tools.base import CallContext, Tool, WrappedTool


def equip(
    defined: Definition, model: BaseChatModel, tools: Sequence[Tool[Any]], settings: Settings
) -> tuple[BaseChatModel, Sequence[Tool[Any]]]:
    """Choose a subagent's model and tools. `model` and `tools` are the lead's."""
    lead = choice_of(model)
    if spec := model_for(defined, lead.spec if lead else "", settings):
        model = build_model(choose_model(spec, settings))
    if defined.tools is None and not defined.denied_tools:
        return model, tools
    return model, [_Limited(tool, defined, settings) for tool in tools if _is_offered(tool.name, defined)]


def _is_offered(tool: str, defined: Definition) -> bool:
    if any("(" not in rule and is_named_by(rule, tool) for rule in defined.denied_tools):
        return False
    if defined.tools is None:
        return True
    if tool in (SEARCH, CALL) and any(rule.startswith("mcp__") for rule in defined.tools):
        return True
    return any(is_named_by(rule, tool) for rule in defined.tools)


class _Limited(WrappedTool):
    """Holds each call to rules such as `Bash(git diff *)`. The gate still judges what they let through."""

    def __init__(self, inner: Tool[Any], defined: Definition, settings: Settings) -> None:
        super().__init__(inner)
        self._defined = defined
        self._settings = settings

    def action(self, args: Any, context: CallContext) -> Action:
        action = self.inner.action(args, context)
        for part in action.writes if isinstance(action, Patch) else [action]:
            self._require_allowed(args, part)
        return action

    def _require_allowed(self, args: Any, action: Action) -> None:
        allowed = self._defined.tools
        for rule in self._defined.denied_tools:
            if self._fit(rule, args, action) is not Fit.NONE:
                raise BenthicError(f"Not run: this subagent may not use {rule}.")
        is_exempt = self.name in (SEARCH, *JOB_TOOLS)  # these serve a call that was allowed
        if allowed and not is_exempt and all(self._fit(r, args, action) is not Fit.WHOLE for r in allowed):
            raise BenthicError(f"Not run: this subagent may use only {', '.join(allowed)}.")

    def _fit(self, rule: str, args: Any, action: Action) -> Fit:
        if isinstance(action, CallExternal):
            named = fnmatchcase(action.tool, rule) or any(
                fnmatchcase(action.hook_name, rule + end) for end in ("", "__*")
            )
            return Fit.WHOLE if named else Fit.NONE
        if rule.startswith("mcp__") or not is_named_by(rule, self.name):
            return Fit.NONE
        _, bracket, pattern = rule.partition("(")
        if not bracket:
            return Fit.WHOLE
        match action:
            case RunCommand(command):
                kind, given = "Bash", {"command": command}
            case Read(path) | Write(path):
                kind, given = "Read", {"file_path": path}
            case _:
                kind, given = "WebFetch", dict(args)
        call = HookedCall([kind], given, "", self._settings.project, self._settings.paths.home)
        return call.fit(f"{kind}({pattern}")
