// Shows a thread's messages. One that hasn't changed keeps its element, and so its selection and open state.

import { fields, h, visible } from "./dom.js";
import { markdown } from "./markdown.js";

const MAX_RESULT_CHARACTERS = 50_000;
const TYPES = { user: "human", assistant: "ai" };
let shown = new Map();

const blocksOf = ({ content }) =>
  [content ?? []].flat().map((block) => (typeof block === "string" ? { type: "text", text: block } : block));

export function textOf(message) {
  const text = (block) => (block.type === "text" ? block.text : /image|file|audio/.test(block.type) ? `[${block.type}]` : "");
  return blocksOf(message).map(text).join("");
}

function reasoningOf(message) {
  const parts = blocksOf(message).flatMap((block) => block.thinking ?? block.reasoning ?? block.summary ?? []);
  return parts.map((part) => part.text ?? part).join("\n\n");
}

// A graph's own reducer may keep messages as they were sent, with a role in place of a type.
export function messagesOf(values) {
  const typed = (message) => ({ type: TYPES[message?.role] ?? message?.role, ...(message?.content === undefined ? { content: visible(message) } : message) });
  return Array.isArray(values?.messages) ? values.messages.map(typed) : [];
}

// `unanswered` is the state of a tool call that has no result: running, waiting or stopped.
export function showMessages(container, values, unanswered, withState) {
  const { messages: _, structured_response: structured, __interrupt__, ...rest } = values;
  const messages = messagesOf(values);
  const results = new Map(messages.filter((message) => message.type === "tool").map((m) => [m.tool_call_id, m]));
  const parts = messages.flatMap((message) => partsOf(message, results, unanswered));
  if (structured != null) parts.push([folded, "Structured response", visible(structured), true]);
  const state = values.constructor === Object ? rest : { value: values };
  if (withState && Object.keys(state).length) parts.push([folded, "State", visible(state), !messages.length]);

  const before = shown;
  shown = new Map();
  parts.forEach(([draw, ...args], index) => {
    const key = JSON.stringify([index, draw.name, args]);
    shown.set(key, before.get(key) ?? draw(...args));
  });
  for (const [key, element] of before) if (!shown.has(key)) element.remove();
  let next = container.firstChild;
  for (const element of shown.values()) {
    if (element === next) next = next.nextSibling;
    else container.insertBefore(element, next);
  }
}

function partsOf(message, results, unanswered) {
  const text = textOf(message);
  if (message.type === "tool") return [];
  if (message.type === "human" && !message.response_metadata?.benthic?.note) return [[fromUser, text]];
  if (message.type !== "ai") return [[folded, "Note to the model", text]];
  const reasoning = reasoningOf(message);
  const calls = (message.tool_calls ?? []).map(({ id, name, args }) => {
    const result = results.get(id);
    const state = !result ? unanswered : result.status === "error" ? "failed" : "done";
    return [toolCall, name, args, state, result && textOf(result)];
  });
  return [reasoning && [folded, "Reasoning", reasoning], text.trim() && [fromAgent, text], ...calls].filter(Boolean);
}

function fromUser(text) {
  return h("div", { className: "user" }, visible(text));
}

function fromAgent(text) {
  return h("div", { className: "assistant markdown" }, markdown(text));
}

function folded(title, text, open = false) {
  return h("details", { className: "card", open }, h("summary", {}, title), h("pre", {}, visible(text)));
}

function toolCall(name, args, state, result) {
  const subject = Object.values(args ?? {}).find((value) => typeof value === "string") ?? "";
  const summary = h(
    "summary",
    {},
    h("code", {}, visible(name)),
    h("span", { className: "subject" }, visible(subject.slice(0, 200))),
    h("span", { className: `state ${state}` }, state),
  );
  const hidden = (result?.length ?? 0) - MAX_RESULT_CHARACTERS;
  const output = result !== undefined && h("pre", {}, visible(result.slice(0, MAX_RESULT_CHARACTERS)) || "(no output)");
  const rest = hidden > 0 && h("p", { className: "hint" }, `${hidden.toLocaleString()} more characters`);
  return h("details", { className: "card tool" }, summary, fields(args) || h("p", { className: "hint" }, "No arguments"), output, rest);
}
