// Everything on the page is built here from elements and text nodes. No string is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, children);
  return element;
}

export function fill(element, children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
}

// Makes `container` hold one element for each `[draw, ...arguments]`. One whose arguments haven't changed stays
// in place, and so keeps its focus, selection and open state.
const drawnIn = new WeakMap();
export function update(container, parts) {
  const [before, after] = [drawnIn.get(container) ?? new Map(), new Map()];
  const repeats = new Map();
  for (const [draw, ...args] of parts) {
    const content = JSON.stringify([draw.name, args]);
    repeats.set(content, (repeats.get(content) ?? 0) + 1);
    const key = repeats.get(content) + content;
    after.set(key, before.get(key) ?? draw(...args));
  }
  for (const [key, element] of before) if (!after.has(key)) element.remove();
  let next = container.firstChild;
  for (const element of after.values()) {
    if (element === next) next = next.nextSibling;
    else container.insertBefore(element, next);
  }
  drawnIn.set(container, after);
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#i-${name}`);
  svg.append(use);
  return svg;
}

// Spells out the characters that could hide or reorder what someone is about to approve.
export function visible(value) {
  const text = typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
  return text
    .replaceAll("\r\n", "\n")
    .replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g, (character) => {
      return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
    });
}

export function fields(values) {
  const rows = Object.entries(values ?? {}).map(([name, value]) => [
    h("dt", {}, visible(name)),
    h("dd", {}, visible(value)),
  ]);
  return rows.length > 0 && h("dl", {}, rows);
}
