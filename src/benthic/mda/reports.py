"""`mda runs` and `mda usage`: the records of a deployment, or of a server that ran in a project's folder."""

import argparse
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

from benthic.base.console import print_table, say, warn
from benthic.base.errors import BenthicError, UsageError
from benthic.base.text import counted, one_line
from benthic.host.protocol import local_time
from benthic.mda.record_sources import Json, open_source

_BAR = 20
_MAX_CAUSE = 60


def run_runs(args: argparse.Namespace) -> int:
    """`mda runs`: lists runs, or shows one."""
    if not args.run and (_as_id(args.name or "") or args.data or args.database_url):
        args.name, args.run = None, args.name
    filters = _given(args, "since", "until", "outcome", "caller", "thread", "revision", "before", "limit")
    if not args.run:
        _list(args, filters)
    elif filters:
        raise UsageError(f"--{next(iter(filters))} is for a list of runs. Leave it out, or name no run.")
    elif args.json:
        print(json.dumps(_find(args), indent=2))
    else:
        _show(_find(args))
    return 0


def _find(args: argparse.Namespace) -> Json:
    """By its id, or by the end of it, which is what the dashboard shows."""
    run_id, ending = _as_id(args.run), args.run.strip().lower()
    if not (run_id or re.fullmatch("[0-9a-f]{6,12}", ending)):
        raise UsageError(f"{args.run!r} is not a run's id. Give it whole, or its last 6 to 12 characters.")
    source = open_source(args)
    ids = [run_id] if run_id else [run["run_id"] for run in source.runs({"ending": ending})["runs"]]
    if len(ids) > 1:
        raise UsageError(f"{len(ids)} runs end in {ending}. Give more of the id.")
    if not (ids and (run := source.run(ids[0]))):
        raise BenthicError(f"{source.name} has no record of the run {ending}. Old records are deleted.")
    return run


def _as_id(text: str) -> str | None:
    try:
        return str(UUID(text.strip()))
    except ValueError:
        return None


def _given(args: argparse.Namespace, *names: str) -> Json:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _list(args: argparse.Namespace, filters: Json) -> None:
    if "thread" in filters:
        filters["thread"] = _as_id(filters["thread"]) or filters["thread"]
    page = (source := open_source(args)).runs({"limit": 20} | filters)
    if args.json:
        print(json.dumps(page, indent=2))
    elif page["runs"]:
        heading = ("RUN", "STARTED", "OUTCOME", "CALLER", "REV", "TOOK", "TOKENS", "COST", "CAUSE")
        print_table([heading, *map(_listed, page["runs"])])
        if page["next"]:
            warn(f"For older runs, add --before {page['next']}.")
    else:
        say(f"{source.name} has no {'such runs' if filters else 'runs yet'}.")


def _listed(run: Json) -> tuple[str, ...]:
    failed_tools = counted(run["tool_errors"], "tool error") if run["tool_errors"] else ""
    return (
        run["run_id"],
        local_time(run["created_at"]),
        run["outcome"],
        run["caller"] or "-",
        str(run["revision"] or "-"),
        _duration(run["ms"]),
        f"{run['input_tokens'] + run['output_tokens']:,}",
        _cost(run),
        one_line(_cause(run["error"]), _MAX_CAUSE) or failed_tools,
    )


def _show(run: Json) -> None:
    calls = f"{counted(run['model_calls'], 'model call')}, {counted(run['tool_calls'], 'tool call')}"
    unpriced = run["unpriced_calls"] and f" (no price for {counted(run['unpriced_calls'], 'call')})"
    facts = {
        "Run": run["run_id"],
        "Outcome": run["outcome"] + ("" if run["ms"] is None else f" after {_duration(run['ms'])}"),
        "Cause": _cause(run["error"]),
        "Raised": run["error"] and run["error"].get("at"),
        "Started": local_time(run["created_at"]),
        "Caller": run["caller"],
        "Graph": run["graph_id"],
        "Revision": run["revision"],
        "Thread": run["thread_id"],
        "Cron": run["cron_id"],
        "Calls": calls + (f" ({run['tool_errors']:,} failed)" if run["tool_errors"] else ""),
        "Tokens": _tokens(run),
        "Cost": _cost(run) + (unpriced or ""),
    }
    for label, value in facts.items():
        if value:
            say(f"{label:<10}" + str(value).replace("\n", "\n" + " " * 10))
    if run["spans"]:
        say("")
        _show_timeline(run["spans"], run["ms"])
    if any(span["estimated"] for span in run["spans"]):
        say("\n~ is an estimate: the call was cut off before the provider reported its tokens.")
    if run["spans_cut"]:
        warn(f"Only the first {len(run['spans']):,} calls are shown. The totals count them all.")


def _show_timeline(spans: Sequence[Json], run_ms: int | None) -> None:
    whole = max(run_ms or 1, *(span["start_ms"] + (span["ms"] or 0) for span in spans))
    retried = spans[-1]["attempt"] > 1
    rows: list[Sequence[str]] = [("START", "TOOK", "", "CALL", "TOKENS", "COST", "NOTE")]
    for depth, span in _nested(spans):
        start = min(_BAR - 1, span["start_ms"] * _BAR // whole)
        width = min(_BAR - start, max(1, round((span["ms"] or 0) * _BAR / whole)))
        is_model, about = span["kind"] == "model", "~" if span["estimated"] else ""
        notes = [
            f"attempt {span['attempt']}" if retried else "",
            _cause(span["error"]) or ("" if span["outcome"] == "success" else span["outcome"]),
            (span["error"] or {}).get("at"),
        ]
        rows.append(
            (
                _duration(span["start_ms"]),
                _duration(span["ms"]),
                ("█" * width).rjust(start + width, "·").ljust(_BAR, "·"),
                "  " * depth + (span["name"] or "model"),
                "" if span["input_tokens"] is None else about + _tokens(span),
                about + _cost(span) if is_model else "",
                ", ".join(filter(None, notes)),
            )
        )
    print_table(rows)


def _nested(spans: Sequence[Json]) -> Iterator[tuple[int, Json]]:
    """Each call with its depth, followed by those that were made in it."""
    known, children = {span["id"] for span in spans}, defaultdict[Any, list[Json]](list)
    for span in spans:
        children[span["parent"] if span["parent"] in known else None].append(span)

    def below(parent: str | None, depth: int) -> Iterator[tuple[int, Json]]:
        for span in children.pop(parent, ()):
            yield depth, span
            yield from below(span["id"], depth + 1)

    return below(None, 0)


def run_usage(args: argparse.Namespace) -> int:
    """`mda usage`: sums runs by caller, model, day or hour."""
    usage = (source := open_source(args)).usage(_given(args, "by", "since", "until", "limit"))
    if args.json:
        print(json.dumps(usage, indent=2))
        return 0
    if not (total := usage["total"])["runs"]:
        say(f"{source.name} has no runs {'in that time' if args.since or args.until else 'yet'}.")
        return 0
    is_time = args.by in ("day", "hour")
    title = args.by.upper() + (" (UTC)" if is_time else "")
    heading = (title, "RUNS", "ERRORS", "P50", "P95", "TOKENS IN", "TOKENS OUT", "COST")
    print_table([heading, *map(_summed, usage["rows"]), _summed(total | {"key": "All runs"})])
    if total["unpriced_calls"]:
        warn(f"note: costs leave out {counted(total['unpriced_calls'], 'model call')} with no known price.")
    if usage["more"]:
        which = "latest" if is_time else "dearest"
        warn(f"Only the {len(usage['rows']):,} {which} are listed. For more, raise --limit.")
    return 0


def _summed(row: Json) -> tuple[str, ...]:
    return (
        row["key"] or "-",
        *(f"{row[name]:,}" for name in ("runs", "errors")),
        *(_duration(row.get(name)) for name in ("p50_ms", "p95_ms")),
        *(f"{row[name]:,}" for name in ("input_tokens", "output_tokens")),
        _cost(row),
    )


def _cause(error: Json | None) -> str:
    return ": ".join(filter(None, [error["type"], error["message"]])) if error else ""


def _tokens(counts: Json) -> str:
    return f"{counts['input_tokens']:,} in, {counts['output_tokens']:,} out"


def _cost(totals: Json) -> str:
    """With two digits that count, since many calls cost less than a cent. A + marks a lower bound."""
    if (cost := totals["cost"]) is None:
        return "unknown"
    places = max(2, 1 - math.floor(math.log10(cost))) if cost > 0 else 0
    return f"${cost:,.{places}f}" + ("+" if totals.get("unpriced_calls") else "")


def _duration(ms: int | None) -> str:
    if ms is None:
        return "-"
    if ms < 120_000:
        return f"{ms} ms" if ms < 1000 else f"{ms / 1000:.1f} s"
    return f"{ms / 60_000:.0f} min"
