// What happened in a thread that its messages don't say. Each note is kept in the thread's metadata, under a key
// of its own so that two tabs can't overwrite each other's, and the model never sees it.
//
// A note has `after`, the message that it follows, and some of:
//   input      a message that its run never stored
//   text       a reply that was cut short
//   stopped    or `error`: how the run ended
//   limitedAt  when, if a limit ended it
//   calls      by id, the {state, reason} of calls of the reply before it
//   delegated  the {name, args, reason} of calls that its subagents were refused

import { isFromUser, messagesOf, openExchange, reviewed, textOf, typedIn } from "./messages.js";

const PREFIX = "chat_note_1_";

export const noteKey = (runId, kind) => `${PREFIX}${runId}_${kind}`;
export const notesIn = (metadata) => Object.fromEntries(Object.entries(metadata ?? {}).filter(([key, note]) => key.startsWith(PREFIX) && note));
export const placeAfter = (messages, count) => messages[count - 1]?.id ?? count;
const placeAtEnd = (messages) => placeAfter(messages, messages.findLastIndex(({ type }) => type !== "tool") + 1);

// For a run that was stopped or failed. `streamed` is the reply that it was writing.
export function endingOf(run, thread, state, streamed) {
  const messages = messagesOf(state.values);
  const input = typedIn(run.kwargs.input);
  // An update of the state takes the run's place as its last writer.
  const isKept = state.metadata?.source === "update" && textOf(messages.findLast(isFromUser) ?? {}) === input;
  const isStored = isKept || (state.metadata?.run_id === run.run_id && !state.next.includes("__start__"));
  const { message, error } = thread.error ?? {};
  const { reply } = openExchange(messages);
  return {
    after: placeAtEnd(messages),
    input: isStored ? "" : input,
    text: textOf(reply ?? {}) === streamed ? "" : streamed,
    ...(run.status === "error" ? { error: message || error || "The server's log shows why." } : { stopped: true }),
    ...(run.status === "error" && error === "LimitReached" && { limitedAt: run.updated_at }),
  };
}

// A limit says how long to wait, which is of use only with the time that it said so.
export function errorOf({ error, limitedAt }) {
  return limitedAt ? `${error} (As of ${new Date(limitedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}.)` : error;
}

// With LangChain's own approvals, or on an older revision, the result of a rejected call is like any error.
// A subagent's call has no message in the thread at all.
export function rejections(values, interrupts, answers) {
  const [calls, delegated] = [{}, []];
  for (const interrupt of interrupts) {
    reviewed(values, interrupt).forEach((call, index) => {
      const [{ type, message: reason }, { name, args }] = [answers[interrupt.id].decisions[index], interrupt.value.action_requests[index]];
      if (type === "reject" && call) calls[call.id] = { state: "rejected", reason };
      else if (type === "reject") delegated.push({ name, args, reason });
    });
  }
  return Object.keys(calls).length || delegated.length ? { after: placeAtEnd(messagesOf(values)), calls, delegated } : null;
}
