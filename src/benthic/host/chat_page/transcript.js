// Shows a thread's messages, and what became of each tool call.

import { fields, h, update, visible } from "./dom.js";
import { markdown } from "./markdown.js";
import { fateOf, isFromUser, messagesOf, openExchange, reasoningOf, resultsAfter, textOf } from "./messages.js";
import { errorOf, placeAfter } from "./notes.js";

const MAX_RESULT_CHARACTERS = 50_000;
const LABELS = { unknown: "stopped, may have run", skipped: "stopped, never ran", refused: "refused, never ran", answered: "answered by hand" };

export function showMessages(container, conversation, withState) {
  const { values, progress } = conversation;
  const { messages: _, structured_response: structured, __interrupt__, ...rest } = values;
  const messages = messagesOf(values);
  const notes = Object.entries(conversation.notes).sort(([a], [b]) => (a < b ? -1 : 1)); // run ids sort by time
  const notesAt = (count) => notes.filter(([, { after }]) => after === placeAfter(messages, count));
  const endingsAt = (count) => notesAt(count).flatMap(([key, note]) => endingParts(note, key === conversation.failure?.key));
  const open = progress.input ? null : openExchange(messages).reply;

  function callParts(reply, at) {
    const results = resultsAfter(messages, at);
    const noted = Object.assign({}, ...notesAt(at + 1).map(([, note]) => note.calls));
    const own = reply.tool_calls.map(({ id, name, args }) => {
      const result = results.get(id) ?? (reply === open ? progress.results.get(id) : null);
      const { state, reason } = fateOf(result, noted[id]) ?? { state: reply === open ? openState(conversation, id) : "unknown" };
      return [toolCall, name, args, state, reason ?? "", result ? textOf(result) : null];
    });
    const delegated = notesAt(at + 1).flatMap(([, note]) => note.delegated ?? []);
    return [...own, ...delegated.map(({ name, args, reason }) => [toolCall, name, args, "rejected", reason ?? "", null])];
  }

  const parts = endingsAt(0);
  messages.forEach((message, at) => {
    parts.push(...textParts(message), ...(message.tool_calls?.length ? callParts(message, at) : []), ...endingsAt(at + 1));
  });
  if (progress.input) parts.push([fromUser, progress.input]);
  if (structured != null) parts.push([folded, "Structured response", visible(structured), true]);
  const state = values.constructor === Object ? rest : { value: values };
  if (withState && Object.keys(state).length) parts.push([folded, "State", visible(state), !messages.length]);

  // A card that was open stays so when its call moves on.
  const cards = () => [...container.querySelectorAll(".tool")];
  const before = cards().map((card) => [card.dataset.call, card.open, card.contains(document.activeElement)]);
  update(container, parts);
  cards().forEach((card, index) => {
    const [call, wasOpen, hadFocus] = before[index] ?? [];
    if (call !== card.dataset.call) return;
    card.open = wasOpen;
    if (hadFocus && !card.contains(document.activeElement)) card.firstChild.focus({ preventScroll: true });
  });
}

// Of a call in the newest reply that has no result.
function openState({ busy, progress, interrupts, isPaused }, id) {
  if (busy) return progress.running.has(id) || !progress.tellsOfCalls ? "running" : "pending";
  return interrupts.length || isPaused ? "waiting" : "unknown";
}

function textParts(message) {
  const text = textOf(message);
  if (message.type === "tool") return [];
  if (isFromUser(message)) return [[fromUser, text]];
  if (message.type !== "ai") return [[folded, "Note to the model", text]];
  const reasoning = reasoningOf(message);
  return [reasoning && [folded, "Reasoning", reasoning], text.trim() && [fromAgent, text]].filter(Boolean);
}

// The error of the last run is shown below the messages, with a way to try again.
function endingParts(note, isLast) {
  const { input, text, stopped, error } = note;
  const unread = input && "The agent never read this message.";
  const words = [stopped && "Stopped.", text && "This reply was cut short.", unread, error && !isLast && `The run failed: ${errorOf(note)}`];
  const said = words.filter(Boolean).join(" ");
  return [input && [fromUser, input], text && [fromAgent, text], said && [ending, said, Boolean(error)]].filter(Boolean);
}

function ending(text, isError) {
  return h("p", { className: isError ? "ending error" : "ending" }, visible(text));
}

function fromUser(text) {
  return h("div", { className: "user" }, visible(text));
}

function fromAgent(text) {
  return h("div", { className: "assistant markdown" }, markdown(String(text)));
}

function folded(title, text, open = false) {
  return h("details", { className: "card", open }, h("summary", {}, title), h("pre", { tabIndex: 0 }, visible(text)));
}

function toolCall(name, args, state, reason, result) {
  const subject = Object.values(args ?? {}).find((value) => typeof value === "string") ?? "";
  const summary = h(
    "summary",
    {},
    h("code", {}, visible(name)),
    h("span", { className: "subject" }, visible(subject.slice(0, 200))),
    h("span", { className: `state ${state}` }, LABELS[state] ?? state),
    reason && h("span", { className: "reason" }, `Reason: ${visible(reason)}`),
  );
  const hidden = (result?.length ?? 0) - MAX_RESULT_CHARACTERS;
  const output = result !== null && h("pre", { tabIndex: 0 }, visible(result.slice(0, MAX_RESULT_CHARACTERS)) || "(no output)");
  const rest = hidden > 0 && h("p", { className: "hint" }, `${hidden.toLocaleString()} more characters`);
  const given = h("div", { tabIndex: 0 }, fields(args) || h("p", { className: "hint" }, "No arguments"));
  const card = h("details", { className: "card tool" }, summary, given, output, rest);
  card.dataset.call = `${name} ${subject.slice(0, 200)}`;
  return card;
}
