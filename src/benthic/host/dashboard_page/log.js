// A log that follows its new lines and pages back through its old ones, and the section that searches it.

import { fill, h, visible } from "/_mda/dom.js";
import { api, query, unless } from "./data.js";
import { moment } from "./format.js";
import { choice, dateFields, field, filters, instant, problem, redraw } from "./parts.js";

const PAGE = 500;
const MAX_FOLLOWED = 3000; // lines that stay on the page
const LEVELS = { "": "All levels", info: "Info and above", warning: "Warnings and errors", error: "Errors" };

export function logs(element) {
  const search = [field("Search", "search", { type: "search" }), choice("Level", "level", LEVELS)];
  const { form, show } = filters("Log", search, [field("Run", "run", { placeholder: "Its id, or either end" }), dateFields()]);
  const pane = h("div", { className: "panel pane" });
  fill(element, [form, pane]);
  return (view) => {
    const { search, level, run, since, until } = view.params;
    show("#logs", view.params);
    const wanted = { query: search, min_level: level, run, start_time: instant(since), end_time: instant(until) };
    const given = Object.fromEntries(Object.entries(wanted).filter(([, value]) => value));
    view.keepFresh(followLog(pane, view, "/deploy_logs", given));
  };
}

// Fills the element, and returns the function that brings its lines up to date.
export function followLog(element, { id, signal }, path, wanted = {}) {
  const [start, lines] = [h("div", { className: "log-start" }), h("div", { role: "log", ariaLive: "off" })];
  const scroller = h("div", { className: "log", tabIndex: 0, role: "region", ariaLabel: "Log lines" }, start, lines);
  const read = (page) => api("POST", `/v1/projects/${id}${path}`, { body: { ...wanted, limit: PAGE, ...page }, signal });
  let [onward, hasEarlier, cut, isPaging] = [null, false, null, false];
  fill(element, [scroller]);

  const earlier = () => h("button", { className: "button", onclick: pageBack }, "Show earlier lines");

  function drawStart() {
    const isEmpty = !lines.firstChild;
    const none = Object.keys(wanted).length ? "No line matches." : "The log is empty.";
    const gone = cut && ` The log was full, so older lines are gone. The last was of the level ${cut.level.toLowerCase()}, at ${moment(cut.until)}.`;
    redraw(start, [hasEarlier, isEmpty, gone], () =>
      hasEarlier ? earlier() : h("p", { className: "hint" }, isEmpty ? none : !gone && "There is nothing earlier.", gone),
    );
  }

  async function pageBack() {
    if (isPaging) return;
    isPaging = true;
    try {
      const page = await read({ order: "desc", offset: lines.firstChild.dataset.id });
      const below = scroller.scrollHeight - scroller.scrollTop;
      lines.prepend(...page.logs.reverse().map(line));
      ({ has_more: hasEarlier, cut } = page);
      drawStart();
      scroller.scrollTop = scroller.scrollHeight - below;
      if (!hasEarlier) scroller.focus({ preventScroll: true });
    } catch (error) {
      redraw(start, error.message, () => [problem(error.message), earlier()]);
    }
    isPaging = false;
  }

  async function follow() {
    const page = await unless([422], read(onward ? { order: "asc", offset: onward } : { order: "desc" }));
    if (page.refused) return fill(start, [problem(page.refused.message)]), false;
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    const isFirst = !onward;
    if (isFirst) ({ has_more: hasEarlier, cut } = page);
    lines.append(...(isFirst ? page.logs.reverse() : page.logs).map(line));
    onward = page.follow_offset;
    while (atEnd && !isPaging && lines.childElementCount > MAX_FOLLOWED) {
      lines.firstChild.remove();
      hasEarlier = true;
    }
    if (isFirst || page.logs.length) drawStart();
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
    if (!isFirst && page.has_more && atEnd) return follow();
  }
  return follow;
}

export const logAddress = (wanted) => `#logs${query(wanted)}`;

const STAMP = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

function line({ id, timestamp, level, message, revision, run_id }) {
  const time = h("time", { dateTime: new Date(timestamp).toJSON() }, STAMP.format(timestamp));
  const about = h("span", { className: "about" }, time, ` r${revision} `, h("b", {}, level.toLowerCase()), " ");
  // A link within a line of text. The Runs section reaches the same pages with fewer key presses.
  const [before, ...after] = run_id ? visible(message).split(run_id) : [visible(message)];
  const text = after.length ? [before, h("a", { href: `#runs/${run_id}`, tabIndex: -1 }, run_id), after.join(run_id)] : before;
  const element = h("p", { className: `level-${level.toLowerCase()}` }, about, h("span", {}, text));
  element.dataset.id = id;
  return element;
}
