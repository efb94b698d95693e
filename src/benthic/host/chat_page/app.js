// Wires the parts of the page together, and follows the state of `mda dev`, or of a deployment.

import { request } from "./api.js";
import { CallerChoice } from "./caller.js";
import { Conversation } from "./conversation.js";
import { byId } from "./dom.js";
import { exampleOf, GraphChoice } from "./graphs.js";
import { showMemory } from "./memory.js";
import { ThreadList } from "./threads.js";
import { drawBanner, drawConversation, drawLive, scrollToEnd } from "./view.js";

const POLL_MILLISECONDS = 1000;
const prompt = byId("prompt");
let agent = null; // null until a build has started
let conversation = null;
let revision = null;
let hosted = false;

const callers = new CallerChoice(() => {
  graphs.forget(); // the last caller may not have been let in to ask
  threads.clear();
  startNew();
  loadThreads();
});
const graphs = new GraphChoice(startNew);
const threads = new ThreadList({
  onDeleted: (id) => id === conversation.id && startNew(),
  onError({ status, message }) {
    if (status === 0 || status === 503 || conversation.busy) return; // the banner or the run says so
    conversation.failure = { message };
    onChange("state");
  },
});

function loadThreads() {
  if (agent) threads.load();
}

function onChange(what) {
  if (what === "live") return drawLive(conversation);
  if (what === "thread") {
    if (conversation.id) history.replaceState(null, "", `#${encodeURIComponent(conversation.id)}`);
    return loadThreads();
  }
  drawGraph();
  drawConversation(conversation, agent.isApp);
  drawComposer();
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
  const busy = Boolean(conversation?.busy);
  byId("stop").hidden = !busy;
  byId("send").hidden = busy;
  byId("send").disabled = !conversation || busy || !prompt.value.trim();
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight}px`;
}

function openFromAddress() {
  if (!agent) return;
  conversation?.leave();
  conversation = new Conversation(graphs.current, decodeURIComponent(location.hash.slice(1)), onChange);
  showSidebar(false);
  threads.draw();
  onChange("state");
  prompt.focus();
  if (conversation.id) conversation.open();
}

function startNew() {
  if (location.hash) history.pushState(null, "", location.pathname);
  openFromAddress();
}

function showSidebar(open) {
  document.body.classList.toggle("sidebar-open", open);
  byId("menu").ariaExpanded = String(open);
  if (open) byId("new-thread").focus();
}

async function send() {
  if (byId("send").disabled) return;
  const [text, sentTo] = [prompt.value, conversation];
  prompt.value = "";
  const sending = conversation.send(text, graphs.fieldsOf(conversation.assistant));
  scrollToEnd();
  prompt.focus();
  if (!(await sending) && sentTo === conversation) prompt.value = [text, prompt.value].filter(Boolean).join("\n");
  drawComposer();
}

async function adopt({ assistant, graphs: names, auth }) {
  const isApp = names.length > 0; // which has none of a managed agent's routes
  const ofApp = { ingress: auth ? "validated_token" : null, tokenOnly: true };
  const identity = isApp ? ofApp : await request("GET", "identity", { as: {} });
  const latest = { assistant, names, isApp, identity };
  graphs.configure(isApp ? names : [assistant]);
  if (JSON.stringify(latest) === JSON.stringify(agent)) {
    drawGraph();
    if (conversation.id && !conversation.busy) conversation.open();
    return loadThreads();
  }
  agent = latest;
  byId("open-memory").hidden = isApp;
  callers.configure(agent.assistant, agent.identity);
  openFromAddress();
  loadThreads();
}

function notePlace(status) {
  hosted = Boolean(status.hosted);
  byId("dev-tag").hidden = byId("reloading").hidden = hosted;
  Object.assign(byId("dashboard"), { hidden: !hosted, href: location.pathname.replace(/\/chat\/$/, "") });
  return status;
}

async function poll() {
  const status = await request("GET", "_mda/status", { as: {} }).then(notePlace, (error) => error);
  if (status instanceof Error) drawBanner(status.message);
  else if (!status.problem) drawBanner(null);
  else if (hosted) drawBanner("The agent is not running.", status.problem);
  else if (status.assistant) drawBanner("Your last change didn't build, so the earlier version is answering.", status.problem);
  else drawBanner("The agent can't start. Fix this and save, and it reloads.", status.problem);
  if (status.assistant && status.revision !== revision) {
    revision = await adopt(status).then(() => status.revision, () => null);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
prompt.oninput = drawComposer;
prompt.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
byId("stop").onclick = () => conversation.stop();
byId("new-thread").onclick = startNew;
byId("open-memory").onclick = showMemory;
byId("menu").onclick = () => showSidebar(true);
byId("scrim").onclick = () => showSidebar(false);
byId("threads").onclick = (event) => event.target.closest("a") && showSidebar(false);
window.onhashchange = openFromAddress;
window.onfocus = loadThreads;
window.onkeydown = (event) => {
  if (event.key !== "Escape" || event.isComposing || document.querySelector("dialog[open]")) return;
  if (!document.body.classList.contains("sidebar-open")) return void conversation?.stop();
  showSidebar(false);
  byId("menu").focus();
};
poll();
