// Reads a thread's messages, and the events of a run that is adding to them.

import { visible } from "./dom.js";

const TYPES = { user: "human", assistant: "ai" };
const OUTCOMES = { rejected: "rejected", refused: "refused", unanswered: "skipped", answered: "answered", cut_off: "unknown" };
const LANGCHAINS_REJECTION = /^User rejected the tool call for `[^`]*`(?: with reason: (.*))?/s;
const MISSING = {
  unanswered: "Not run: the turn ended while it waited for an approval.",
  cut_off: "This call was cut off, before it began or while it ran. It may have had some effect, so check before you repeat it.",
};
const TITLE_CHARACTERS = 80;

const blocksOf = ({ content }) =>
  [content ?? []].flat().map((block) => (typeof block === "string" ? { type: "text", text: block } : (block ?? {})));

export function textOf(message) {
  const text = (block) => (block.type === "text" ? block.text : /image|file|audio/.test(block.type) ? `[${block.type}]` : "");
  return blocksOf(message).map(text).join("");
}

export function reasoningOf(message) {
  const parts = blocksOf(message).flatMap((block) => block.thinking ?? block.reasoning ?? block.summary ?? []);
  return parts.map((part) => part.text ?? part).join("\n\n");
}

// A graph's own reducer may keep messages as they were sent, with a role in place of a type.
export function messagesOf(values) {
  const typed = (message) => ({ type: TYPES[message?.role] ?? message?.role, ...(message?.content === undefined ? { content: visible(message) } : message) });
  return Array.isArray(values?.messages) ? values.messages.map(typed) : [];
}

const marksOf = (message) => message?.response_metadata?.benthic ?? {};
export const isFromUser = (message) => message.type === "human" && !marksOf(message).note;
export const firstWords = (text) => [...text.trim().replace(/\s+/g, " ")].slice(0, TITLE_CHARACTERS).join("");
export const typedIn = (input) => messagesOf(input).filter(isFromUser).map(textOf).join("\n");

// The {state, reason} of a call, from its result and from what a note says of it. Either may be missing.
export function fateOf(result, noted) {
  const { outcome, reason } = marksOf(result);
  if (OUTCOMES[outcome]) return { state: OUTCOMES[outcome], reason };
  if (result && result.status !== "error") return { state: "done" };
  const told = result && LANGCHAINS_REJECTION.exec(textOf(result));
  return noted ?? (told ? { state: "rejected", reason: told[1] } : result && { state: "failed" });
}

// The newest reply, if the user has said nothing since, with the results that follow it by call id.
export function openExchange(messages) {
  const at = messages.findLastIndex((message) => message.type === "ai" || isFromUser(message));
  const reply = messages[at]?.type === "ai" ? messages[at] : null;
  return { reply, calls: reply?.tool_calls ?? [], results: resultsAfter(messages, at) };
}

function openCalls(values) {
  const { calls, results } = openExchange(messagesOf(values));
  return calls.filter(({ id }) => !results.has(id));
}

// The call that each request for approval is about. A subagent's request has none here.
export function reviewed(values, interrupt) {
  const left = openCalls(values);
  const requests = interrupt.value?.action_requests;
  return (Array.isArray(requests) ? requests : []).map((request) => {
    const isSame = ({ id, name, args }) => (request.id ? id === request.id : JSON.stringify([name, args]) === JSON.stringify([request.name, request.args]));
    const at = left.findIndex(isSame);
    return at < 0 ? null : left.splice(at, 1)[0];
  });
}

// Messages that tell the model, and every client, what became of the calls that have no result.
// A reply's calls wait for all its approvals, so if those are open, none of them began.
export function missingResults(values, interrupts) {
  const asked = interrupts.flatMap((interrupt) => reviewed(values, interrupt));
  const outcome = asked.length && asked.every(Boolean) ? "unanswered" : "cut_off";
  const result = { type: "tool", status: "error", content: MISSING[outcome], response_metadata: { benthic: { outcome } } };
  return openCalls(values).map(({ id, name }) => ({ ...result, tool_call_id: id, name }));
}

// Some models use one id for calls of several replies, so a result counts only until the next reply.
export function resultsAfter(messages, at) {
  const results = new Map();
  for (let index = at + 1; index < messages.length && messages[index].type !== "ai"; index += 1) {
    if (messages[index].type === "tool") results.set(messages[index].tool_call_id, messages[index]);
  }
  return results;
}

// What a run has streamed that the thread's state doesn't hold yet.
export class Progress {
  running = new Set(); // the ids of calls
  results = new Map(); // those that came while another call of the reply is running
  isWhole = false; // whether the stream was read to its end
  #replies = new Map(); // by task, since an app's nodes may write side by side
  #step = null;

  // `input` is the user's message, until the run has stored it. `tellsOfCalls` is whether it streams each call's start.
  constructor(runId = null, input = "", tellsOfCalls = true) {
    Object.assign(this, { runId, input, tellsOfCalls });
  }

  get text() {
    return [...this.#replies.values()].map(({ text }) => text).join("\n\n");
  }

  // Returns what changed: "values", "calls", "live" or nothing.
  apply({ name, data }) {
    if (name === "metadata" || (name === "values" && Object.keys(data ?? {}).some((key) => key !== "__interrupt__"))) {
      for (const each of [this.#replies, this.running, this.results]) each.clear();
      if (name === "metadata") return "calls"; // an attempt begins
      this.input = "";
      return "values";
    }
    if (name === "tools" && data.event !== "tool-output-delta") {
      if (data.event === "tool-started") this.running.add(data.tool_call_id);
      else this.running.delete(data.tool_call_id);
      return "calls";
    }
    return name === "messages" ? this.#take(...data) : null;
  }

  #take(message, { langgraph_node: node = "", langgraph_checkpoint_ns: task, langgraph_step: step }) {
    if (message.type === "tool") {
      this.results.set(message.tool_call_id, message);
      return "calls";
    }
    // A model that a tool or a middleware's hook calls is not the agent speaking.
    const isAside = node === "tools" || /\.(before|after)_(model|agent)$/.test(node) || this.running.size > 0;
    const text = textOf(message);
    if (isAside || !text || !/^ai/i.test(message.type)) return null;
    if (step !== this.#step) this.#replies.clear(); // an earlier step's are stored
    this.#step = step;
    const before = this.#replies.get(task);
    // With another id it is a retry, which replaces what was cut short.
    this.#replies.set(task, { id: message.id, text: before && before.id === message.id ? before.text + text : text });
    return "live";
  }
}
