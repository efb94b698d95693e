// One run: its facts, where its thread and its log are, and its calls.

import { request } from "/_mda/api.js";
import { fill, h, visible } from "/_mda/dom.js";
import { query } from "./data.js";
import { cost, count, duration, moment, tokens } from "./format.js";
import { logAddress } from "./log.js";
import { empty, hint, outcome, problem, redraw } from "./parts.js";
import { callerOf, cause, NO_RECORDS, recordsOf } from "./runs.js";
import { timeline } from "./timeline.js";

const UNFINISHED = ["pending", "running"];
const MEANINGS = {
  waiting: "It ended by asking for an approval or an answer. A later run of its thread goes on from there.",
  stopped: "It was stopped before it had finished.",
};

export function run(element) {
  return (view) => {
    const [head, thread, calls] = [h("div"), h("div", { className: "beside" }), h("div")];
    fill(element, [h("a", { className: "back", href: "#runs" }, "← All runs"), head, thread, calls]);
    const drawCalls = timeline(calls);
    view.keepFresh(async () => {
      const record = await recordsOf(view, `/runs/${encodeURIComponent(view.chosen[0])}`);
      if (record[NO_RECORDS]) {
        redraw(head, record[NO_RECORDS], () => empty(record[NO_RECORDS], " ", h("a", { href: logAddress({ run: view.chosen[0] }) }, "Search the log for it")));
        return;
      }
      const { spans, ...facts } = record;
      const isOver = !UNFINISHED.includes(record.outcome);
      redraw(head, facts, () => heading(facts));
      drawCalls(record, isOver);
      const way = await wayToThread(record, view);
      redraw(thread, way, () => [
        h("a", { className: "button", href: logAddress({ run: record.run_id }) }, "Open its log"),
        way.href ? h("a", { className: "button", href: way.href }, way.label) : hint(way.why),
      ]);
      return !isOver;
    });
  };
}

function heading(run) {
  const facts = {
    Started: moment(run.created_at),
    Took: duration(run.ms),
    Cost: cost(run),
    Tokens: tokens(run),
    Caller: run.caller ? h("a", { href: `#runs${query({ caller: run.caller })}` }, callerOf(run)) : callerOf(run),
    Revision: run.revision ? h("a", { href: `#revisions/${run.revision}` }, `Revision ${run.revision}`) : "–",
    Calls: `${count(run.model_calls)} model, ${count(run.tool_calls)} tool${run.tool_errors ? ` (${count(run.tool_errors)} failed)` : ""}`,
    Graph: visible(run.graph_id),
    Thread: h("a", { href: `#runs${query({ thread: run.thread_id })}`, title: "The runs of this thread" }, h("code", {}, run.thread_id)),
  };
  return [
    h("div", { className: "section-head run-title" }, h("h2", {}, "Run ", h("code", {}, run.run_id)), outcome(run.outcome)),
    MEANINGS[run.outcome] && h("p", { className: "hint lead" }, MEANINGS[run.outcome]),
    run.error && problem(cause(run.error) + (run.error.at ? `\nat ${run.error.at}` : "")),
    h("dl", { className: "panel facts" }, Object.entries(facts).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
  ];
}

// Tries the thread as the chat page would, so that a link is offered only if it works. That page can be
// the developer or an actor of a trusted backend, and nobody else: this grants nothing new.
async function wayToThread(run, { deployment, signal }) {
  const chat = `${location.pathname}/chat/`;
  const { actor, tenant } = backendActor(run);
  const as = actor ? { "x-mda-actor-id": asHeader(actor), ...(tenant && { "x-mda-tenant-id": asHeader(tenant) }) } : {};
  try {
    await request("GET", `${chat}threads/${run.thread_id}/runs?limit=1`, { as, signal });
    return { href: `${chat}${query({ actor, tenant })}#${run.thread_id}`, label: actor ? `Open its thread as ${visible(actor)}` : "Open its thread" };
  } catch (error) {
    if (![401, 403, 404].includes(error.status)) throw error;
    if (error.status !== 404) return { why: "Its thread needs the caller's own credentials, which the dashboard doesn't have." };
    const isOurs = actor || !deployment().benthic.identity;
    if (isOurs) return { why: "Its thread is gone: it was deleted, or lasted only as long as the run." };
    return { why: "Its thread is gone, or private to its caller. The dashboard can't read those of guests, channels, or holders of a token or key." };
  }
}

const backendActor = (run) => ({});

// A header holds bytes, which the agent reads as UTF-8.
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));
