// Wires the parts of the page together, and follows the state of `mda dev`, or of a deployment.

import { caller, request } from "./api.js";
import { CallerChoice } from "./caller.js";
import { Conversation } from "./conversation.js";
import { byId } from "./dom.js";
import { close, draftAt, draftKey, post, putBefore, resolveDoubts } from "./drafts.js";
import { exampleOf, GraphChoice } from "./graphs.js";
import { showMemory } from "./memory.js";
import { recall, remember } from "./storage.js";
import { ThreadList } from "./threads.js";
import { describe, drawBanner, drawConversation, drawLive, scrollToEnd } from "./view.js";

const POLL_MILLISECONDS = 1000;
const SLOW_MILLISECONDS = 500;
const GIVE_UP_MILLISECONDS = 20_000;
const prompt = byId("prompt");
const otherTabs = new BroadcastChannel(`mda-chat:${location.pathname}`);
let agent = null; // null until a build has started
let conversation = null;
let revision = null;
let hosted = false;

const callers = new CallerChoice(() => {
  graphs.forget(); // the last caller may not have been let in to ask
  threads.clear();
  // A link to a thread may have needed this caller.
  if (conversation.isMissing || conversation.loadError) openFromAddress();
  else startNew();
  threads.load();
});
const graphs = new GraphChoice(startNew);
const threads = new ThreadList({
  onDeleted(id) {
    remember(`deleted:${id}`, true);
    remember(draftKey(caller, id), null);
    if (id === conversation.id) openFromAddress();
    announce(id);
  },
  onRenamed(id, title) {
    if (id === conversation.id && title) conversation.title = title;
    onChange("state", conversation);
    catchUp(id);
    otherTabs.postMessage(id);
  },
});

function announce(threadId) {
  threads.load();
  otherTabs.postMessage(threadId);
}

// Shows what was changed from elsewhere: in one thread, or in any.
function catchUp(threadId) {
  if (!agent) return;
  if (!threadId || threadId === conversation.id) conversation.refresh();
  threads.load();
}

function onChange(what, source) {
  if (what === "thread") {
    if (source === conversation) adoptId();
    else if (source.id === conversation.id) conversation.refresh(); // it was left and opened again meanwhile
    announce(source.id);
  }
  if (source !== conversation) return;
  if (what === "live") return drawLive(conversation);
  drawGraph();
  drawConversation(conversation, agent.isApp);
  drawComposer();
}

// A new thread gets its address once the server has it, and takes along what has been typed since.
function adoptId(id = conversation.id) {
  const [before, key] = [conversation.draftKey, draftKey(caller, id)];
  if (before === key) return;
  history.replaceState(null, "", `#${id}`);
  putBefore(key, draftAt(before));
  remember(before, null);
  conversation.draftKey = key;
}

function drawGraph() {
  const name = conversation.assistant;
  const fields = graphs.fieldsOf(name);
  graphs.show(name);
  document.title = `${name} · ${hosted ? "Chat" : "mda dev"}`;
  byId("agent-name").textContent = name;
  byId("welcome-title").textContent = `Try ${name}`;
  prompt.placeholder = fields ? `Input for ${name}: ${exampleOf(fields)}` : `Message ${name}`;
  if (agent.isApp) graphs.learn(name).then((learned) => learned && drawGraph());
}

function drawComposer() {
  const draft = conversation ? draftAt(conversation.draftKey) : prompt.value;
  if (draft !== prompt.value) prompt.value = draft;
  if (!conversation?.busy && document.activeElement === byId("stop")) prompt.focus();
  byId("stop").hidden = !conversation?.busy;
  byId("send").disabled = !conversation || conversation.busy || conversation.isLoading || !draft.trim();
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight}px`;
}

function openFromAddress() {
  if (!agent) return;
  if (recall(`deleted:${location.hash.slice(1)}`)) history.replaceState(null, "", location.pathname);
  const typedEarly = conversation ? "" : prompt.value;
  conversation?.leave();
  conversation = new Conversation(graphs.current, location.hash.slice(1).toLowerCase(), onChange);
  remember(conversation.draftKey, [draftAt(conversation.draftKey), typedEarly].filter(Boolean).join("\n"));
  showSidebar(false);
  threads.draw();
  onChange("state", conversation);
  prompt.focus();
  conversation.refresh();
}

function startNew() {
  if (location.hash) history.pushState(null, "", location.pathname);
  openFromAddress();
}

function showSidebar(open) {
  document.body.classList.toggle("sidebar-open", open);
  document.querySelector("main").inert = open;
  byId("menu").ariaExpanded = String(open);
  if (open) byId("new-thread").focus();
}

function closeSidebar() {
  showSidebar(false);
  byId("menu").focus();
}

async function send() {
  if (byId("send").disabled) return;
  const sentTo = conversation;
  const letter = post(sentTo.draftKey, sentTo.id);
  prompt.focus();
  const sending = sentTo.send(letter, graphs.fieldsOf(sentTo.assistant));
  scrollToEnd();
  const error = await sending;
  close(letter, error);
  if (error && sentTo !== conversation) {
    const where = sentTo.id ? `“${sentTo.title}”` : "a new thread";
    conversation.refusal = { message: `Your message to ${where} is back in its box. ${describe(error)}` };
  }
  onChange("state", conversation);
}

function onLetterKnown(letter, hasArrived) {
  if (hasArrived && letter.key === conversation.draftKey && !conversation.busy) {
    adoptId(letter.threadId);
    openFromAddress();
  }
  drawComposer();
  if (hasArrived) threads.load();
}

async function adopt({ assistant, graphs: names, auth }) {
  const isApp = names.length > 0; // which has none of a managed agent's routes
  const ofApp = { ingress: auth ? "validated_token" : null, tokenOnly: true };
  const identity = isApp ? ofApp : await request("GET", "identity", { as: {} });
  const latest = { assistant, names, isApp, identity };
  graphs.configure(isApp ? names : [assistant]);
  if (JSON.stringify(latest) === JSON.stringify(agent)) {
    drawGraph();
    return catchUp();
  }
  agent = latest;
  byId("open-memory").hidden = isApp;
  callers.configure(identity);
  openFromAddress();
  threads.load();
}

function notePlace(status) {
  hosted = Boolean(status.hosted);
  byId("dev-tag").hidden = byId("reloading").hidden = hosted;
  Object.assign(byId("dashboard"), { hidden: !hosted, href: location.pathname.replace(/\/chat\/$/, "") });
  return status;
}

// The same address then shows the host's sign-in. Drafts wait for whoever signs in to this workspace.
function signOut() {
  conversation?.leave();
  callers.forget();
  threads.clear();
  document.title = "Signed out";
  document.body.hidden = true;
  location.reload();
}

// During a reload, `mda dev` holds requests until the next server can answer them.
async function askStatus() {
  const slow = setTimeout(() => (byId("slow").textContent = hosted ? "Waiting for the host…" : "Reloading or busy…"), SLOW_MILLISECONDS);
  const signal = AbortSignal.timeout(GIVE_UP_MILLISECONDS);
  const status = await request("GET", "_mda/status", { as: {}, signal }).then(notePlace, (error) => error);
  clearTimeout(slow);
  byId("slow").textContent = "";
  return signal.aborted ? new Error("The server is taking long to answer.") : status;
}

async function poll() {
  const status = await askStatus();
  if (hosted && status.status === 401) return signOut();
  if (status instanceof Error) {
    drawBanner(status.message);
    revision = null; // so that the page catches up when the server is back
  } else if (!status.problem) drawBanner(null);
  else if (hosted) drawBanner("The agent is not running.", status.problem);
  else if (status.assistant) drawBanner("Your last change didn't build, so the earlier version is answering.", status.problem);
  else drawBanner("The agent can't start. Fix this and save, and it reloads.", status.problem);
  setTimeout(poll, POLL_MILLISECONDS); // first, since an agent that hangs must not hide the end of a session
  if (status.assistant && status.revision !== revision) {
    revision = status.revision;
    await adopt(status).catch(() => (revision = null));
  }
  if (agent && status.assistant) resolveDoubts(onLetterKnown);
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
prompt.oninput = () => {
  if (conversation) remember(conversation.draftKey, prompt.value);
  drawComposer();
};
prompt.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
byId("stop").onclick = () => conversation.stop();
byId("new-thread").onclick = startNew;
byId("open-memory").onclick = showMemory;
byId("skip").onclick = () => byId("conversation").focus();
byId("menu").onclick = () => showSidebar(true);
byId("scrim").onclick = byId("close-menu").onclick = closeSidebar;
byId("threads").onclick = (event) => event.target.closest("a") && showSidebar(false);
matchMedia("(max-width: 760px)").onchange = () => showSidebar(false);
otherTabs.onmessage = ({ data }) => catchUp(data);
window.onhashchange = openFromAddress;
window.onfocus = window.ononline = () => catchUp();
window.onkeydown = (event) => {
  if (event.key !== "Escape" || event.isComposing || document.querySelector("dialog[open]")) return;
  if (event.target === byId("search") && event.target.value) return; // it clears the search
  if (document.body.classList.contains("sidebar-open")) closeSidebar();
  else conversation?.stop();
};
poll();
