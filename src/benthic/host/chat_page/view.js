// Draws the open conversation.

import { byId, fill, h, visible } from "./dom.js";
import { markdown } from "./markdown.js";
import { questions } from "./questions.js";
import { showMessages } from "./transcript.js";

const NEAR_END_PIXELS = 80;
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
    following(() => fill(byId("live"), markdown(conversation.live)));
    livePause = (performance.now() - start) * 4;
  }, Math.max(30, livePause));
}

export function drawConversation(conversation, withState) {
  const { busy, interrupts, failure, values } = conversation;
  clearTimeout(liveTimer);
  liveTimer = null;
  byId("title").textContent = visible(conversation.title) || (conversation.id ? "Thread" : "New thread");
  following(() => {
    byId("welcome").hidden = Boolean(busy || failure || values.messages?.length || (withState && Object.keys(values).length));
    showMessages(byId("messages"), values, busy ? "running" : interrupts.length ? "waiting" : "stopped", withState);
    fill(byId("live"), markdown(conversation.live));
    byId("working").hidden = !busy;
    if (interrupts !== drawn.interrupts) drawQuestions(conversation);
    if (failure !== drawn.failure) drawFailure(conversation);
  });
  if (drawn.busy && !busy) byId("announcer").textContent = byId("messages").lastChild?.textContent ?? "";
  drawn = { busy, interrupts, failure };
}

function drawQuestions(conversation) {
  const resume = (answers) => {
    conversation.resume(answers);
    byId("prompt").focus();
  };
  fill(byId("questions"), questions(conversation.interrupts, resume));
  // The card takes the focus, not its button, so a stray Enter approves nothing.
  if (!byId("prompt").value) byId("questions").firstChild?.focus({ preventScroll: true });
}

function drawFailure(conversation) {
  const { message, canRetry } = conversation.failure ?? {};
  const retry = canRetry && h("button", { className: "button", onclick: () => conversation.retry() }, "Try again");
  fill(byId("failure"), message ? [h("p", {}, visible(message)), retry] : []);
  byId("failure").hidden = !message;
}

export function drawBanner(title, detail) {
  const banner = byId("banner");
  const content = title ? [h("strong", {}, title), detail && h("pre", {}, visible(detail))] : [];
  if (h("div", {}, content).textContent !== banner.textContent) fill(banner, content);
  banner.hidden = !title;
}
