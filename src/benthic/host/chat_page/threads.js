// The list of threads in the sidebar: searching, renaming and deleting.

import { request } from "./api.js";
import { titleOf } from "./conversation.js";
import { byId, h, icon, update, visible } from "./dom.js";
import { recall, remember } from "./storage.js";
import { describe } from "./view.js";

const PAGE = 40;
const MAX_PAGE = 1000;
const TYPING_MILLISECONDS = 200;
const BUSY_MILLISECONDS = 1500;
const STATES = { busy: "running", interrupted: "waiting", error: "failed" };
const COLUMNS = ["thread_id", "title", "status", "state_updated_at"];
const [list, search, status] = ["threads", "search", "list-status"].map(byId);

export class ThreadList {
  #threads = [];
  #wanted = recall("list")?.wanted ?? PAGE;
  #loading = new AbortController();
  #timer = null;

  constructor({ onDeleted, onRenamed }) {
    Object.assign(this, { onDeleted, onRenamed });
    search.value = recall("list")?.query ?? "";
    search.oninput = () => {
      this.#wanted = PAGE;
      this.#loading.abort();
      status.textContent = search.value.trim() && "Searching…";
      this.#later(() => this.load(), TYPING_MILLISECONDS);
    };
    byId("more-threads").onclick = async () => {
      const shown = this.#threads.length;
      this.#wanted += PAGE;
      await this.load();
      list.children[shown]?.firstChild.focus();
    };
    byId("cancel-rename").onclick = () => byId("rename-dialog").close();
    search.onkeydown = list.onkeydown = moveByArrows;
  }

  clear() {
    this.#loading.abort();
    [this.#threads, this.#wanted, search.value] = [[], PAGE, ""];
    remember("list", null);
    this.draw();
  }

  async load() {
    this.#loading.abort(); // an older list, perhaps another caller's, may be on its way
    const { signal } = (this.#loading = new AbortController());
    const query = search.value.trim();
    remember("list", { wanted: this.#wanted, query: search.value });
    try {
      const found = await find(query, this.#wanted + 1, signal);
      signal.throwIfAborted();
      this.#threads = found.slice(0, this.#wanted);
      byId("more-threads").hidden = found.length <= this.#wanted;
      status.textContent = found.length ? "" : query ? "No thread holds those words." : "No threads yet.";
      this.draw();
      this.#watchBusy(signal);
    } catch (error) {
      if (signal.aborted) return;
      status.textContent = describe(error);
      if (error.isOutage) this.#later(() => this.load(), BUSY_MILLISECONDS);
    }
  }

  #later(action, milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, milliseconds);
  }

  // No stream tells of the end of a run in a thread that isn't open.
  #watchBusy(signal) {
    const ids = this.#threads.filter(({ status }) => status === "busy").map(({ thread_id }) => thread_id).slice(0, MAX_PAGE);
    if (!ids.length) return;
    this.#later(async () => {
      const isFollowed = ids.length === 1 && location.hash === `#${ids[0]}`;
      const body = { ids, status: "busy" };
      const count = isFollowed || document.hidden ? ids.length : await request("POST", "threads/count", { body, signal }).catch(() => null);
      if (signal.aborted) return;
      if (count === ids.length) this.#watchBusy(signal);
      else this.load();
    }, BUSY_MILLISECONDS);
  }

  draw() {
    const focused = document.activeElement.closest("#threads li > *");
    const place = focused && [focused.parentElement.firstChild.hash, [...focused.parentElement.children].indexOf(focused)];
    const row = (...args) => this.#row(...args);
    update(list, this.#threads.map((each) => [row, each.thread_id, each.title, STATES[each.status], each.state_updated_at, shortDate(each.state_updated_at)]));
    for (const { firstChild: link, children } of list.children) {
      link.ariaCurrent = link.hash === location.hash.toLowerCase() ? "page" : null;
      if (link.hash === place?.[0]) children[place[1]].focus({ preventScroll: true });
    }
  }

  #row(id, title, state, moment, date) {
    const name = visible(title);
    const time = h("time", { dateTime: moment, title: new Date(moment).toLocaleString() }, date);
    const about = h("small", {}, time, state && h("span", { className: `state ${state}` }, state));
    const button = (verb, picture, onclick) => h("button", { className: "quiet", ariaLabel: `${verb} ${name}`, title: verb, onclick }, icon(picture));
    return h(
      "li",
      {},
      h("a", { href: `#${id}`, title: name }, h("span", {}, name), about),
      button("Rename", "pen", () => this.#rename(id, title)),
      button("Delete", "bin", () => this.#delete(id, name)),
    );
  }

  #rename(id, title) {
    const [dialog, box, problem] = ["rename-dialog", "new-title", "rename-error"].map(byId);
    [box.value, problem.hidden] = [title, true];
    byId("rename-form").onsubmit = async (event) => {
      event.preventDefault();
      try {
        const body = { metadata: { title: box.value.trim() } };
        await request("PATCH", `threads/${id}`, { body, headers: { prefer: "return=minimal" } });
      } catch (error) {
        return Object.assign(problem, { textContent: describe(error), hidden: false });
      }
      dialog.close();
      this.onRenamed(id, box.value.trim());
    };
    dialog.showModal();
    box.select();
  }

  #delete(id, title) {
    const dialog = byId("delete-dialog");
    byId("delete-text").textContent = `“${title}” will be gone for good. Memory files stay.`;
    dialog.returnValue = "";
    dialog.onclose = async () => {
      if (dialog.returnValue !== "delete") return;
      const error = await request("DELETE", `threads/${id}`).then(() => null, (error) => error);
      if (error && error.status !== 404) return void (status.textContent = `It wasn't deleted. ${describe(error)}`);
      byId("new-thread").focus();
      this.onDeleted(id);
    };
    dialog.showModal();
  }
}

// A host may still run a revision whose server knows no titles and no `query`. Then the page matches titles itself.
async function find(query, most, signal, extract) {
  const found = new Map(); // by id, since a thread can move to another page between two requests
  const words = extract ? query.toLowerCase().split(/\s+/) : [];
  for (let offset = 0, isMore = true; isMore && found.size < most; ) {
    const limit = extract && query ? MAX_PAGE : Math.min(MAX_PAGE, most - found.size);
    const body = { query, limit, offset, extract, select: COLUMNS, sort_by: "state_updated_at" };
    const page = await request("POST", "threads/search", { body, signal });
    if (page[0]?.title === null && !extract) return find(query, most, signal, { given: "metadata.title", first: "values.messages[0].content" });
    for (const thread of page) {
      const title = titleOf(thread.title ?? thread.extracted.given, thread.extracted?.first);
      if (words.every((word) => title.toLowerCase().includes(word))) found.set(thread.thread_id, { ...thread, title });
    }
    [offset, isMore] = [offset + limit, page.length === limit];
  }
  return [...found.values()];
}

const formats = {
  today: new Intl.DateTimeFormat([], { timeStyle: "short" }),
  thisYear: new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" }),
  earlier: new Intl.DateTimeFormat([], { dateStyle: "medium" }),
};

function shortDate(moment) {
  const [date, now] = [new Date(moment), new Date()];
  if (date.toDateString() === now.toDateString()) return `Today, ${formats.today.format(date)}`;
  return (date.getFullYear() === now.getFullYear() ? formats.thisYear : formats.earlier).format(date);
}

function moveByArrows(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || event.isComposing) return;
  event.preventDefault();
  const stops = [search, ...list.querySelectorAll("a")];
  stops[stops.indexOf(event.target.closest("li")?.firstChild ?? search) + step]?.focus();
}
