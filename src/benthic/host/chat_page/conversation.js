// One open thread: its state on the server and the run that is streaming. It knows nothing of the page.

import { caller, request, stream } from "./api.js";
import { draftKey, hasArrived } from "./drafts.js";
import { inputOf } from "./graphs.js";
import { firstWords, isFromUser, messagesOf, missingResults, Progress, textOf, typedIn } from "./messages.js";
import { endingOf, errorOf, noteKey, notesIn, rejections } from "./notes.js";

const RETRY_MILLISECONDS = 700;
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const STREAMING = { stream_mode: ["values", "messages-tuple", "tools"], stream_resumable: true, on_disconnect: "continue" };
const GOING = ["running", "pending"];
const DECIDED = { approve: "approved", edit: "approved with changes", reject: "rejected" };

class AlreadyAnswered extends Error {}

export class Conversation {
  title = "";
  values = {};
  notes = {};
  progress = new Progress();
  interrupts = [];
  busy = false;
  isLoading = false;
  isMissing = false;
  isPaused = false; // at a breakpoint of the graph
  failure = null; // of the last run: {key, message, canRetry}
  refusal = null; // the error of something that the user just did
  loadError = null;
  overtaken = null; // questions that were settled elsewhere: {interrupts, decisions}
  #caller = caller;
  #unsaved = {}; // notes
  #stopping = false;
  #hasLeft = false;
  #watching = new AbortController();

  // `listener` is told of a change to "live", to "state", or to the "thread" as the list shows it.
  constructor(assistant, id, listener) {
    this.assistant = assistant;
    this.id = id;
    this.draftKey = draftKey(caller, id);
    this.isLoading = Boolean(id);
    this.tell = (what) => listener(what, this);
  }

  // A run goes on without us, and so does a request to start one.
  leave() {
    this.#hasLeft = true;
    this.#watching.abort();
  }

  refresh() {
    if (this.id && !this.busy) this.#watch();
  }

  // These three resolve once the server has answered: to null, or to the error if no run was started.

  // `fields` are those of a graph that takes no messages.
  send(letter, fields) {
    return this.#start(new Progress(null, fields ? "" : letter.text), async () => {
      const input = inputOf(letter.text, fields);
      let started = null;
      if (!(letter.isRepeat && (await hasArrived(letter, this.#caller.headers)))) {
        const results = fields ? [] : await this.#closeCalls();
        if (results.length) input.messages.unshift(...results);
        // The run makes its thread, so that a refusal leaves no empty one.
        const title = !this.id && { title: firstWords(letter.text) };
        const body = { input, metadata: { chat_letter: letter.id, ...title }, if_not_exists: this.id ? "reject" : "create" };
        started = await this.#post(letter.threadId, { ...body, multitask_strategy: results.length ? "reject" : "enqueue" });
      }
      if (!this.id) Object.assign(this, { id: letter.threadId, title: firstWords(letter.text), isMissing: false });
      return started;
    });
  }

  resume(answers) {
    const { values, interrupts } = this;
    return this.#start(new Progress(), async () => {
      if (!(await this.#areOpen(interrupts))) throw new AlreadyAnswered();
      const started = await this.#post(this.id, { command: { resume: answers }, strict_resume: true });
      this.#note(started.runId, "calls", rejections(values, interrupts, answers));
      return started;
    });
  }

  retry() {
    return this.#start(new Progress(), () => this.#post(this.id, { input: null }));
  }

  async stop() {
    this.#stopping = this.busy; // if the run has no id yet, this is called again when it does
    if (!this.busy || !this.progress.runId) return;
    await this.#call("POST", `/runs/${this.progress.runId}/cancel`).catch((error) => {
      if (error.status === 404 || error.status === 409) return; // it ended first
      this.#stopping = false;
      this.#change({ refusal: { ...error, message: `The run wasn't stopped. ${error.message}` } });
    });
  }

  #change(fields) {
    Object.assign(this, fields);
    this.tell("state");
  }

  #call(method, rest, options) {
    return request(method, `threads/${this.id}${rest}`, { as: this.#caller.headers, ...options });
  }

  async #post(threadId, what) {
    const connection = new AbortController();
    const body = { assistant_id: this.assistant, multitask_strategy: "reject", ...STREAMING, ...what };
    const options = { body, as: this.#caller.headers, signal: connection.signal };
    return { connection, ...(await stream("POST", `threads/${threadId}/runs/stream`, options)) };
  }

  #join(runId, signal) {
    const options = { headers: { "last-event-id": "-1" }, as: this.#caller.headers, signal };
    return stream("GET", `threads/${this.id}/runs/${runId}/stream`, options);
  }

  async #start(progress, begin) {
    const { interrupts, failure, isPaused } = this;
    this.#watching.abort();
    this.#stopping = false;
    this.#change({ progress, busy: true, interrupts: [], isPaused: false, failure: null, refusal: null, overtaken: null });
    let started;
    try {
      started = await begin();
    } catch (error) {
      const isOvertaken = error instanceof AlreadyAnswered || (error.status === 409 && !progress.input);
      this.#change({ progress: new Progress(), busy: false, interrupts, failure, isPaused, refusal: isOvertaken ? null : error });
      if (error.status !== 429) this.refresh();
      return error;
    }
    progress.runId = started?.runId;
    if (this.#stopping) this.stop();
    this.#saveNotes();
    this.tell("thread");
    this.#watch(started);
    return null;
  }

  // Before a new message: resolves to results for the calls that have none.
  async #closeCalls() {
    if (!missingResults(this.values, []).length) return [];
    const [run] = await this.#call("GET", "/runs?limit=1");
    if (!run || GOING.includes(run.status)) return [];
    const state = await this.#call("GET", "/state");
    return missingResults(state.values, stillOpen(state.interrupts, run));
  }

  async #areOpen(interrupts) {
    const [thread, [run]] = await Promise.all([this.#call("GET", ""), this.#call("GET", "/runs?limit=1")]);
    const open = thread.status === "busy" ? [] : stillOpen(Object.values(thread.interrupts ?? {}).flat(), run);
    return missingFrom(open, interrupts).length === 0;
  }

  // Follows whatever runs, through reloads of the server and broken connections, and then shows what was saved.
  async #watch(started) {
    this.#watching.abort();
    const { signal } = (this.#watching = started?.connection ?? new AbortController());
    if (this.#hasLeft) return this.#watching.abort();
    if (!UUID.test(this.id)) return this.#vanish();
    for (let isSettled = false; !isSettled; started = null) {
      try {
        if (started) await this.#follow(started.events, signal);
        isSettled = await this.#look(signal);
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === 404) return this.#vanish();
        this.progress.running.clear();
        if (!error.isOutage) return this.#change({ loadError: error, busy: false, isLoading: false });
        this.#change({ loadError: this.isLoading ? error : null });
        await pause();
      }
    }
  }

  #vanish() {
    const nothing = { values: {}, notes: {}, interrupts: [], progress: new Progress(), failure: null, refusal: null, loadError: null };
    this.#change({ ...nothing, id: "", title: "", isMissing: true, isLoading: false, busy: false });
  }

  // Resolves to whether the thread is at rest.
  async #look(signal) {
    const get = (rest) => this.#call("GET", rest, { signal });
    const runsWith = (query) => get(`/runs?${query}&select=run_id,status`);
    const thread = await get("");
    const [state, runs] = await Promise.all([get("/state"), runsWith("limit=1")]);
    const isGoing = thread.status === "busy" || GOING.includes(runs[0]?.status);
    const going = isGoing ? ((await runsWith("status=running"))[0] ?? (await runsWith("status=pending&limit=100")).at(-1)) : null;
    if (isGoing && !going) return false; // it moved on between the requests
    const ended = !going && ["error", "interrupted"].includes(runs[0]?.status) && runs[0];
    // A run that is rolled back is gone, and the thread isn't.
    const run = (going || ended) && (await get(`/runs/${(going || ended).run_id}`).catch(unlessGone));
    if (run === null) return false;

    const notes = { ...this.notes, ...notesIn(thread.metadata) };
    const key = ended && noteKey(run.run_id, "end");
    if (ended && !notes[key]) {
      notes[key] = this.#unsaved[key] = endingOf(run, thread, state, await this.#streamedBy(run.run_id, signal));
    }
    const interrupts = going ? [] : stillOpen(state.interrupts, run);
    const gone = missingFrom(interrupts, this.interrupts);
    const overtaken = gone.length ? { interrupts: gone, decisions: await this.#decisionsOn(gone, signal) } : this.overtaken;
    signal.throwIfAborted();

    // A run streams only what the client that began it asked for. Without its values, the state is read again and again.
    const modes = going ? run.kwargs.stream_mode : [];
    const isFollowed = modes.includes("values") && this.progress.runId === run.run_id;
    const input = going && state.metadata?.run_id !== run.run_id ? typedIn(run.kwargs.input) : "";
    const [wasBusy, canGoOn] = [this.busy, state.next.length > 0 && !interrupts.length];
    this.#stopping &&= Boolean(going);
    this.#change({
      title: titleOf(thread.metadata?.title, messagesOf(state.values).find(isFromUser)?.content ?? input),
      assistant: thread.metadata?.graph_id ?? this.assistant,
      values: state.values ?? {},
      progress: isFollowed ? this.progress : new Progress(going?.run_id, input, modes.includes("tools")),
      failure: notes[key]?.error ? { key, message: errorOf(notes[key]), canRetry: canGoOn && !notes[key].input } : null,
      isPaused: !going && !ended && canGoOn && runs.length > 0,
      busy: Boolean(going),
      ...{ notes, interrupts, overtaken, isLoading: false, loadError: null },
    });
    // Opening a thread changes it only to keep text that would go with the run's events.
    if (!going && (wasBusy || this.#unsaved[key]?.text)) this.#saveNotes();
    if (wasBusy !== this.busy) this.tell("thread");
    if (!going) return true;
    if (this.#stopping) this.stop();
    const joined = modes.includes("values") && (await this.#join(run.run_id, signal).catch(unlessGone));
    await (joined ? this.#follow(joined.events, signal) : pause());
    return false;
  }

  async #follow(events, signal) {
    for await (const event of events) {
      signal.throwIfAborted();
      const change = this.progress.apply(event);
      if (change === "values") this.values = event.data;
      if (change) this.tell(change === "live" ? "live" : "state");
    }
    if (this.progress.isWhole) await pause(); // its stream ends at once, and the run is said to go on
    this.progress.isWhole = true;
  }

  async #streamedBy(runId, signal) {
    if (this.progress.runId === runId && this.progress.isWhole) return this.progress.text;
    const replay = new Progress();
    for await (const event of (await this.#join(runId, signal)).events) replay.apply(event);
    return replay.text;
  }

  // How another tab or client answered, in words. There are none if it sent a new message instead.
  async #decisionsOn(interrupts, signal) {
    const runs = await this.#call("GET", "/runs?limit=10&select=kwargs", { signal });
    const resumes = runs.map(({ kwargs }) => kwargs.command?.resume);
    return interrupts.flatMap(({ id }) => {
      const answer = resumes.map((resume) => resume?.[id]).find((each) => each != null) ?? resumes[0];
      if (answer == null) return [];
      return Array.isArray(answer.decisions) ? answer.decisions.map((each) => DECIDED[each?.type] ?? "answered") : ["answered"];
    });
  }

  #note(runId, kind, note) {
    if (note) this.notes[noteKey(runId, kind)] = this.#unsaved[noteKey(runId, kind)] = note;
  }

  // A note that can't be saved now is shown all the same, and tried again with the next.
  async #saveNotes() {
    const metadata = this.#unsaved;
    if (!Object.keys(metadata).length) return;
    this.#unsaved = {};
    await this.#call("PATCH", "", { body: { metadata }, headers: { prefer: "return=minimal" } }).catch(() => {
      Object.assign(this.#unsaved, metadata);
    });
  }
}

const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));

function unlessGone(error) {
  if (error.status !== 404) throw error;
  return null;
}

// An interrupt stays in the state until its step ends, even if the last run answered it and its calls began.
function stillOpen(interrupts, run) {
  const answers = (run && run.status !== "success" && run.kwargs.command?.resume) || {};
  return (interrupts ?? []).filter(({ id }) => !Object.hasOwn(answers, id));
}

// A tool that asks twice does so under one id, so the question counts too.
function missingFrom(open, interrupts) {
  const identify = ({ id, value }) => JSON.stringify([id, value]);
  return interrupts.filter((each) => !open.map(identify).includes(identify(each)));
}

export function titleOf(given, firstContent) {
  return (typeof given === "string" && given.trim()) || firstWords(textOf({ content: firstContent })) || "Untitled thread";
}
