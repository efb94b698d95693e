// Pieces that the dashboard's sections share.

import { fill, h, visible } from "/_mda/dom.js";
import { moment } from "./format.js";

const UNITS = { day: 86400, hour: 3600, minute: 60 };
const RELATIVE = new Intl.RelativeTimeFormat("en");
const TONES = {
  good: ["live", "running", "success"],
  busy: ["queued", "building", "deploying", "starting", "pending", "in progress", "waiting", "limited"],
  bad: ["build failed", "deploy failed", "interrupted", "down", "error", "deleted"],
};
const FOCUSABLE = "a, button, summary, [tabindex]";
const drawn = new WeakMap();

// Leaves the element alone while its data is the same. Otherwise the focus moves to the new twin of what had it.
export function redraw(element, data, children) {
  const state = JSON.stringify(data);
  if (drawn.get(element) === state) return;
  drawn.set(element, state);
  const focused = element.contains(document.activeElement) && identity(document.activeElement);
  element.replaceChildren(...h("div", {}, children()).childNodes);
  if (focused) [...element.querySelectorAll(FOCUSABLE)].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
}

const identity = (element) => element.id || element.getAttribute("href") || element.ariaLabel || element.textContent;

// The page's policy forbids style attributes, but not this.
export function styled(element, properties) {
  for (const name in properties) element.style.setProperty(name, properties[name]);
  return element;
}

export function badge(status) {
  const text = status.toLowerCase().replaceAll("_", " ");
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(text)) ?? "";
  return h("span", { className: `badge ${tone}` }, text);
}

export const outcome = (name) => badge(name === "running" ? "in progress" : name);
export const hint = (...children) => h("span", { className: "hint" }, children);
export const empty = (...children) => h("p", { className: "panel empty hint" }, children);
export const problem = (text) => h("p", { className: "problem" }, visible(text));
export const link = (href, isCurrent, ...children) => h("a", { href, ariaCurrent: isCurrent ? "page" : null }, children);

export function when(value) {
  const time = h("time", { className: "relative", dateTime: value, title: moment(value) });
  tell(time);
  return time;
}

export function tell(time) {
  const seconds = (new Date(time.dateTime) - Date.now()) / 1000;
  const unit = Object.keys(UNITS).find((name) => Math.abs(seconds) >= UNITS[name]);
  const text = unit ? RELATIVE.format(Math.round(seconds / UNITS[unit]), unit) : seconds > 5 ? "within a minute" : "just now";
  if (time.textContent !== text) time.textContent = text;
}

// A heading that starts with # is of numbers. On a phone each row is a card, whose cells carry their headings.
export function table(name, headings, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const labels = headings.map((heading) => heading.replace("#", ""));
  const cell = (tag) => (content, index) => {
    const element = h(tag, { className: headings[index][0] === "#" ? "number" : "" }, h("div", {}, content));
    element.dataset.label = labels[index];
    return element;
  };
  const body = rows.map((cells) => h("tr", {}, cells.map(cell("td"))));
  const grid = h("table", { ariaLabel: name }, h("thead", {}, h("tr", {}, labels.map(cell("th")))), h("tbody", {}, body));
  return h("div", { className: "panel grid" }, grid);
}

export function field(label, name, properties = {}) {
  return h("label", {}, h("span", {}, label), h("input", { name, autocomplete: "off", spellcheck: false, ...properties }));
}

export function choice(label, name, options) {
  const listed = Object.entries(options).map(([value, text]) => h("option", { value }, text));
  return h("label", {}, h("span", {}, label), h("select", { name }, listed));
}

// A form whose values live in the address, so that a filtered view can be reloaded, shared and gone back to.
export function filters(name, usual, further) {
  const more = h("details", {}, h("summary", {}, "More filters"), h("div", { className: "fields" }, further));
  const clear = h("a", { className: "quiet" }, "Clear");
  const submit = h("button", { className: "button" }, "Filter");
  const form = h("form", { className: "filters", role: "search", ariaLabel: name }, h("div", { className: "fields" }, usual, submit, clear), more);
  const apply = () => {
    const given = [...new FormData(form)].map(([key, value]) => [key, value.trim()]).filter(([, value]) => value);
    location.hash = clear.hash + (given.length ? `?${new URLSearchParams(given)}` : "");
  };
  form.onsubmit = (event) => (event.preventDefault(), apply());
  form.onchange = ({ target }) => target.tagName === "SELECT" && apply();
  clear.onclick = () => submit.focus();
  const show = (base, params) => {
    const inputs = [...form.elements].filter((input) => input.name);
    for (const input of inputs) input.value = params[input.name] ?? "";
    Object.assign(clear, { href: base, hidden: !inputs.some((input) => params[input.name]) });
    more.open ||= inputs.some((input) => input.value && more.contains(input));
  };
  return { form, show };
}

export const dateFields = () => [field("From", "since", { type: "datetime-local" }), field("To", "until", { type: "datetime-local" })];

// A date field's value is in the reader's time zone. One that is no date goes as it is, for the host to refuse.
export const instant = (value) => (value ? (new Date(value).toJSON() ?? value) : undefined);

export function copyable(text) {
  const copy = h("button", { className: "quiet", hidden: !navigator.clipboard }, "Copy");
  copy.onclick = async () => {
    await navigator.clipboard.writeText(text);
    fill(copy, ["Copied"]);
    setTimeout(() => fill(copy, ["Copy"]), 1500);
  };
  return h("div", { className: "panel snippet" }, h("pre", {}, text), copy);
}
