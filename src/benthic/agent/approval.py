"""A checked call, the question about it, and whether an answer lets it run.

A front end's decision and one that resumes an interrupt are both enforced here.
"""

from dataclasses import replace

from langchain_core.messages import ToolCall

from benthic.agent.events import UNANSWERED, ApprovalRequest, Decision, Outcome
from benthic.agent.toolbox import PreparedCall
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.policy.actions import Action, RunCommand, holds_secrets, writes_in
from benthic.policy.gate import Verdict
from benthic.policy.hooks import HookOutcome
from benthic.tools.display import Display, change_digest


class NotRun(BenthicError):
    """The call was refused or rejected. `flag` is the option that would allow it with nobody to ask."""

    outcome: Outcome = "refused"

    def __init__(self, reason: str, flag: str | None = None) -> None:
        super().__init__(reason)
        self.flag = flag


class Unanswered(NotRun):
    outcome = "unanswered"

    def __init__(self) -> None:
        super().__init__(UNANSWERED)


class Rejected(NotRun):
    outcome = "rejected"

    def __init__(self, said: str) -> None:
        advice = f"They said: {said}" if said else "Don't try it another way; ask what they want instead."
        super().__init__(f"The user rejected this call. {advice}")
        self.said = said


@frozen
class CheckedCall:
    call: ToolCall  # as hooks left it
    prepared: PreparedCall | None  # None for a tool that the program's author passed in and vouches for
    verdict: Verdict
    hooks: HookOutcome | None

    @property
    def subject(self) -> str:
        return self.prepared.subject if self.prepared else str(self.call["args"])

    @property
    def action(self) -> Action | None:
        return self.prepared.action if self.prepared else None

    @property
    def target(self) -> str:
        """What an approval covers. A link that is moved afterwards changes it; an earlier `cd` doesn't."""
        if self.prepared is None:
            return self.subject
        action = self.prepared.action
        return repr(replace(action, cwd="") if isinstance(action, RunCommand) else action)

    def question(self, parent: str | None, *, may_yet_apply: bool = False) -> ApprovalRequest:
        """Make the question. A call that can't apply raises, unless an earlier one may yet change that."""
        call, verdict, preview = self.call, self.verdict, None
        try:
            preview = self._preview()
        except (BenthicError, OSError):
            # Whether an edit fits a secret file would tell the model what is in it.
            if not (may_yet_apply or any(map(holds_secrets, writes_in(self.action)))):
                raise
        return ApprovalRequest(
            call["id"] or "",
            call["name"],
            call["args"],
            self.subject,
            verdict.reason,
            preview,
            verdict.rules,
            parent,
        )

    def shows_same_change(self, digest: str) -> bool:
        return change_digest(self._preview()) == digest

    def _preview(self) -> Display | None:
        return (
            self.prepared.tool.preview(self.prepared.args, self.prepared.context) if self.prepared else None
        )


@frozen
class Answer:
    """What was decided about a call, and what the person was looking at."""

    decision: Decision | None = None
    target: str | None = None
    shown: str | None = None  # a digest of the diff
    hooks: HookOutcome | None = None  # what they said when the question was put
    failure: str | None = None  # why nobody was asked: the call could only fail

    @classmethod
    def to(cls, question: ApprovalRequest, checked: CheckedCall, decision: Decision | None) -> "Answer":
        return cls(decision, checked.target, change_digest(question.preview), checked.hooks)

    @property
    def is_approval(self) -> bool:
        return bool(self.decision and self.decision.approved)

    @property
    def is_edit(self) -> bool:
        return bool(self.decision and self.decision.edited_args is not None)

    @property
    def stand_in(self) -> str | None:
        """Text that the person gave in place of the result."""
        return self.decision.stand_in if self.decision else None

    def edited(self, call: ToolCall) -> ToolCall:
        if not self.decision or self.decision.edited_args is None:
            return call
        return {**call, "name": self.decision.edited_name or call["name"], "args": self.decision.edited_args}

    def require_accepted(self) -> None:
        if self.failure:
            raise BenthicError(self.failure)
        if self.decision and not self.decision.approved:
            raise Rejected(self.decision.message)

    def require_covers(self, checked: CheckedCall) -> None:
        """Raises unless the call, as it was just checked, is allowed or is the one that was approved."""
        verdict = checked.verdict
        if verdict.outcome == "refuse":
            raise NotRun(f"Refused. {verdict.reason}", verdict.flag)
        if verdict.outcome == "allow" or self.is_edit or self.stand_in is not None:
            return
        if not self.decision or self.target != checked.target:
            raise NotRun(
                f"Not run. {verdict.reason} That needs a fresh approval, so send the call again, alone."
            )
        if self.shown and not checked.shows_same_change(self.shown):
            raise NotRun(
                "Not run: the file has changed since the user saw this diff, so the call would do something "
                "else. Read the file, then send the call again, alone."
            )
