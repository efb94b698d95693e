// Runs, errors, latency and spend over a range of time, and who and which model the money went to.

import { fill, h, visible } from "/_mda/dom.js";
import { chart } from "./chart.js";
import { query } from "./data.js";
import { cost, count, counted, dollars, duration, sum, tokens, tokensOf } from "./format.js";
import { hint, link, redraw, styled, table } from "./parts.js";
import { NO_RECORDS, recordsOf } from "./runs.js";

const MILLISECONDS = { hour: 3600000, day: 86400000 };
const RANGES = {
  "24h": { name: "24 hours", by: "hour", length: 24 },
  "7d": { name: "7 days", by: "day", length: 7 },
  "30d": { name: "30 days", by: "day", length: 30 },
};
const DAY = { month: "short", day: "numeric" };
const HOUR = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const TOP = 5;

const percent = (part, whole) => `${((part / whole) * 100).toLocaleString("en", { maximumSignificantDigits: 2 })}%`;
const isPartlyPriced = (row) => row.unpriced_calls > 0;

// `sumUp` gives the headline, its caption, and what to say where there is no bar at all.
const MEASURES = [
  {
    title: "Runs",
    series: [{ tone: "plain", of: (row) => row.runs }],
    format: count,
    least: 2,
    tell: (row) => counted(row.runs, "run"),
    sumUp: (rows) => [count(sum(rows, "runs")), "in all"],
  },
  {
    title: "Errors",
    series: [{ tone: "bad", of: (row) => row.errors }],
    format: count,
    least: 2,
    tell: (row) => `${counted(row.errors, "error")} in ${counted(row.runs, "run")}`,
    sumUp: (rows) => [count(sum(rows, "errors")), `${percent(sum(rows, "errors"), sum(rows, "runs"))} of runs`, "No errors"],
  },
  {
    title: "Latency",
    series: [
      { name: "95th percentile", tone: "pale", of: (row) => row.p95_ms },
      { name: "median", tone: "plain", of: (row) => row.p50_ms },
    ],
    format: (ms) => (ms < 1000 ? `${ms} ms` : `${count(ms / 1000)} s`),
    least: 2,
    tell: (row) => (row.p50_ms === null ? "no run has finished" : `median ${duration(row.p50_ms)}, 95th percentile ${duration(row.p95_ms)}`),
    sumUp(rows) {
      const known = rows.map((row) => row.p95_ms).filter((ms) => ms !== null);
      return known.length ? [duration(Math.max(...known)), "the highest 95th percentile"] : ["–", "", "No run has finished"];
    },
  },
  {
    title: "Spend",
    series: [{ tone: "plain", of: (row) => row.cost }],
    format: dollars,
    least: 0.00001,
    isUnknown: isPartlyPriced,
    tell: (row) => `${cost(row)} for ${counted(tokensOf(row), "token")}`,
    sumUp(rows) {
      const used = counted(sum(rows, "input_tokens") + sum(rows, "output_tokens"), "token");
      if (!rows.some(isPartlyPriced)) return [dollars(sum(rows, "cost")), `for ${used}`, "Nothing spent"];
      if (!sum(rows, "cost")) return ["Unknown", `for ${used}`, "No price is known for these models"];
      return [`At least ${dollars(sum(rows, "cost"))}`, `for ${used}, some with no known price`];
    },
  },
];

export function usage(element) {
  const charts = MEASURES.map(chart);
  const [ranges, notice, numbers, callers, models] = [h("nav", { className: "switch", ariaLabel: "Range" }), h("div"), h("div"), h("div"), h("div")];
  const zone = hint();
  const body = h(
    "div",
    { hidden: true },
    h("div", { className: "charts" }, charts.map((each) => each.element)),
    h("details", { className: "numbers" }, h("summary", {}, "Show these as a table"), numbers),
    h("div", { className: "halves" }, h("div", {}, h("h2", {}, "Spend by caller"), callers), h("div", {}, h("h2", {}, "Spend by model"), models)),
  );
  fill(element, [h("div", { className: "section-head" }, h("h2", {}, "Usage"), zone, ranges), notice, body]);

  return (view) => {
    const chosen = Object.hasOwn(RANGES, view.params.range) ? view.params.range : "24h";
    const range = RANGES[chosen];
    redraw(ranges, chosen, () => Object.keys(RANGES).map((each) => link(`#overview?range=${each}`, each === chosen, RANGES[each].name)));
    body.ariaBusy = "true";
    view.keepFresh(async () => {
      const starts = startsOf(range);
      const ask = (by) => recordsOf(view, `/usage${query({ by, limit: by !== range.by && TOP, since: new Date(starts[0]).toJSON() })}`);
      const [overTime, byCaller, byModel] = await Promise.all([range.by, "caller", "model"].map(ask));
      const why = overTime[NO_RECORDS] ?? byCaller[NO_RECORDS] ?? byModel[NO_RECORDS];
      redraw(notice, why ?? null, () => why && h("p", { className: "panel empty hint" }, why));
      Object.assign(body, { hidden: Boolean(why), ariaBusy: null });
      if (why) return;

      const rows = new Map(overTime.rows.map((row) => [Date.parse(row.key), row]));
      const periods = starts.map((start) => ({ ...named(start, range.by), row: rows.get(start) }));
      zone.textContent = range.by === "day" ? "By day, in UTC" : "By hour, in your time zone";
      for (const each of charts) each.draw(periods);
      redraw(numbers, periods, () => numbersOf(periods));
      redraw(callers, byCaller, () => ranking("Caller", byCaller, (key) => h("a", { href: `#runs${query({ caller: key })}` }, visible(key))));
      redraw(models, byModel, () => ranking("Model", byModel, visible));
    }, 10);
  };
}

function startsOf({ by, length }) {
  const present = Math.floor(Date.now() / MILLISECONDS[by]);
  return Array.from({ length }, (_, index) => (present - length + 1 + index) * MILLISECONDS[by]);
}

function named(start, by) {
  const text = (options) => new Date(start).toLocaleString([], options);
  const tick = by === "day" ? text({ ...DAY, timeZone: "UTC" }) : text(HOUR);
  const isOver = start + MILLISECONDS[by] <= Date.now();
  return { tick, name: (by === "day" ? tick : text({ ...DAY, ...HOUR })) + (isOver ? "" : " so far") };
}

function numbersOf(periods) {
  const cells = ({ name, row }) => [name, count(row.runs), count(row.errors), duration(row.p50_ms), duration(row.p95_ms), tokens(row), cost(row)];
  const headings = ["Period", "#Runs", "#Errors", "#Median", "#95th percentile", "#Tokens", "#Spend"];
  return table("Usage over time", headings, periods.filter(({ row }) => row).reverse().map(cells), "No runs on record.");
}

function ranking(noun, { rows: ranked, more }, show) {
  if (!ranked.length) return h("p", { className: "panel empty hint" }, "Nothing on record.");
  const item = (row) =>
    h(
      "li",
      {},
      h("span", { className: "who" }, row.key === null ? `No ${noun.toLowerCase()} named` : show(row.key)),
      h("strong", {}, cost(row)),
      h("span", { className: "share" }, row.cost > 0 && styled(h("i", { className: "plain" }), { width: `${(row.cost / ranked[0].cost) * 100}%` })),
      hint(counted(row.runs, "run"), row.errors > 0 && ` · ${counted(row.errors, "error")}`, tokensOf(row) > 0 && ` · ${tokens(row)}`),
    );
  const others = more && h("p", { className: "hint" }, h("code", {}, `mda usage --by ${noun.toLowerCase()}`), " lists the rest.");
  return h("div", { className: "panel ranking" }, h("ol", { ariaLabel: `Spend by ${noun.toLowerCase()}` }, ranked.map(item)), others);
}
