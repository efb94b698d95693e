// Calls to the host, and the loops that keep what is shown fresh.

import { request } from "/_mda/api.js";
import { byId, h } from "/_mda/dom.js";
import { redraw, tell } from "./parts.js";

const ANSWER_SECONDS = 15;
const problems = new Map(); // by the loop that met them

export async function api(method, path, { body, signal } = {}) {
  const late = AbortSignal.timeout(ANSWER_SECONDS * 1000);
  try {
    const answer = await request(method, `/o/api${path}`, { body, signal: AbortSignal.any(signal ? [signal, late] : [late]) });
    signal?.throwIfAborted();
    return answer;
  } catch (error) {
    if (error.status === 401) location.reload(); // which shows the sign-in
    throw late.aborted ? new Error(`The host has not answered for ${ANSWER_SECONDS} seconds.`) : error;
  }
}

export function query(values) {
  const given = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return given && `?${given}`;
}

// Calls `work` again and again, until it returns false or the signal aborts. No loop waits for another.
export async function keepFresh(signal, work, seconds = 2) {
  signal?.addEventListener("abort", () => report(work, null));
  while (!signal?.aborted) {
    try {
      const again = await work();
      report(work, null);
      if (again === false) return;
      await pause(seconds);
    } catch (error) {
      if (!signal?.aborted) report(work, `${error.message} What you see may be out of date.`);
      await pause(2);
    }
  }
}

async function pause(seconds) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

export function report(source, message) {
  if (message) problems.set(source, message);
  else problems.delete(source);
  const [first = null] = problems.values();
  byId("trouble").hidden = !first;
  redraw(byId("trouble"), first, () => h("strong", {}, first));
  document.querySelectorAll("time.relative").forEach(tell);
}

// The reply, or the refusal as `{refused}` if it has one of these statuses, which are the section's to explain.
export function unless(statuses, promised) {
  return promised.catch((error) => (statuses.includes(error.status) ? { refused: error } : Promise.reject(error)));
}
