// Which of a LangGraph app's graphs new threads go to, and whether it takes messages.

import { parseExactly, request } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { recall, remember } from "./storage.js";

const KEY = "graph";

export class GraphChoice {
  #names = [];
  #inputs = new Map(); // by graph: the fields of an input that has no messages, or null

  constructor(onChange) {
    byId("graph").onchange = onChange;
  }

  get current() {
    return byId("graph").value;
  }

  configure(names) {
    this.#names = names;
    this.forget();
    fill(byId("graph"), names.map((name) => h("option", { value: name }, name)));
    this.show(recall(KEY));
    byId("graph").hidden = names.length < 2;
    byId("agent-name").hidden = names.length > 1;
  }

  forget() {
    this.#inputs.clear();
  }

  show(name) {
    if (!this.#names.includes(name)) return;
    byId("graph").value = name;
    remember(KEY, name);
  }

  fieldsOf(name) {
    return this.#inputs.get(name) ?? null;
  }

  // Resolves to whether anything was learned. A graph that doesn't say is taken to want messages.
  async learn(name) {
    if (this.#inputs.has(name)) return false;
    this.#inputs.set(name, null);
    try {
      const schemas = await request("GET", `assistants/${encodeURIComponent(name)}/schemas`);
      const schema = schemas.input_schema ?? schemas.state_schema;
      const { properties } = schema?.$defs?.[schema.$ref?.split("/").pop()] ?? schema ?? {};
      if (properties && !("messages" in properties)) this.#inputs.set(name, Object.keys(properties));
    } catch {
      return false;
    }
    return true;
  }
}

// What was typed, as a run's input. Throws if it can't be one.
export function inputOf(text, fields) {
  if (!fields) return { messages: [{ role: "user", content: text }] };
  if (fields.length === 1 && !text.trim().startsWith("{")) return { [fields[0]]: text };
  try {
    return parseExactly(text);
  } catch {
    throw new Error(`This graph takes no messages. Send its input as JSON, such as ${exampleOf(fields)}`);
  }
}

export const exampleOf = (fields) => `{${fields.map((field) => `${JSON.stringify(field)}: …`).join(", ")}}`;
