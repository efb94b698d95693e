"""`/rules`: lists every rule in force, removes a saved one, and changes the default for all projects."""

import asyncio

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.policy.modes import Mode
from benthic.policy.saved import DEFAULTS, Default, SavedDefault
from benthic.session.command import Choice, FrontEnd
from benthic.session.defaults import why_not_confined

_DEFAULT = "default"


async def rules(front: FrontEnd, argument: str) -> None:
    session = front.session
    front.say(f"The mode is {front.mode}. /mode changes what the agent may do unasked.")
    if written := _written_rules(front):
        front.table(written, ("Effect", "Rule", "Where"))
    default = SavedDefault(session.settings.paths).load() or Default.ASK
    choices = [Choice(rule, detail="remove") for rule in sorted(session.gate.saved_rules)]
    choices.append(Choice(_DEFAULT, "In all projects", DEFAULTS[default]))
    picked = await front.pick("Pick a saved rule to remove it, or change the default", choices)
    if picked == _DEFAULT:
        await _change_default(front)
    elif picked:
        session.change_rules(remove=[picked])
        front.say(f"Removed the rule {picked}")


def _written_rules(front: FrontEnd) -> list[tuple[str, str, str]]:
    gate, settings = front.session.gate, front.session.settings
    allowed, rows = gate.allow_list, []
    for rule in sorted(settings.permissions, key=lambda rule: rule.effect, reverse=True):
        is_replaced = (
            rule.effect == "allow"
            and rule.subject == "command"
            and not (allowed.patterns or allowed.allows_all)
        )
        place = (
            str(rule.file).replace(f"{settings.project.root}/", "").replace(f"{settings.paths.home}/", "~/")
        )
        rows += [] if is_replaced else [(str(rule.effect), one_line(rule.text, 200), place)]
    entries = ["all"] if allowed.allows_all else []
    entries += ["recommended"] if allowed.recommended else []
    entries += sorted([*map(" ".join, allowed.prefixes), *map(":".join, allowed.grants)])
    return rows + [("allow", entry, "the shell allow-list") for entry in entries]


async def _change_default(front: FrontEnd) -> None:
    session = front.session
    picked = await front.pick(
        "In all projects", [Choice(each, detail=text) for each, text in DEFAULTS.items()]
    )
    if not picked:
        return
    default = Default(picked)
    if default is Default.CONFINED and (problem := await asyncio.to_thread(why_not_confined, session)):
        raise BenthicError(f"Confined mode can't start here. {problem}")
    SavedDefault(session.settings.paths).save(default)
    session.gate.reads_freely = default is Default.READS
    if front.mode in (Mode.ASK, Mode.CONFINED):
        front.set_mode(Mode.CONFINED if default is Default.CONFINED else Mode.ASK)
    front.say(f"From now on, in all projects: {DEFAULTS[default]}.")
