"""The one place that decides whether an action runs, is asked about or is refused."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from benthic.base.frozen import frozen
from benthic.base.secrets import secret_among
from benthic.base.text import one_line
from benthic.policy import grants
from benthic.policy.actions import (
    Action,
    CallExternal,
    Delegate,
    Harmless,
    Network,
    Patch,
    Read,
    RunCommand,
    SingleAction,
    Write,
    holds_secrets,
)
from benthic.policy.modes import Access, Mode
from benthic.policy.permissions import Permissions
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.shell.disk import Look
from benthic.policy.shell.syntax import Uncovered
from benthic.policy.zones import Zone, Zones

EDIT_PROJECT = "edit: files in this project"
START_SUBAGENTS = "task: any subagent"
_RUN = "run: "


def run_rule(prefix: str) -> str:
    return _RUN + prefix


def network_rule(url: str) -> str:
    address = urlsplit(url)
    return f"network: {address.scheme}://{address.netloc.rpartition('@')[2].lower()}"


def allowed_commands(rules: Iterable[str]) -> AllowList:
    return AllowList.parse(rule.removeprefix(_RUN) for rule in rules if rule.startswith(_RUN))


@frozen
class Verdict:
    outcome: Literal["allow", "ask", "refuse"]
    reason: str = ""
    rules: tuple[str, ...] = ()  # saving these would allow the like of this action
    flag: str | None = None  # with nobody to ask, the option that would allow it
    form: Mapping[str, Any] | None = None  # where an author has limited the answers to a question
    needs_person: bool = False  # no hook can allow it


ALLOW = Verdict("allow")
_MAX_REASON = 500
_SANDBOX_ONLY = "It is on the user's machine, and auto mode covers only the sandbox."


@dataclass
class Gate:
    """Judges each call just before it starts, so `mode` and `saved_rules` may change in a turn."""

    zones: Zones
    mode: Mode
    attended: bool  # whether anybody can be asked
    allow_list: AllowList
    env: Mapping[str, str] = field(repr=False)
    saved_rules: frozenset[str] = frozenset()
    look: Look | None = None  # at a remote sandbox's disk
    kept_from_commands: Callable[[str], bool] = lambda path: False  # a program that confinement protects
    why_no_snapshot: Callable[[], str | None] = lambda: None  # if a command could not be undone now
    permissions: Permissions = field(default_factory=Permissions)
    reads_freely: bool = False  # the user's default allows read-only commands and subagents
    why_read_only: str = "Plan mode changes nothing; describe this step in your plan instead."

    def judge(self, action: Action) -> Verdict:
        if isinstance(action, Patch):
            return _strictest([self.judge(part) for part in action.parts])
        restricted = self._restriction(action)
        if restricted and restricted.outcome == "refuse":
            return restricted
        verdict = self._judge_unasked(action) if self.mode is Mode.AUTO else self._judge(action)
        if restricted and verdict.outcome != "refuse":
            outcome: Literal["ask", "refuse"] = "ask" if self.attended else "refuse"
            nobody = "" if self.attended else "Nobody can be asked in this run."
            reason = " ".join(filter(None, (verdict.reason, restricted.reason, nobody)))
            return Verdict(outcome, reason, needs_person=True)
        if verdict.outcome == "ask" and not self.attended:
            reason = f"{verdict.reason} That needs approval, and nobody can be asked in this run."
            # --auto-approve can't be added to another --mode.
            allow_all = "--auto-approve" if self.mode is Mode.HEADLESS else "--mode auto"
            flag = (verdict.flag or allow_all) if self._judge_unasked(action) is ALLOW else None
            return replace(verdict, outcome="refuse", reason=reason, flag=flag)
        return verdict

    def _restriction(self, action: Action) -> Verdict | None:
        """What deny and ask rules say. No mode, flag, saved rule or hook lifts it."""
        try:
            rule = self.permissions.restriction(action)
        except Uncovered as problem:
            return Verdict("refuse", f"The command {problem} against the user's rules. Write it more simply.")
        if rule and rule.effect == "deny":
            unclear = " If a variable or $(...) only makes it look so, spell that out."
            advice = unclear if isinstance(action, RunCommand) and "$" in action.command else ""
            return Verdict("refuse", f"The rule {rule} denies it, so don't try another way.{advice}")
        return Verdict("ask", f"The rule {rule} asks about it.") if rule else None

    def _judge_unasked(self, action: Action) -> Verdict:
        """Whoever gives a sandboxed agent a free hand doesn't mean on their own machine."""
        match action:
            case Read(path) if self.zones.on_host(path) and holds_secrets(action):
                return Verdict("refuse", f"{path} may hold secrets. {_SANDBOX_ONLY}")
            case Write(path) if self.zones.on_host(path) and not self.zones.is_prose(path):
                return Verdict("refuse", f"{path} is not Markdown, so it could be run. {_SANDBOX_ONLY}")
        return ALLOW

    def _judge(self, action: SingleAction) -> Verdict:
        match action:
            case Harmless():
                return ALLOW
            case Read(path):
                asks = holds_secrets(action) and not self.permissions.allows(action)
                return Verdict("ask", f"{path} may hold secrets.") if asks else ALLOW
            case Write():
                return self._judge_write(action)
            case RunCommand():
                return self._judge_command(action)
            case Network() if self.permissions.allows(action):
                return ALLOW
            case Delegate() if self.mode is not Mode.PLAN and self.permissions.allows(action):
                return ALLOW
            case Network(url, only_reads):
                ask = self._ask_unless if only_reads else self._ask_to_change
                return ask(network_rule(url), f"It reaches {url} over the network.")
            case CallExternal():
                return self._judge_external(action)
            case Delegate(remote):
                return self._judge_delegation(remote)

    def _judge_external(self, action: CallExternal) -> Verdict:
        if path := secret_among(action.arguments):
            return Verdict("ask", f"{one_line(path, _MAX_REASON)} may hold secrets.")
        if action.read_only or (self.mode is not Mode.PLAN and self.permissions.allows(action)):
            return ALLOW
        return self._ask_to_change(f"tool: {action.tool}", f"{action.tool} is not marked read-only.")

    def _judge_delegation(self, remote: str | None) -> Verdict:
        if remote and self.mode is not Mode.HEADLESS:
            reason = f"It gives work to {remote}, a remote agent whose calls you won't be asked about."
            return self._ask_to_change(f"task: remote agent {remote}", reason)
        asks = self.mode is Mode.ASK and not self.reads_freely
        return self._ask_unless(START_SUBAGENTS, "It starts a subagent.") if asks else ALLOW

    def _ask_to_change(self, rule: str, reason: str) -> Verdict:
        """No saved rule lets a plan change things."""
        return Verdict("ask", reason) if self.mode is Mode.PLAN else self._ask_unless(rule, reason)

    def _ask_unless(self, rule: str, reason: str) -> Verdict:
        return ALLOW if rule in self.saved_rules else Verdict("ask", reason, (rule,))

    def _judge_write(self, action: Write) -> Verdict:
        if self.mode is Mode.PLAN:
            return Verdict("refuse", self.why_read_only)
        path = action.path
        zone = Zone.SECRET if holds_secrets(action) else self.zones.classify(path)
        if zone is Zone.PROJECT and self.mode is Mode.CONFINED and self.kept_from_commands(path):
            return Verdict("ask", f"{path} is among the programs that run outside the sandbox.")
        if zone in (Zone.PROJECT, Zone.OUTSIDE) and self.permissions.allows(action):
            return ALLOW
        if zone is Zone.PROJECT and self.mode is Mode.ASK:
            return self._ask_unless(EDIT_PROJECT, "It changes a file in the project.")
        if zone is Zone.INSTRUCTIONS:  # a person who is there sees the diff, and can restore the file
            reason = f"{path} is {zone.value}; files in {self.zones.memories} can be saved freely."
            return ALLOW if self.attended else Verdict("ask", reason)
        return ALLOW if zone in (Zone.PROJECT, Zone.MEMORY) else Verdict("ask", f"{path} is {zone.value}.")

    def only_reads(self, action: RunCommand) -> bool:
        """Whether a command is known to change no file."""
        from benthic.policy.shell.review import only_reads  # loads the bash grammar

        return action.typed_into is None and only_reads(action.command, action.cwd, self.env)

    def _judge_command(self, action: RunCommand) -> Verdict:
        verdict = self._judge_by_rules(action)
        if verdict.outcome == "refuse" or not (reason := self.why_no_snapshot()) or self.only_reads(action):
            return verdict
        # Rules are given in the trust that a command can be undone, so none lifts this.
        return Verdict("ask", f"{verdict.reason} {reason}".strip(), needs_person=verdict.needs_person)

    def _judge_by_rules(self, action: RunCommand) -> Verdict:
        mode = self.mode
        if action.typed_into is not None:
            return self._judge_typing(action.typed_into, action.confined)
        if mode is not Mode.CONFINED:
            return self._review(action, self.saved_rules, planning=mode is Mode.PLAN)
        if action.confined:
            return self._judge_access(action)
        if action.why_outside:
            why = one_line(action.why_outside, _MAX_REASON)
            reason = f'It would run outside the sandbox. The model\'s reason: "{why}"'
            return Verdict("ask", reason, needs_person=True)
        # Whoever chose this mode expects a sandbox, so rules saved in another mode don't count.
        verdict = self._review(action, frozenset(), planning=False)
        if verdict.outcome == "allow":
            return verdict
        return Verdict("ask", "The sandbox is not available, so it would run unconfined.", flag=verdict.flag)

    def _judge_typing(self, program: str, confined: bool) -> Verdict:
        """Only the program knows what its input means, so no rule or hook for commands vouches for it."""
        reason, rule = f"It types into `{one_line(program)}`, which may do anything.", f"type into: {program}"
        if self.mode is Mode.PLAN:
            return Verdict("refuse", f"{reason} {self.why_read_only}")
        if self.mode is Mode.CONFINED:
            return ALLOW if confined else Verdict("ask", f"{reason} It is not confined.", needs_person=True)
        if self.allow_list.allows_all or rule in self.saved_rules:
            return ALLOW
        return Verdict("ask", reason, (rule,) if rule == one_line(rule) else (), "-S all", needs_person=True)

    def granted(self, command: str, cwd: str) -> set[Access]:
        """What the rules give a confined command unasked."""
        return grants.granted(command, cwd, self.env, self._with_saved_grants())

    def _with_saved_grants(self) -> AllowList:
        return self.allow_list | grants.saved_grants(self.saved_rules)

    def _judge_access(self, action: RunCommand) -> Verdict:
        context = (action.command, action.cwd, self.env, self._with_saved_grants())
        lacking = sorted(action.access - grants.granted(*context)) if action.access else []
        if not lacking:
            return ALLOW
        prefixes = {access: grants.prefixes_to_grant(access, *context) for access in lacking}
        offered = lacking if all(prefixes.values()) else []  # only if rules could settle all of it
        wanted = [(access, each) for access in offered for each in prefixes[access]]
        entries = ",".join(f"{access}:{prefix}" for access, prefix in wanted)
        extra = " and ".join(grants.MEANINGS[access] for access in lacking)
        return Verdict(
            "ask",
            f"It would stay in the sandbox, and also get {extra}.",
            tuple(grants.grant_rule(*each) for each in wanted),
            f"-S {shlex.quote(entries)}" if entries else None,
            needs_person=True,
        )

    def _review(self, action: RunCommand, saved_rules: frozenset[str], *, planning: bool) -> Verdict:
        allowed = self.allow_list | allowed_commands(saved_rules) | AllowList(recommended=self.reads_freely)
        allowed = AllowList.parse(["recommended"]) if planning else allowed
        if allowed.allows_all:
            return ALLOW
        from benthic.policy.shell.review import review_command  # loads the bash grammar

        review = review_command(action.command, action.cwd, allowed, self.env, self.look)
        if review.allowed:
            return ALLOW
        if planning:
            return Verdict("refuse", f"{review.reason} {self.why_read_only}")
        flag = f"-S {shlex.quote(','.join(review.rules) or 'all')}"
        reason = (self.attended and review.cause) or review.reason
        return Verdict("ask", reason, tuple(map(run_rule, review.rules)), flag)


def _strictest(verdicts: list[Verdict]) -> Verdict:
    """A rule or a flag is offered only where it would settle every part."""
    worst = [each for each in verdicts if each.outcome == "refuse"]
    worst = worst or [each for each in verdicts if each.outcome == "ask"]
    if not worst:
        return ALLOW
    return replace(
        worst[0],
        reason=" ".join(dict.fromkeys(each.reason for each in worst)),
        rules=worst[0].rules if all(each.rules == worst[0].rules for each in worst) else (),
        flag=worst[0].flag if all(each.flag for each in worst) else None,
        needs_person=any(each.needs_person for each in worst),
    )
