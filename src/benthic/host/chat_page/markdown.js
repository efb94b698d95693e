// Draws markdown-it's tokens as elements. The model's text stays inert: its HTML is text, no image is fetched, and
// a link leads only to the web or to mail.

import { h, visible } from "./dom.js";
import MarkdownIt from "./markdown-it.js";

const SCHEMES = ["http:", "https:", "mailto:"];
const TAGS = { h1: "h2", h2: "h3", h3: "h4", h4: "h5", h5: "h6", s: "del" }; // the page's own title is its h1
const TASK = /^\[([ xX])\] /;
// These scripts put no space after an address. One that is part of it, as in /wiki/自行车, follows no letter.
const ADDRESS_END = /(?<=[a-z\d])[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/giu;

const parser = new MarkdownIt({ html: false, linkify: true });
parser.linkify.add("ftp:", null).add("//", null);
for (const name of ["match", "matchAtStart"]) {
  const find = parser.linkify[name].bind(parser.linkify);
  parser.linkify[name] = (text) => find(text.replace(ADDRESS_END, (character) => " ".repeat(character.length)));
}

export function markdown(text) {
  return nodesOf(parser.parse(text, {}));
}

// A reply that is growing. Only the blocks that have changed are drawn again.
export class LiveMarkdown {
  #sources = [];

  constructor(container) {
    this.container = container;
  }

  show(text) {
    const [environment, lines, blocks] = [{}, text.split(/\r\n?|\n/), []];
    for (const token of parser.parse(text, environment)) {
      if (token.level === 0 && token.nesting >= 0) blocks.push([]);
      blocks.at(-1).push(token);
    }
    const references = JSON.stringify(environment.references); // a new one can change any block
    const sources = blocks.map(([first]) => references + lines.slice(...first.map).join("\n"));
    const shown = [...this.container.childNodes];
    blocks.forEach((tokens, at) => {
      if (sources[at] === this.#sources[at]) return;
      const [node] = nodesOf(tokens);
      if (shown[at]) morph(shown[at], node);
      else this.container.append(node);
    });
    for (const node of shown.slice(blocks.length)) node.remove();
    this.#sources = sources;
  }
}

// Changes as little as it can, so that a selection lasts and a long list isn't laid out afresh.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text && fresh instanceof Text && fresh.data.startsWith(old.data)) return old.appendData(fresh.data.slice(old.length));
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((node, at) => (before[at] ? morph(before[at], node) : old.append(node)));
  for (const node of before.slice(after.length)) node.remove();
}

function nodesOf(tokens, isInLink = false) {
  const open = [{ children: [] }];
  tokens.forEach((token, at) => {
    if (token.hidden) return; // the paragraphs of a tight list
    if (token.nesting > 0) return open.push({ token, children: [] });
    const closed = token.nesting < 0 && open.pop();
    const isLinked = isInLink || open.some((each) => each.token?.type === "link_open");
    if (token.type === "inline" && tokens[at - 2]?.type === "list_item_open") markTask(token);
    open.at(-1).children.push(closed ? branch(closed.token, closed.children, isLinked) : leaf(token, isLinked));
  });
  return open[0].children.flat(Infinity);
}

function markTask({ children: [first] }) {
  if (first?.type === "text") first.content = first.content.replace(TASK, (_, mark) => (mark === " " ? "☐ " : "☑ "));
}

function branch(token, children, isInLink) {
  if (token.type === "link_open") return link(token.attrGet("href"), children, isInLink);
  const element = h(TAGS[token.tag] ?? token.tag, {}, children);
  if (token.attrGet("start") !== null) element.start = token.attrGet("start");
  if (token.attrGet("style")) element.className = token.attrGet("style").replace("text-align:", "");
  return token.tag === "table" ? h("div", { className: "table", tabIndex: 0 }, element) : element;
}

function leaf(token, isInLink) {
  switch (token.type) {
    case "inline":
      return nodesOf(token.children, isInLink);
    case "softbreak":
      return "\n";
    case "hardbreak":
    case "hr":
      return h(token.tag);
    case "code_inline":
      return h("code", {}, visible(token.content));
    case "code_block":
    case "fence":
      return codeBlock(token);
    case "image":
      return link(token.attrGet("src"), ["Image: ", nodesOf(token.children ?? [], true)], isInLink);
    default:
      return visible(token.content); // after parsing, since an entity can spell a hidden character too
  }
}

// An address that can't be followed from here, such as a file's path, is shown beside its label.
function link(address, label, isInLink) {
  const url = URL.canParse(address) && new URL(address);
  if (isInLink) return label;
  if (!url || !SCHEMES.includes(url.protocol)) {
    const text = visible(parser.normalizeLinkText(address));
    const element = h("span", {}, label);
    if (text && text !== element.textContent) element.append(h("span", { className: "hint" }, ` (${text})`));
    return element;
  }
  return h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, label.length ? label : url.href);
}

function codeBlock({ content, info }) {
  const code = h("code", {}, visible(content.replace(/\n$/, "")));
  const copy = h("button", { className: "quiet", type: "button" }, "Copy");
  copy.onclick = () => navigator.clipboard.writeText(code.textContent).then(() => (copy.textContent = "Copied"));
  const caption = h("figcaption", {}, h("span", {}, visible(parser.utils.unescapeAll(info).trim())), navigator.clipboard && copy);
  return h("figure", {}, caption, h("pre", { tabIndex: 0 }, code));
}
