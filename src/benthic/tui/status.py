"""The banner at the top of a session, and the line under the prompt."""

from typing import TYPE_CHECKING

from benthic.policy.modes import Mode
from benthic.session.cost import dollars
from benthic.session.launch import Launch
from benthic.tui.lines import Line, clip, from_home, line_width, paragraph, short_count

if TYPE_CHECKING:
    from benthic.session.session import Session

TITLE: Line = [("class:accent bold", "≋ "), ("bold", "Benthic")]
_MODE_LOOKS = {
    Mode.ASK: ("", "ask"),
    Mode.PLAN: ("class:accent bold", "plan"),
    Mode.AUTO: ("class:caution bold", "auto-approve"),
}


def banner(launch: Launch, width: int) -> list[Line]:
    settings = launch.settings
    facts = {
        "model ": launch.model.spec,
        "agent ": settings.agent_name,
        "folder": from_home(settings.project.user_cwd, settings.paths.home),
    }
    if launch.thread:
        facts["thread"] = launch.thread.id
    lines: list[Line] = [TITLE]
    for name, fact in facts.items():
        lines += paragraph(fact, width, marker=("dim", f"  {name}  "))
    if launch.tracing:
        lines += paragraph(
            f"LangSmith tracing: '{launch.tracing.project}'", width, marker=("class:good", "✓ ")
        )
    return lines


def status_line(mode: Mode, session: "Session | None", width: int) -> Line:
    line: Line = [("", "  "), _MODE_LOOKS.get(mode, ("class:good bold", mode.value))]
    line += [("dim", f" · {fact}") for fact in (_figures(session) if session else ["starting"])]
    model, effort = (session.model.name, session.model.effort) if session else ("", None)
    for extra in (effort and f"effort {effort}", model, "shift+tab toggles auto-approve"):
        if extra and line_width([*line, ("", f" · {extra}")]) <= width:
            line.append(("dim", f" · {extra}"))
    return clip(line, width)


def _figures(session: "Session") -> list[str]:
    used, window, usage = session.context_tokens, session.context_window, session.tally.usage
    figures = [f"context {used / window:.0%}" if window else f"context {short_count(used)}"]
    figures.append(f"{short_count(usage.input_tokens + usage.output_tokens)} tokens")
    if (cost := session.tally.cost) is not None:
        figures.append(dollars(cost))
    return figures
