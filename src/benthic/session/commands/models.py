"""/model and /effort."""

import asyncio
from typing import TYPE_CHECKING

from benthic.agent.events import Usage
from benthic.base.errors import BenthicError
from benthic.models.catalog import EFFORTS, parse_effort
from benthic.session.command import Choice, Command, FrontEnd
from benthic.session.cost import price
from benthic.session.threads import ThreadStore
from benthic.settings.providers import HOSTED, LOCAL, LOCAL_MODEL_VARIABLE, MAKERS

if TYPE_CHECKING:
    from benthic.session.session import Session


def known_models(front: FrontEnd) -> list[Choice]:
    session = front.session
    settings = session.settings
    found = {session.model.spec: "in use"}
    for thread in ThreadStore(settings.paths).recent(limit=100):
        found.setdefault(thread.model, "used before")
    for name, table in settings.config.table("models").table("providers").tables().items():
        for model in table.strings("models"):
            found.setdefault(f"{name}:{model}", "in config.toml")
    if local := settings.variable(LOCAL_MODEL_VARIABLE):
        found.setdefault(f"{LOCAL.name}:{local}", "")
    for provider in HOSTED:
        has_key = settings.variable(*provider.key_variables)
        if has_key or provider in MAKERS:
            found.setdefault(
                f"{provider.name}:{provider.defaults[0]}", "" if has_key else "needs a key: /login"
            )
    for name in session.served_models.get(session.model.provider, ()):
        found.setdefault(f"{session.model.provider}:{name}", "")
    return [Choice(spec, detail=detail) for spec, detail in found.items()]


def ask_for_models(session: "Session") -> None:
    """Have `known_models` include what the provider in use serves. Blocks, the first time."""
    from benthic.models.listing import served_models

    model = session.model
    if model.provider not in session.served_models:
        session.served_models[model.provider] = served_models(model)


async def switch_model(front: FrontEnd, argument: str) -> None:
    session = front.session
    if not argument:
        try:
            await front.working("Asking for the models", asyncio.to_thread(ask_for_models, session))
        except BenthicError as error:
            front.say(f"The provider's own list is missing. {error}")
    known = known_models(front)

    def find(text: str) -> list[Choice]:
        matching = [choice for choice in known if text.strip().lower() in choice.value.lower()]
        return matching or [Choice(text.strip(), detail="as typed")]

    if spec := argument or await front.search("Switch the model", find):
        # Not interruptible: the thread would go on and switch the model under a later turn.
        with front.spinner("Loading the model"):
            await asyncio.to_thread(session.switch_model, spec)
            await asyncio.to_thread(price, Usage(input_tokens=1), session.model.spec)
        front.say(f"Now using {session.model.spec}.")


def efforts(front: FrontEnd) -> list[Choice]:
    model = front.session.model
    levels = EFFORTS if model.abilities.efforts is None else model.abilities.efforts
    settable = [level for level in levels if model.at_effort(level).effort]
    return [Choice(level, detail="in use" if level == model.effort else "") for level in settable]


async def set_effort(front: FrontEnd, argument: str) -> None:
    session, choices = front.session, efforts(front)
    if not choices:
        raise BenthicError(
            session.model.at_effort("high").effort_notice or "This model has no effort to set."
        )
    if level := argument or await front.pick("How hard should the model reason?", choices):
        with front.spinner("Loading the model"):
            await asyncio.to_thread(session.set_effort, parse_effort(level))
        front.say(f"Reasoning effort: {session.model.effort}.")


COMMANDS = [
    Command("model", "Switch the model, keeping the thread", switch_model, usage="[PROVIDER:MODEL]"),
    Command("effort", "Set how hard the model reasons", set_effort, usage="[LEVEL]", complete=efforts),
]
