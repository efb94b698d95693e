"""Calls the model until it answers: waits out passing faults, and works round what a provider refuses."""

import logging
import random
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from langchain_core.language_models import BaseChatModel

from benthic.agent.messages import NO_IMAGES, NO_REASONING
from benthic.agent.spec import Step, TurnStopped
from benthic.base.errors import BenthicError
from benthic.models.build import model_name
from benthic.models.chosen import ChosenModel, choice_of
from benthic.models.faults import Fault, examine, explain, scrub, way_round

T = TypeVar("T")

MAX_WAIT_SECONDS = 120
_REPAIRS = {"images": NO_IMAGES, "too_large": NO_IMAGES, "reasoning": NO_REASONING}
_WITHOUT = {NO_IMAGES: "without the images", NO_REASONING: "without the earlier reasoning"}
log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, max_retries: int) -> None:
        self._max_retries = max_retries
        self._has_answered = False

    async def call(
        self,
        model: BaseChatModel,
        attempt: Callable[[list[str]], Awaitable[T]],
        step: Step,
        possible_repairs: Collection[str] = (),
    ) -> tuple[T, list[str]]:
        """Return the answer, and the repairs that `attempt` needed to get it.

        What can't be overcome is raised as the provider's own error, with an `Explanation` as a note.
        """
        repairs: list[str] = []
        retries = 0
        while True:
            choice = choice_of(model)
            try:
                answer = await attempt(repairs)
            except BenthicError:
                raise
            except Exception as error:
                scrub(error, choice)
                fault = examine(error)
                repair, limit, wait = _REPAIRS.get(fault.kind), self._limit(fault), _wait(fault, retries)
                if choice and (other := way_round(fault, choice)):
                    # Calls that ran side by side meet the same refusal, and only the first acts on it.
                    if isinstance(model, ChosenModel) and choice_of(model) is choice:
                        model.adopt(other[0])
                        log.warning("%s", other[1])
                        step.notify(other[1])
                elif repair and repair in possible_repairs and repair not in repairs:
                    repairs.append(repair)
                    step.notify(f"{fault.message}. Trying again {_WITHOUT[repair]}.")
                elif retries < limit and wait <= MAX_WAIT_SECONDS:
                    retries += 1
                    step.notify(f"{fault.message}. Retry {retries} of {limit} in {wait:.0f} s.")
                    await step.io.sleep(wait, step.control.stopped)
                    if step.control.stopped.is_set():
                        raise TurnStopped from error
                else:
                    error.add_note(explain(fault, model_name(model) or "The model", choice))
                    raise
            else:
                self._has_answered = True
                return answer, repairs

    def _limit(self, fault: Fault) -> int:
        if fault.kind == "unreachable" and not self._has_answered:
            # A server that was never reached is more likely misnamed than down.
            return min(1, self._max_retries)
        return self._max_retries if fault.kind in ("transient", "unreachable") else 0


def _wait(fault: Fault, retries: int) -> float:
    if fault.retry_after is not None:
        return fault.retry_after
    return min(2.0**retries, 30) * random.uniform(1, 1.25)
