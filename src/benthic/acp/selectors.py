"""The editor's menus: modes, models and slash commands."""

from collections.abc import Iterable
from typing import Any

from acp import schema

from benthic.base.errors import BenthicError
from benthic.policy.modes import MODES, Mode
from benthic.session.command import Choice, Command, FrontEnd
from benthic.session.commands.models import efforts, known_models
from benthic.session.commands.modes import modes

SERVERS_OWN = "default"  # the effort of a model that we send none to


def parse_mode(name: str) -> Mode:
    if name not in MODES:
        raise BenthicError(f"There is no mode {name!r}. Use one of: {', '.join(MODES)}.")
    return Mode(name)


def mode_state(current: Mode) -> schema.SessionModeState:
    available = [
        schema.SessionMode(id=mode, name=mode.title(), description=meaning) for mode, meaning in MODES.items()
    ]
    return schema.SessionModeState(current_mode_id=current, available_modes=available)


def config_options(front: FrontEnd) -> list[Any]:
    model = front.session.model
    options = [_select("mode", front.mode, modes(front)), _select("model", model.spec, known_models(front))]
    if levels := efforts(front):
        unset = [] if model.effort else [Choice(SERVERS_OWN, detail="as the server decides")]
        options.append(_select("effort", model.effort or SERVERS_OWN, [*unset, *levels], "thought_level"))
    return options


def available_commands(commands: Iterable[Command[Any]]) -> schema.AvailableCommandsUpdate:
    return schema.AvailableCommandsUpdate(
        available_commands=[
            schema.AvailableCommand(
                name=command.name,
                description=command.summary,
                input=schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.usage))
                if command.usage
                else None,
            )
            for command in commands
        ]
    )


def _select(
    name: str, current: str, choices: Iterable[Choice], category: str | None = None
) -> schema.SessionConfigOptionSelect:
    options = [
        schema.SessionConfigSelectOption(value=choice.value, name=choice.value, description=choice.detail)
        for choice in choices
    ]
    return schema.SessionConfigOptionSelect(
        id=name, name=name.title(), category=category or name, current_value=current, options=options
    )
