// What was typed and isn't in a thread yet: a draft for each caller and thread, and the messages on their way.
//
// A message stays in the outbox until it is known whether the server took it. So a reload or a broken
// connection neither loses it nor sends it twice.

import { caller, request } from "./api.js";
import { recall, remember } from "./storage.js";

const underWay = new Set();
const outbox = () => recall("outbox") ?? [];

export const draftKey = (who, threadId) => `draft:${JSON.stringify([who.label, threadId])}`;
export const draftAt = (key) => recall(key) ?? "";

export function putBefore(key, text) {
  remember(key, [text, draftAt(key)].filter(Boolean).join("\n"));
}

// Moves a draft to the outbox. One that came back in doubt is the same letter when it is sent again.
export function post(key, threadId) {
  const text = draftAt(key);
  const earlier = outbox().find((each) => each.key === key && each.text === text && each.isBack);
  const letter = { id: uuid(), key, text, caller: caller.label, threadId: threadId || uuid(), ...earlier, isBack: false };
  underWay.add(letter.id);
  file(letter, true);
  remember(key, null);
  return { ...letter, isRepeat: Boolean(earlier) };
}

// `error` is why the server didn't confirm the letter, if it didn't.
export function close(letter, error) {
  underWay.delete(letter.id);
  if (error && !letter.isBack) putBefore(letter.key, letter.text);
  file({ ...letter, isBack: true }, error?.isOutage);
}

export async function hasArrived(letter, as) {
  try {
    const runs = await request("GET", `threads/${letter.threadId}/runs?limit=100&select=metadata`, { as });
    return runs.some(({ metadata }) => metadata?.chat_letter === letter.id);
  } catch (error) {
    if (error.status === 404) return false;
    throw error;
  }
}

// Asks the server about each letter that is in doubt, and tells `onKnown` of the letter and whether it arrived.
export async function resolveDoubts(onKnown) {
  const { label, headers } = caller;
  const inDoubt = () => outbox().filter((letter) => letter.caller === label && !underWay.has(letter.id));
  for (const asked of inDoubt()) {
    const answer = await hasArrived(asked, headers).catch((error) => error);
    const letter = inDoubt().find(({ id }) => id === asked.id);
    if (!letter) continue; // it was sent again meanwhile
    const [arrived, draft] = [answer === true, draftAt(letter.key)];
    if (arrived && letter.isBack && `${draft}\n`.startsWith(`${letter.text}\n`)) {
      remember(letter.key, draft.slice(letter.text.length + 1));
    }
    close(letter, arrived ? null : answer || new Error("It never arrived."));
    onKnown(letter, arrived);
  }
}

function file(letter, isKept) {
  remember("outbox", [...outbox().filter(({ id }) => id !== letter.id), ...(isKept ? [letter] : [])]);
}

// `crypto.randomUUID` is missing from a page that is served over plain HTTP.
function uuid() {
  const digit = (kind) => {
    const [random] = crypto.getRandomValues(new Uint8Array(1));
    return (kind === "x" ? random % 16 : 8 + (random % 4)).toString(16);
  };
  return "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, digit);
}
