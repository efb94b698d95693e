// Draws the open conversation.

import { byId, fill, h, update, visible } from "./dom.js";
import { LiveMarkdown } from "./markdown.js";
import { questions, typedFor } from "./questions.js";
import { showMessages } from "./transcript.js";

const NEAR_END_PIXELS = 80;
const MISSING = "There is no such thread. It may have been deleted, or belong to another caller. A message starts a new one.";
const live = new LiveMarkdown(byId("live"));
let drawn = {};
let liveTimer = null;
let livePause = 0;

// Keeps the end in sight, unless the reader has scrolled away from it.
function following(change) {
  const area = byId("conversation");
  const atEnd = area.scrollHeight - area.scrollTop - area.clientHeight < NEAR_END_PIXELS;
  change();
  if (atEnd) scrollToEnd();
}

export function scrollToEnd() {
  byId("conversation").scrollTop = byId("conversation").scrollHeight;
}

// The longer a reply takes to draw, the less often it is drawn, so that typing stays smooth.
export function drawLive(conversation) {
  liveTimer ??= setTimeout(() => {
    liveTimer = null;
    const start = performance.now();
    following(() => live.show(conversation.progress.text));
    livePause = (performance.now() - start) * 4;
  }, Math.max(30, livePause));
}

export function drawConversation(conversation, withState) {
  const { busy, isLoading, isMissing, title, id } = conversation;
  const asked = JSON.stringify(conversation.interrupts);
  const isSame = drawn.conversation === conversation;
  clearTimeout(liveTimer);
  liveTimer = null;
  byId("title").textContent = isMissing && !busy ? "Thread not found" : visible(title) || (id ? "Thread" : "New thread");
  following(() => {
    showMessages(byId("messages"), conversation, withState);
    live.show(conversation.progress.text);
    byId("working").hidden = !busy;
    if (!isSame || asked !== drawn.asked) drawQuestions(conversation);
    drawNotice(conversation);
    drawFailures(conversation);
    byId("welcome").hidden = Boolean(busy || isLoading || byId("messages").parentElement.textContent.trim());
  });
  if (isSame && drawn.busy && !busy) byId("announcer").textContent = byId("messages").lastChild?.textContent ?? "";
  if (!isSame || busy) byId("announcer").textContent = "";
  drawn = { conversation, busy, asked };
}

function drawQuestions(conversation) {
  const resume = (answers) => {
    byId("prompt").focus();
    return conversation.resume(answers);
  };
  fill(byId("questions"), questions(conversation.interrupts, resume));
  // The card takes the focus, not its button, so a stray Enter approves nothing. It never takes it from a typist.
  const focused = document.activeElement;
  const isFree = focused === document.body || (focused === byId("prompt") && !focused.value);
  if (isFree) byId("questions").firstChild?.focus({ preventScroll: true });
}

function drawNotice({ isMissing, isLoading, loadError, busy, overtaken }) {
  let text = "";
  if (isMissing && !busy) text = MISSING;
  else if (isLoading && !loadError && !busy) text = "Loading…";
  else if (overtaken) {
    const { interrupts, decisions } = overtaken;
    const how = decisions.length > 1 ? `answered elsewhere (${decisions.join(", ")})` : `${decisions[0]} elsewhere`;
    const typed = typedFor(interrupts).map((each) => `\nNot sent: ${visible(each)}`);
    text = `${decisions.length ? `This was already ${how}.` : "The thread has gone on without an answer."}${typed.join("")}`;
  }
  if (text !== byId("notice").textContent) byId("notice").textContent = text;
}

function drawFailures(conversation) {
  const { failure, refusal, loadError, isPaused } = conversation;
  const rows = [
    failure && [failure.message, failure.canRetry && "Try again", "retry"],
    isPaused && ["The graph is paused at a breakpoint.", "Continue", "retry"],
    loadError && [`The thread couldn't be loaded. ${describe(loadError)}`, "Load again", "refresh"],
    refusal && [describe(refusal)],
  ];
  update(byId("failure"), rows.filter(Boolean).map((row) => [failureRow, ...row]));
  byId("failure").hidden = !rows.some(Boolean);
}

function failureRow(message, label, action) {
  const onclick = () => {
    byId("prompt").focus();
    drawn.conversation[action]();
  };
  return h("div", {}, h("p", {}, visible(message)), label && h("button", { className: "button", onclick }, label));
}

export function describe({ message, retryAt }) {
  if (!retryAt) return message;
  const moment = new Date(retryAt);
  const day = moment.toDateString() === new Date().toDateString() ? {} : { dateStyle: "medium" };
  return `${message}\nYou can try again at ${moment.toLocaleString([], { timeStyle: "medium", ...day })}.`;
}

export function drawBanner(title, detail) {
  const banner = byId("banner");
  const content = title ? [h("strong", {}, title), detail && h("pre", {}, visible(detail))] : [];
  if (h("div", {}, content).textContent !== banner.textContent) fill(banner, content);
  banner.hidden = !title;
}
