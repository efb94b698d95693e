// A run's model and tool calls on one scale of time, with each subagent's under the call that started it.

import { fill, h, visible } from "/_mda/dom.js";
import { cost, count, counted, duration, sum, tokens, tokensOf } from "./format.js";
import { empty, hint, outcome, redraw, styled, table } from "./parts.js";
import { cause } from "./runs.js";

const BATCH = 250; // rows of one list that are drawn at a time
const NAMES_SHOWN = 10;
const VIEWS = { all: "In order", slowest: "Slowest", failed: "Failed" };
const hasFailed = (span) => span.outcome === "error";

// Returns the function that draws a record in the element. What the reader has opened stays open.
export function timeline(element) {
  const [views, list, totals] = [h("div", { className: "switch", role: "group", ariaLabel: "Calls to show" }), h("div"), h("div")];
  const [opened, lengths] = [new Map(), new Map()];
  let [record, isOver, chosen, total, children] = [null, false, "all", 1, null];

  function rows(spans, key, isNested) {
    const length = lengths.get(key) ?? BATCH;
    const onclick = () => {
      lengths.set(key, length + BATCH);
      draw();
      list.querySelector(`[data-id="${CSS.escape(spans[length].id)}"]`).focus();
    };
    const label = `Show ${count(Math.min(BATCH, spans.length - length))} more of ${count(spans.length - length)}`;
    const more = spans.length > length && h("li", { className: "more" }, h("button", { className: "button", onclick }, label));
    return h("ol", {}, spans.slice(0, length).map((span) => item(span, isNested ? children.get(span.id) : null)), more);
  }

  function item(span, own) {
    const element = h("li", { tabIndex: -1 });
    element.dataset.id = span.id;
    if (!own) return fill(element, [h("div", { className: "span" }, cells(span))]), element;
    const summary = h("summary", { className: "span", id: `span-${span.id}` }, cells(span, own));
    const details = h("details", { open: opened.get(span.id) ?? record.spans.length <= BATCH }, summary);
    const show = () => details.open && !summary.nextSibling && details.append(rows(own, span.id, true));
    details.ontoggle = () => (opened.set(span.id, details.open), show());
    show();
    element.append(details);
    return element;
  }

  const failuresUnder = ({ id }) => (children.get(id) ?? []).reduce((found, span) => found + hasFailed(span) + failuresUnder(span), 0);

  function cells(span, own) {
    const end = span.outcome === "running" ? total : span.start_ms + (span.ms ?? 0);
    const place = { left: `${(span.start_ms / total) * 100}%`, width: `${((end - span.start_ms) / total) * 100}%` };
    const tone = hasFailed(span) ? "bad" : span.kind === "model" ? "plain" : "tool";
    const failed = own ? failuresUnder(span) : 0;
    const about = [span.name === "task" ? "subagent" : span.kind, own && counted(own.length, "call"), failed > 0 && `${count(failed)} failed`, tokensOf(span) > 0 && `${tokens(span)} · ${cost(span)}`];
    return [
      h(
        "span",
        { className: "what" },
        h("b", {}, visible(span.name)),
        " ",
        span.outcome !== "success" && [outcome(span.outcome), " "],
        hint(about.filter(Boolean).join(" · ")),
      ),
      h("span", { className: "track" }, styled(h("i", { className: tone }), place), h("span", { className: "unseen" }, ` began at ${duration(span.start_ms)}, took `)),
      h("span", { className: "took" }, duration(span.ms)),
      span.error && h("span", { className: "why error" }, visible(cause(span.error))),
    ];
  }

  function drawList() {
    const { spans } = record;
    const ids = new Set(spans.map((span) => span.id));
    const inOrder = spans.toSorted((one, other) => one.start_ms - other.start_ms);
    children = Map.groupBy(inOrder, (span) => (ids.has(span.parent) ? span.parent : null));
    total = spans.reduce((end, span) => Math.max(end, span.start_ms + (span.ms ?? 0)), record.ms || 1);
    const shown = { all: () => children.get(null), failed: () => inOrder.filter(hasFailed), slowest: () => spans.toSorted((one, other) => other.ms - one.ms) }[chosen]();
    if (!shown?.length) return empty(chosen === "failed" ? "No call failed." : isOver ? "It made no model or tool call." : "No call has been recorded yet.");
    const ticks = h("span", { className: "track ticks" }, [0, total / 2, total].map((ms) => h("span", {}, ms ? duration(ms) : "0")));
    const scale = h("div", { className: "span scale", ariaHidden: "true" }, h("span", { className: "what" }, "Call"), ticks, h("span", { className: "took" }, "Took"));
    return [
      h("div", { className: "panel timeline" }, scale, rows(shown, chosen, chosen === "all")),
      record.spans_cut && h("p", { className: "hint" }, `Only the first ${count(spans.length)} calls are here. The run's figures count them all.`),
    ];
  }

  function draw() {
    const button = (name) => h("button", { ariaPressed: String(name === chosen), onclick: () => ((chosen = name), draw()) }, VIEWS[name]);
    redraw(views, chosen, () => Object.keys(VIEWS).map(button));
    redraw(list, [record.spans, record.ms, isOver, chosen, [...lengths]], drawList);
    redraw(totals, record.spans, () => record.spans.length > 0 && byName(record.spans));
  }

  return (latest, hasEnded) => {
    if (!record) fill(element, [h("div", { className: "section-head" }, h("h2", {}, "Timeline"), views), list, totals]);
    [record, isOver] = [latest, hasEnded];
    draw();
  };
}

function byName(spans) {
  const groups = [...Map.groupBy(spans, (span) => `${span.kind} ${span.name}`).values()].sort((one, other) => sum(other, "ms") - sum(one, "ms"));
  const row = (calls) => [
    h("b", {}, visible(calls[0].name)),
    calls[0].kind,
    count(calls.length),
    count(calls.filter(hasFailed).length),
    duration(sum(calls, "ms")),
    duration(Math.max(...calls.map((call) => call.ms ?? 0))),
  ];
  return [
    h("h2", {}, "Where the time went"),
    h("p", { className: "hint lead" }, "Calls may overlap, and a subagent's time includes that of its calls.", groups.length > NAMES_SHOWN && ` These are the first ${NAMES_SHOWN} of ${groups.length}.`),
    table("Time by name", ["Name", "Kind", "#Calls", "#Failed", "#In all", "#Slowest"], groups.slice(0, NAMES_SHOWN).map(row)),
  ];
}
