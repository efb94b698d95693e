"""/mode."""

from benthic.base.errors import BenthicError
from benthic.policy.modes import MODES, Mode
from benthic.session.command import Choice, Command, FrontEnd


def modes(front: FrontEnd) -> list[Choice]:
    return [Choice(mode.value, detail=meaning) for mode, meaning in MODES.items()]


async def set_mode(front: FrontEnd, argument: str) -> None:
    name = argument.lower() or await front.pick(f"Mode (now {front.mode})", modes(front))
    if name is None:
        return
    if name not in MODES:
        raise BenthicError(f"There is no mode {name!r}. Use one of: {', '.join(MODES)}.")
    front.set_mode(Mode(name))
    front.say(f"The mode is now {front.mode}.")


COMMANDS = [
    Command("mode", "Choose what the agent may do unasked", set_mode, "[NAME]", modes, during_turn=True),
]
