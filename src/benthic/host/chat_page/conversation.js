// One open thread: its state on the server and the run that is streaming. It knows nothing of the page.

import { request, stream } from "./api.js";
import { inputOf } from "./graphs.js";
import { messagesOf, textOf } from "./transcript.js";

const RETRY_MILLISECONDS = 700;

export class Conversation {
  title = "";
  values = {};
  live = ""; // the reply that is being written
  interrupts = [];
  failure = null; // {message, canRetry}
  busy = false;
  #runId = null;
  #stopping = false;
  #leaving = new AbortController();

  // `listener` is told of a change to "live", to "state", or to the "thread" as the list shows it.
  constructor(assistant, id, listener) {
    this.assistant = assistant;
    this.id = id;
    this.tell = (what) => this.#leaving.signal.aborted || listener(what);
  }

  // The run goes on without us.
  leave() {
    this.#leaving.abort();
  }

  open() {
    return this.#work(async () => {});
  }

  // Resolves to whether the server took the message. `fields` are those of a graph that takes no messages.
  async send(text, fields) {
    const before = this.values;
    if (!fields) this.values = { ...before, messages: [...messagesOf(before), { type: "human", content: text }] };
    let accepted = false;
    await this.#work(async () => {
      try {
        const input = inputOf(text, fields);
        if (!this.id) await this.#create(text);
        const events = await this.#start({ input });
        accepted = true;
        await this.#follow(events);
      } finally {
        if (!accepted) this.values = before;
      }
    });
    return accepted;
  }

  resume(answers) {
    return this.#work(async () => this.#follow(await this.#start({ command: { resume: answers } })));
  }

  retry() {
    return this.#work(async () => this.#follow(await this.#start({ input: null })));
  }

  async stop() {
    this.#stopping = this.busy; // if the run has no id yet, this is called again when it does
    if (!this.#runId) return;
    await this.#call("POST", `/runs/${this.#runId}/cancel`).catch((error) => {
      if (error.status === 404 || error.status === 409) return; // it ended first
      this.failure = { message: error.message };
      this.tell("state");
    });
  }

  #path(rest) {
    return `threads/${encodeURIComponent(this.id)}${rest}`;
  }

  #call(method, rest) {
    return request(method, this.#path(rest), { signal: this.#leaving.signal });
  }

  async #create(text) {
    this.title = [...text.trim().replace(/\s+/g, " ")].slice(0, 80).join("");
    const metadata = { title: this.title, graph_id: this.assistant };
    this.id = (await request("POST", "threads", { body: { metadata } })).thread_id;
  }

  async #start(what) {
    const modes = { stream_mode: ["values", "messages-tuple"], stream_resumable: true, on_disconnect: "continue" };
    const body = { assistant_id: this.assistant, multitask_strategy: "enqueue", ...modes, ...what };
    const events = await stream("POST", this.#path("/runs/stream"), { body, signal: this.#leaving.signal });
    this.tell("thread");
    return events;
  }

  async #work(begin) {
    const asked = this.interrupts;
    Object.assign(this, { busy: true, failure: null, interrupts: [] });
    this.tell("state");
    try {
      await begin();
      await this.#settle();
    } catch (error) {
      this.interrupts = [...asked];
      this.failure = { message: error.message };
    }
    Object.assign(this, { busy: false, live: "" });
    this.#runId = null;
    this.#stopping = false;
    this.tell("state");
    this.tell("thread");
  }

  // Follows whatever still runs, as after a reload of this page or of the server, then shows what was saved.
  async #settle() {
    let thread;
    while ((thread = await this.#call("GET", "")).status === "busy") {
      this.title = titleOf(thread);
      this.values = thread.values ?? this.values;
      this.tell("state");
      const run = (await this.#call("GET", "/runs?limit=100")).findLast(({ status }) => /running|pending/.test(status));
      if (run) {
        this.#runId = run.run_id;
        const options = { headers: { "last-event-id": "-1" }, signal: this.#leaving.signal };
        await this.#follow(await stream("GET", this.#path(`/runs/${run.run_id}/stream`), options));
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
    const state = await this.#call("GET", "/state");
    this.title = titleOf(thread);
    this.assistant = thread.metadata?.graph_id ?? this.assistant;
    this.values = state.values ?? {};
    this.interrupts = state.interrupts ?? [];
    if (thread.status === "error") {
      const message = this.failure?.message ?? state.tasks.find((task) => task.error)?.error;
      this.failure = { message: message ?? "The run failed. The server's log shows why.", canRetry: state.next.length > 0 };
    }
  }

  async #follow(events) {
    this.live = "";
    try {
      for await (const event of events) this.#apply(event);
    } catch (error) {
      if (!(error instanceof TypeError)) throw error; // that is how fetch reports a broken connection
    }
  }

  #apply({ name, data }) {
    if (name === "metadata") {
      this.#runId = data.run_id;
      this.live = "";
      if (this.#stopping) this.stop();
    } else if (name === "values" && Object.keys(data ?? {}).some((key) => key !== "__interrupt__")) {
      Object.assign(this, { values: data, live: "" });
      this.tell("state");
    } else if (name === "messages" && /^ai/i.test(data[0].type)) {
      this.live += textOf(data[0]);
      this.tell("live");
    } else if (name === "error" && !this.#stopping) {
      this.failure = { message: data.message || data.error };
    }
  }
}

export function titleOf({ metadata, values }) {
  const first = messagesOf(values).find((message) => message.type === "human");
  return String(metadata?.title ?? (first ? textOf(first).slice(0, 80) : "Untitled thread"));
}
