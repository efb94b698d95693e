"""What must hold before a turn may end: a command that passes, and an answer that fits a JSON Schema."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from benthic.base.errors import BenthicError, UsageError
from benthic.base.text import one_line
from benthic.settings.config import read_small_text

if TYPE_CHECKING:
    from benthic.agent.spec import Step
    from benthic.tools.base import ToolResult

MAX_CHECKS = 25  # that fail, where --max-turns sets no limit
MAX_WRONG_ANSWERS = 4
_NOT_FOUND, _MAX_NOT_FOUND = 127, 3  # bash's exit code, and how often
_FENCE = re.compile(r"\A```\w*\n(.*)\n```\Z", re.DOTALL)


class AnswerSchema:
    def __init__(self, file: Path) -> None:
        from jsonschema import SchemaError, validators
        from referencing import Registry

        if not file.is_file():
            raise UsageError(f"--output-schema names {file}, which is not a file.")
        try:
            self.schema: Mapping[str, Any] = json.loads(read_small_text(file))
            kind = validators.validator_for(self.schema)
            kind.check_schema(dict(self.schema))
        except (ValueError, TypeError, SchemaError, RecursionError) as error:
            cause = one_line(getattr(error, "message", str(error)))
            raise UsageError(f"{file} is not a JSON Schema: {cause}") from None
        self._file = file
        self._validator = kind(self.schema, registry=Registry())  # which fetches nothing

    def parse(self, answer: str) -> str:
        """Give the answer as bare JSON, or raise ValueError with what is wrong."""
        from referencing.exceptions import Unresolvable

        text = _FENCE.sub(r"\1", answer.strip())
        try:
            value = json.loads(text, parse_constant=_not_json)
            errors = [
                f"{each.json_path}: {one_line(each.message)}" for each in self._validator.iter_errors(value)
            ]
        except RecursionError:
            errors = ["it nests too deeply"]
        except Unresolvable as error:
            raise BenthicError(f"{self._file} refers to {error.ref}. Put that in the file itself.") from None
        if errors:
            raise ValueError("; ".join(errors[:5]))
        return text


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


@dataclass
class Finish:
    """The conditions of one turn. `run` runs a command for the user, and shows it."""

    until: str | None
    schema: AnswerSchema | None
    run: Callable[[str, "Step"], Awaitable["ToolResult"]]
    valid_answer: str = ""
    _failed_checks: int = 0
    _times_not_found: int = 0
    _wrong_answers: int = 0

    def notes(self) -> list[str]:
        """What the model is told at the start."""
        notes = []
        if self.until:
            notes.append(f"When you finish, this is run, and you are sent back until it passes: {self.until}")
        if self.schema:
            schema = json.dumps(self.schema.schema, ensure_ascii=False, separators=(",", ":"))
            notes.append(f"Your last message must be only JSON that fits this schema: {schema}")
        return notes

    async def objection(self, answer: str, step: "Step") -> str | None:
        """Say why the turn can't end with this answer. Raises when asking again has not helped."""
        return (self.until and await self._failed_check(self.until, step)) or self._wrong_answer(answer, step)

    async def _failed_check(self, command: str, step: "Step") -> str | None:
        from benthic.tools.shell_tools import Executed  # this module loads before the engine does

        result = await self.run(command, step)
        if not result.failed:
            return None
        self._failed_checks += 1
        if isinstance(result, Executed) and result.exit_code == _NOT_FOUND:
            self._times_not_found += 1  # once is no mistake of the user's: the agent may have to install it
        if self._times_not_found >= _MAX_NOT_FOUND:
            raise BenthicError(f"`{command}` names a program that isn't found. Check its spelling.")
        if step.control.max_turns is None and self._failed_checks >= MAX_CHECKS:
            raise BenthicError(
                f"`{command}` has failed {MAX_CHECKS} times. To go on longer, set --max-turns."
            )
        return f"The user's check still fails. Fix the cause; don't weaken it.\n$ {command}\n{result.text}"

    def _wrong_answer(self, answer: str, step: "Step") -> str | None:
        try:
            self.valid_answer = self.schema.parse(answer) if self.schema else answer
        except ValueError as problem:
            self._wrong_answers += 1
            if self._wrong_answers >= MAX_WRONG_ANSWERS:
                raise BenthicError(
                    f"The answer did not fit the schema in {MAX_WRONG_ANSWERS} tries: {problem}"
                ) from None
            step.notify(f"The answer doesn't fit the schema ({problem}). Asking again.")
            return f"That is not JSON that fits the schema: {problem}\nSend the whole JSON, and nothing else."
        return None
