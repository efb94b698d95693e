/** Loads the author's modules, and reports their declarations as data. */
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { isLangChainTool } from "@langchain/core/tools";
import { convertToOpenAIFunction } from "@langchain/core/utils/function_calling";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { isInteropZodObject } from "@langchain/core/utils/types";
import { describeError, Problem, placeIn } from "./errors.ts";
import { stateKeys } from "./messages.ts";
import { keep, loadLangGraph, project } from "./project.ts";
import { jsonSchema, shapeOf } from "./schemas.ts";

const BUILD = process.cwd(); // before the worker moves to a host's working folder

const EXPORTS: Record<string, { names: string[]; kinds: string[]; maker: string }> = {
  agent: { names: ["agent"], kinds: ["deep-agent"], maker: "defineDeepAgent" },
  identity: { names: ["identity"], kinds: ["identity"], maker: "defineIdentity" },
  limits: { names: ["limits"], kinds: ["limits"], maker: "defineLimits" },
  sandbox: { names: ["sandbox"], kinds: ["sandbox"], maker: "defineSandbox" },
  connectors: {
    names: ["connector", "mcp", "langsmith"],
    kinds: ["mcp_servers", "langsmith"],
    maker: "defineMcpServers(...) or langsmith.connector",
  },
};
const NODE_HOOKS = ["beforeAgent", "beforeModel", "afterModel", "afterAgent"];
const WRAPPING_HOOKS = ["wrapModelCall", "wrapToolCall"];
const MAX_DEPTH = 64;

export async function describeProject(files: string[]): Promise<object> {
  const described: Record<string, object> = {};
  for (const file of files) {
    const { names, kinds, maker } = EXPORTS[file.split(/[./]/)[0]];
    const exports = await load(file);
    const found = names.map((name) => exports[name]).find((each) => kinds.includes(each?.kind));
    if (!found)
      throw new Problem(
        `${file} must export \`${names[0]}\`: write export const ${names[0]} = ${maker}(...).`,
      );
    const place = placeIn(found.stack) ?? file;
    try {
      if (!isPlain(found.config)) throw new Problem(`${maker} takes an object.`);
      const config = found.kind === "deep-agent" ? await agent(found.config, "") : data(found.config, "");
      described[file] = { kind: found.kind, place, config };
    } catch (error) {
      throw error instanceof Problem ? new Problem(`${place}: ${error.message}`) : error;
    }
  }
  return described;
}

async function load(file: string): Promise<any> {
  try {
    const module = await import(pathToFileURL(resolve(BUILD, file)).href);
    // Without "type": "module" in package.json, the exports arrive as the default one.
    return { ...(module.default?.__esModule && module.default), ...module };
  } catch (error) {
    const { text } = describeError(error);
    throw new Problem(/^[^\s:]+:\d+: /.test(text) ? text : `${file}: ${text}`);
  }
}

type Describer = (value: any, field: string) => unknown;

const AGENT_FIELDS: Record<string, Describer> = {
  model,
  tools: each(tool),
  async middleware(list, field) {
    const described = (await each(middleware)(list, field)) as { name: string }[];
    const names = described.map((one) => one.name);
    const repeated = names.find((name, index) => names.indexOf(name) < index);
    if (repeated) throw new Problem(`${field} has two named ${repeated}. Rename one.`);
    return described;
  },
  subagents: each((value, field) => (isPlain(value) ? agent(value, `${field}.`) : data(value, field))),
  responseFormat,
  runnable(value, field) {
    if (typeof value?.invoke !== "function") throw new Problem(`${field} must have an invoke method.`);
    return { $: "runnable", handle: keep(field, value) };
  },
  contextSchema(value, field) {
    if (!isInteropZodObject(value)) throw new Problem(`${field} must be a zod object.`);
    project.contextSchema = value;
    return { $: "context", schema: toJsonSchema(value, { unrepresentable: "any", io: "input" }) };
  },
  cache(_, field) {
    throw new Problem(
      `${field} can't be set in TypeScript. Give the cache to a chat model, and pass that as model.`,
    );
  },
  // These are refused with a word on where each belongs, whatever they hold.
  ...Object.fromEntries(["backend", "store", "checkpointer"].map((name) => [name, () => true])),
};

async function agent(config: Record<string, unknown>, prefix: string): Promise<object> {
  const described: Record<string, unknown> = {};
  for (const [key, value] of Object.entries(config).filter(([, value]) => value !== undefined)) {
    described[key] = await (Object.hasOwn(AGENT_FIELDS, key) ? AGENT_FIELDS[key] : data)(value, prefix + key);
  }
  return described;
}

function each(describe: Describer): Describer {
  return (list, field) => {
    if (!Array.isArray(list)) throw new Problem(`${field} must be an array.`);
    return Promise.all(list.map(async (item, index) => describe(item, `${field}[${index}]`)));
  };
}

export function model(value: any, field: string): unknown {
  if (typeof value === "string") return value;
  if (typeof value?.stream !== "function" || typeof value.bindTools !== "function") {
    throw new Problem(`${field} must be a name such as openai:gpt-5.5, or a chat model that can call tools.`);
  }
  const { maxInputTokens, imageInputs } = value.profile ?? {};
  const name = `${value._llmType?.() ?? "model"}/${value.model ?? value.modelName ?? ""}`;
  const traced = { ls_model_name: value.model ?? value.modelName, ...value.getLsParams?.({}) };
  return { $: "model", handle: keep(field, value), name, traced, maxInputTokens, imageInputs };
}

function tool(value: any, field: string): unknown {
  if (isLangChainTool(value) && "invoke" in value) {
    const { name, schema, returnDirect, extras } = value as any;
    jsonSchema(schema, `${field}.schema`);
    const { description, parameters } = convertToOpenAIFunction(value);
    const offered = { name, description, schema: jsonSchema(parameters, field), returnDirect };
    return {
      $: "tool",
      handle: keep(`${field} (${name})`, value),
      ...offered,
      extras: data(extras, `${field}.extras`),
    };
  }
  if (isPlain(value) && typeof value.type === "string") return { $: "data", value: data(value, field) }; // a provider's
  throw new Problem(`${field} must be a LangChain tool. Make it with tool(...).`);
}

async function middleware(value: any, field: string): Promise<unknown> {
  if (typeof value?.name !== "string" || typeof value !== "object") {
    throw new Problem(`${field} must be made with createMiddleware({ name, ... }).`);
  }
  const known = ["name", "stateSchema", "contextSchema", "tools", ...NODE_HOOKS, ...WRAPPING_HOOKS];
  // A trace policy only trims what LangChain.js would record of a graph, and the graph doesn't run here.
  for (const key of Object.keys(value).filter((key) => ![...known, "tracePolicy"].includes(key))) {
    if ([value[key] ?? []].flat().length) throw new Problem(`${field}.${key} is not supported. Remove it.`);
  }
  const hooks: Record<string, string[]> = {};
  for (const name of [...NODE_HOOKS, ...WRAPPING_HOOKS].filter((name) => value[name])) {
    if (typeof (value[name].hook ?? value[name]) !== "function")
      throw new Problem(`${field}.${name} must be a function.`);
    hooks[name] = value[name].canJumpTo ?? [];
  }
  await loadLangGraph();
  return {
    $: "middleware",
    handle: keep(`${field} (${value.name})`, value),
    name: value.name,
    hooks,
    stateKeys: value.stateSchema ? await declareState(value.stateSchema, `${field}.stateSchema`) : [],
    tools: await each(tool)(value.tools ?? [], `${field}.tools`),
  };
}

async function declareState(schema: any, field: string): Promise<string[]> {
  if (!isInteropZodObject(schema) && !schema.fields) throw new Problem(`${field} must be a zod object.`);
  const { schemaMetaRegistry, registry } = await import("@langchain/langgraph/zod");
  const own = Object.entries(shapeOf(schema)).filter(
    ([key]) => !["messages", "todos", "files"].includes(key),
  );
  for (const [key, value] of own) {
    const meta: any =
      value["~standard"] && (schemaMetaRegistry.get(value) ?? (value._zod && registry.get(value)));
    if (!value["~standard"] || meta?.reducer) {
      throw new Problem(
        `${field}.${key} has a reducer or a channel of its own, which is not supported. Use a plain schema.`,
      );
    }
    stateKeys.add(key);
  }
  project.stateSchemas.push(schema);
  return own.map(([key]) => key);
}

function responseFormat(value: any, field: string): unknown {
  const [only, ...others] = [value].flat();
  if (others.length)
    throw new Problem(`${field} can have only one schema. Make the choices fields of one object.`);
  const strategy = only?.tool?.function ? "tool" : only?.schema && "strict" in only ? "provider" : "auto";
  const given = strategy === "auto" ? only : only.schema;
  const schema = given && typeof given === "object" ? jsonSchema(given, field) : {};
  if (schema.type !== "object")
    throw new Problem(`${field} must be the zod schema or JSON Schema of an object.`);
  const { toolMessageContent, handleError } = only.options ?? {};
  if (handleError !== undefined && handleError !== true)
    throw new Problem(`${field}.handleError is not supported. Remove it.`);
  const strict = strategy === "provider" ? only.strict : undefined;
  return { $: "response", handle: keep(field, given), strategy, schema, strict, toolMessageContent };
}

const CALLBACKS = /(^|\.)interruptOn\..+\.(when|description)$|^credentials\.resolve$/;

function data(value: any, field: string, depth = 0): unknown {
  if (depth > MAX_DEPTH) throw new Problem(`${field.slice(0, 60)} is nested too deep, or holds itself.`);
  if (value === undefined || value === null || ["string", "boolean"].includes(typeof value)) return value;
  if (Number.isFinite(value)) return value;
  if (Array.isArray(value)) return value.map((item, index) => data(item, `${field}[${index}]`, depth + 1));
  if (isPlain(value)) {
    const within = (key: string) => (field ? `${field}.${key}` : key);
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, data(item, within(key), depth + 1)]),
    );
  }
  if (typeof value === "function" && CALLBACKS.test(field)) {
    return { $: field.split(".").at(-1), handle: keep(field, value) };
  }
  const what = typeof value === "number" ? String(value) : `a ${value.constructor?.name ?? typeof value}`;
  throw new Problem(`${field} is ${what}, and only JSON data is supported there.`);
}

function isPlain(value: any): value is Record<string, any> {
  return (
    typeof value === "object" &&
    value !== null &&
    [Object.prototype, null].includes(Object.getPrototypeOf(value))
  );
}
