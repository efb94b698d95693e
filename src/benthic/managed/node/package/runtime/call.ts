/** One request from the runtime, and the `runtime` object that the author's code gets during it. */
import type { BaseMessage } from "@langchain/core/messages";
import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import { interopSafeParse } from "@langchain/core/utils/types";
import { runtimes } from "../api/runtimes.js";
import { Downstream, Problem } from "./errors.ts";
import { Messages } from "./messages.ts";
import { ModelCalls } from "./models.ts";
import { langgraph, project } from "./project.ts";
import { issues, shapeOf } from "./schemas.ts";

type Send = (message: object) => void;

export class Call {
  readonly messages: Messages;
  /** Handles that last only as long as this call. */
  readonly lent: string[] = [];
  #abort = new AbortController();
  #asked = new Map<number, { resolve(value: any): void; reject(error: unknown): void }>();
  #count = 0;

  constructor(
    readonly id: number,
    readonly args: any,
    private readonly send: Send,
  ) {
    this.messages = new Messages(args?.state?.messages ?? []);
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  /** Has the runtime do something, such as read the store or call the model. */
  ask(what: string, args: unknown): Promise<any> {
    return new Promise((resolve, reject) => {
      this.signal.throwIfAborted();
      this.send({ id: this.id, what, args, ask: ++this.#count });
      this.#asked.set(this.#count, { resolve, reject });
    });
  }

  tell(what: string, args: unknown): void {
    if (!this.signal.aborted) this.send({ id: this.id, what, args });
  }

  answered({ answer, result, error }: any): void {
    const asker = this.#asked.get(answer);
    this.#asked.delete(answer);
    if (error) asker?.reject(new Downstream(error.token, error.name, error.text, error.status ?? undefined));
    else asker?.resolve(result);
  }

  cancel(): void {
    this.#abort.abort();
    for (const asker of this.#asked.values()) asker.reject(this.signal.reason);
    this.#asked.clear();
  }

  /** With the defaults of these state schemas. */
  state(schemas: unknown[] = project.stateSchemas): { messages: BaseMessage[] } & Record<string, any> {
    // Most tools never look at the thread, and a long one takes a while to rebuild.
    let messages: BaseMessage[] | undefined;
    const state = Object.defineProperty({ ...this.args.state }, "messages", {
      get: () => (messages ??= this.args.state.messages.map(this.messages.read)),
      set: (given) => (messages = given),
    });
    for (const [key, field] of schemas.flatMap((schema) => Object.entries(shapeOf(schema)))) {
      state[key] ??= field["~standard"].validate(undefined).value;
    }
    return state;
  }

  /** Runs the author's code where `interrupt()` and LangChain's other helpers can find this run. */
  within<T>(work: (runtime: any) => T, contextSchema?: unknown): T {
    const { configurable, identity, hasCredentials, answers } = this.args;
    const scratchpad = { interruptCounter: -1, resume: answers };
    const runtime = {
      context: deepFreeze(parseContext(contextSchema ?? project.contextSchema, this.args.context)),
      configurable: { ...configurable, __pregel_checkpointer: true, __pregel_scratchpad: scratchpad },
      signal: this.signal,
      callbacks: [new ModelCalls((what, args) => this.ask(what, args))],
      store: this.#store(),
      writer: (chunk: unknown) => this.tell("write", chunk),
      interrupt: langgraph?.interrupt,
      identity: deepFreeze(identity ?? undefined),
      credentials: hasCredentials
        ? { for: (target: unknown, options = {}) => this.ask("credentials", { target, options }) }
        : undefined,
    };
    return AsyncLocalStorageProviderSingleton.runWithConfig(runtime, () =>
      runtimes.run(runtime, work, runtime),
    );
  }

  #store() {
    const ask = async (method: string, args: object) => {
      const found = await this.ask("store", { method, ...args });
      const dated = (item: any) =>
        item?.createdAt
          ? { ...item, createdAt: new Date(item.createdAt), updatedAt: new Date(item.updatedAt) }
          : item;
      return Array.isArray(found) ? found.map(dated) : dated(found);
    };
    return {
      get: (namespace: string[], key: string) => ask("get", { namespace, key }),
      put: (namespace: string[], key: string, value: object, index?: false | string[]) =>
        ask("put", { namespace, key, value, index }),
      delete: (namespace: string[], key: string) => ask("delete", { namespace, key }),
      search: (namespace: string[], options = {}) => ask("search", { namespace, ...options }),
      listNamespaces: (options = {}) => ask("listNamespaces", options),
    };
  }
}

export function parseContext(schema: any, context: unknown): unknown {
  if (!schema) return context;
  const parsed = interopSafeParse(schema, context);
  if (!parsed.success)
    throw new Problem(`The run's context doesn't fit contextSchema: ${issues(parsed.error)}`);
  return parsed.data;
}

function deepFreeze<T>(value: T): T {
  if (value && [Object.prototype, Array.prototype].includes(Object.getPrototypeOf(value))) {
    Object.values(Object.freeze(value)).forEach(deepFreeze);
  }
  return value;
}
