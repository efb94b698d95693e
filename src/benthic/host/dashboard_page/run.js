// One run: its facts, where its thread and its log are, and its calls.

import { request } from "/_mda/api.js";
import { fill, h, visible } from "/_mda/dom.js";
import { actorHeaders } from "/_mda/linked_caller.js";
import { query, unless } from "./data.js";
import { cost, count, counted, duration, moment, tokens } from "./format.js";
import { logAddress } from "./log.js";
import { empty, hint, outcome, problem, redraw } from "./parts.js";
import { callerOf, cause, NO_RECORDS, recordsOf } from "./runs.js";
import { timeline } from "./timeline.js";

const UNFINISHED = ["pending", "running"];
const GONE = "Its thread is gone: it was deleted, or lasted only as long as the run.";
const PRIVATE = "Its thread is private to its caller. The dashboard can't act as a guest, as a channel, or as the holder of a token or key.";
const MEANINGS = {
  limited: "A limit of the project ended it.",
  waiting: "It ended by asking for an approval or an answer. A later run of its thread goes on from there.",
  stopped: "It was stopped before it had finished.",
};

export function run(element) {
  return (view) => {
    const [head, log, thread, calls] = [h("div"), h("div"), h("div"), h("div")];
    fill(element, [h("a", { className: "back", href: "#runs" }, "← All runs"), head, h("div", { className: "beside" }, log, thread), calls]);
    const drawCalls = timeline(calls);
    let way = null;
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
      redraw(log, null, () => h("a", { className: "button", href: logAddress({ run: record.run_id }) }, "Open its log"));
      if (isOver || !way) way = await wayToThread(record, view);
      redraw(thread, way, () => (way.href ? h("a", { className: "button", href: way.href }, way.label) : hint(way.why)));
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
    Calls: [`${count(run.model_calls)} model, ${count(run.tool_calls)} tool`, run.tool_errors > 0 && h("div", { className: "error" }, `${counted(run.tool_errors, "tool call")} failed`)],
    Graph: visible(run.graph_id),
    Thread: h("span", { className: "beside" }, h("code", {}, run.thread_id), h("a", { href: `#runs${query({ thread: run.thread_id })}` }, "Its runs")),
  };
  return [
    h("div", { className: "section-head run-title" }, h("h2", {}, "Run ", h("code", {}, run.run_id)), outcome(run.outcome)),
    MEANINGS[run.outcome] && h("p", { className: "hint lead" }, MEANINGS[run.outcome]),
    run.error && problem(cause(run.error) + (run.error.at ? `\nat ${run.error.at}` : "")),
    run.error?.message.includes("…") && h("p", { className: "hint" }, "A record leaves out words that may quote the conversation. The log has them."),
    h("dl", { className: "panel facts" }, Object.entries(facts).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
  ];
}

// Tries the thread as the chat page would, so that a link is offered only if it works. That page can be
// the developer or an actor of a trusted backend, and nobody else, so this grants nothing new.
async function wayToThread({ run_id, thread_id }, { signal }) {
  const chat = `${location.pathname}/chat/`;
  const get = (path, as = {}) => unless([401, 403, 404], request("GET", chat + path, { as, signal }));
  const { exists, actor, tenant } = await get(`_host/runs/${run_id}/thread`);
  if (exists === false) return { why: GONE };
  const { refused } = await get(`threads/${thread_id}/runs?limit=1`, actorHeaders(actor, tenant));
  if (refused) return { why: PRIVATE };
  const owner = new URLSearchParams({ actor: actor ?? "", ...(tenant && { tenant }) });
  return { href: `${chat}?${owner}#${thread_id}`, label: actor ? `Open its thread as ${visible(actor)}` : "Open its thread" };
}
