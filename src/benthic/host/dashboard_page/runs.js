// A deployment's runs, with filters and pages.

import { fill, h, visible } from "/_mda/dom.js";
import { query, unless } from "./data.js";
import { cost, counted, duration, tokens } from "./format.js";
import { choice, dateFields, empty, field, filters, hint, instant, outcome, redraw, table, when } from "./parts.js";

const PAGE = 50;
const OUTCOMES = { "": "Any", success: "Success", error: "Error", waiting: "Waiting", limited: "Limited", stopped: "Stopped", running: "In progress", pending: "Pending" };
export const NO_RECORDS = Symbol("why there are none");

// The reply, or why the agent can't give one: it is down or too old, the run is unknown, or a filter is wrong.
export async function recordsOf(view, path) {
  const reply = await unless([404, 409, 422, 503], view.get(path));
  return reply.refused ? { [NO_RECORDS]: reply.refused.message } : reply;
}

export function runs(element) {
  const usual = [choice("Outcome", "outcome", OUTCOMES), field("Caller", "caller")];
  const { form, show } = filters("Runs", usual, [field("Thread", "thread"), field("Revision", "revision", { type: "number", min: 1 }), dateFields()]);
  const [news, list, pages] = [h("div", { className: "news" }), h("div", { tabIndex: -1 }), h("nav", { className: "pages", ariaLabel: "Pages" })];
  fill(element, [form, news, list, pages]);

  return (view) => {
    const { before, ...chosen } = view.params;
    const wanted = { ...chosen, before, since: instant(chosen.since), until: instant(chosen.until), limit: PAGE };
    let [shown, latest] = [null, null];
    show("#runs", view.params);
    list.ariaBusy = "true";
    if (pages.contains(document.activeElement)) toTop();

    function toTop() {
      list.focus({ preventScroll: true });
      scrollTo(0, 0);
    }

    function draw() {
      const known = new Set(shown.runs.map((each) => each.run_id));
      const arrived = latest.runs.filter((each) => !known.has(each.run_id)).length;
      const onclick = () => ((shown = latest), draw(), toTop());
      const label = `Show ${counted(arrived, "new run")}${arrived === PAGE ? " or more" : ""}`;
      redraw(news, arrived, () => arrived > 0 && h("button", { id: "new-runs", className: "button primary", onclick }, label));
      const none = Object.keys(view.params).length ? "No run matches." : "No runs yet.";
      redraw(list, [shown.runs, none], () => runTable("Runs", shown.runs, none));
      redraw(pages, [view.params, shown.next], () => [
        before && h("a", { className: "button", href: `#runs${query(chosen)}` }, "Newest"),
        shown.next && h("a", { className: "button", href: `#runs${query({ ...chosen, before: shown.next })}` }, "Older"),
      ]);
    }

    view.keepFresh(async () => {
      const page = await recordsOf(view, `/runs${query(wanted)}`);
      list.ariaBusy = null;
      if (page[NO_RECORDS]) {
        shown = null;
        for (const each of [news, pages]) redraw(each, null, () => []);
        return redraw(list, page[NO_RECORDS], () => empty(page[NO_RECORDS]));
      }
      // New runs wait while the reader is further down, since they would push away the rows being read.
      const isReading = shown && list.getBoundingClientRect().top < 0;
      const fresh = new Map(page.runs.map((each) => [each.run_id, each]));
      latest = page;
      shown = isReading ? { ...shown, runs: shown.runs.map((each) => fresh.get(each.run_id) ?? each) } : page;
      draw();
    });
  };
}

export function runTable(name, records, whenEmpty) {
  const row = (run) => [
    // An id starts with the time, so only its end tells runs apart.
    h("a", { href: `#runs/${run.run_id}`, className: "name" }, h("code", {}, run.run_id.slice(-8))),
    [outcome(run.outcome), run.error && h("p", { className: "hint cause" }, visible(cause(run.error)))],
    when(run.created_at),
    callerOf(run),
    String(run.revision ?? "–"),
    duration(run.ms),
    tokens(run),
    cost(run),
  ];
  return table(name, ["Run", "Outcome", "Started", "Caller", "#Revision", "#Took", "#Tokens", "#Cost"], records.map(row), whenEmpty);
}

export const cause = ({ type, message }) => [type, message].filter(Boolean).join(": ");

export function callerOf({ caller, cron_id }) {
  const name = caller && h("span", { className: "caller", title: visible(caller) }, visible(caller));
  if (!cron_id) return name || hint("not named");
  return !caller || caller.includes("schedule") ? name || "schedule" : [name, hint(" by a schedule")];
}
