/** Declarations for a managed agent project. `mda` checks them and serves the agent. */
import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { BaseMessage, ToolCall } from "@langchain/core/messages";
import type { ClientTool, ServerTool, ToolRuntime } from "@langchain/core/tools";
import type { InteropZodObject } from "@langchain/core/utils/types";
import type { Credentials, RuntimeIdentity } from "./identity.js";

export * from "./identity.js";
export * as langsmith from "./langsmith.js";

export interface Definition<Kind extends string, Config> {
  readonly kind: Kind;
  readonly config: Config;
}

/** What a project with identity.ts adds to the runtime of its tools and middleware. */
export interface ManagedRuntime {
  readonly identity?: RuntimeIdentity;
  readonly credentials?: Credentials;
}

export interface StoreItem {
  namespace: string[];
  key: string;
  value: Record<string, unknown>;
  createdAt: Date;
  updatedAt: Date;
}

/** The server's store. Callers reach the same items through the API, under their own prefix. */
export interface Store {
  get(namespace: string[], key: string): Promise<StoreItem | null>;
  put(namespace: string[], key: string, value: Record<string, unknown>): Promise<void>;
  delete(namespace: string[], key: string): Promise<void>;
  search(
    prefix: string[],
    options?: { filter?: Record<string, unknown>; limit?: number; offset?: number },
  ): Promise<StoreItem[]>;
  listNamespaces(options?: {
    prefix?: string[];
    suffix?: string[];
    maxDepth?: number;
    limit?: number;
    offset?: number;
  }): Promise<string[][]>;
}

/** The type of a tool's second argument. */
export type ManagedToolRuntime<State = unknown, Context = unknown> = ToolRuntime<State, Context> &
  ManagedRuntime;

/**
 * The runtime of the call in progress, from anywhere under it: a helper, or a tool of a compiled subagent.
 * Its store has the right type too, where LangChain's `ToolRuntime` has that of a key-value store.
 */
export function currentRuntime(): ManagedRuntime & { readonly store: Store; readonly signal: AbortSignal };

export interface Permission {
  operations: readonly ("read" | "write")[];
  /** Patterns that start with `/`, such as `/drafts/**`. */
  paths: readonly string[];
  mode?: "allow" | "deny" | "interrupt";
}

type State = { messages: BaseMessage[] } & Record<string, unknown>;
type Runtime = ManagedRuntime & { readonly context: Readonly<Record<string, unknown>> };

export interface Review {
  allowedDecisions: readonly ("approve" | "edit" | "reject" | "respond")[];
  description?: string | ((toolCall: ToolCall, state: State, runtime: Runtime) => string | Promise<string>);
  argsSchema?: Record<string, unknown>;
  /** Only the calls for which this is true are reviewed. */
  when?: (request: { toolCall: ToolCall; state: State; runtime: Runtime }) => boolean | Promise<boolean>;
}

interface Behavior {
  /** `provider:model`, or a LangChain.js chat model. */
  model?: string | BaseChatModel;
  tools?: readonly (ClientTool | ServerTool)[];
  /** Made with `createMiddleware`. The first is the outermost. */
  middleware?: readonly { readonly name: string }[];
  /** The first rule that matches decides. What none matches is allowed. */
  permissions?: readonly Permission[];
  interruptOn?: Record<string, boolean | Review>;
  /** A zod schema or a JSON Schema, as it is or in `toolStrategy` or `providerStrategy`. */
  responseFormat?: object;
}

interface Named {
  name: string;
  description: string;
}

export type Subagent =
  | (Named & Behavior & { systemPrompt: string; skills?: readonly string[] })
  | (Named & { runnable: { invoke(input: never, config?: never): Promise<unknown> } })
  | (Named & { graphId: string; url?: string; headers?: Record<string, string> });

export interface DeepAgentConfig extends Behavior {
  /** The assistant's id. Default `agent`. */
  name?: string;
  subagents?: readonly Subagent[];
  contextSchema?: InteropZodObject;
  debug?: boolean;
  disableMemory?: boolean;
  metadata?: Record<string, unknown>;
}

/** Declare the project's agent. Export the result as `agent` from agent.ts. */
export function defineDeepAgent(config?: DeepAgentConfig): Definition<"deep-agent", DeepAgentConfig>;

export interface McpServer {
  transport: "http" | "sse";
  url: string;
  headers?: Record<string, string>;
  includeTools?: readonly string[];
  excludeTools?: readonly string[];
  /** In milliseconds. */
  defaultToolTimeout?: number;
  automaticSSEFallback?: boolean;
  reconnect?: { enabled?: boolean; maxAttempts?: number; delayMs?: number };
}

export interface McpServersConfig {
  mcpServers: Record<string, McpServer>;
  prefixToolNameWithServerName?: boolean;
  throwOnLoadError?: boolean;
  useStandardContentBlocks?: true;
  onConnectionError?: "throw";
}

/** Declare remote MCP servers. Export the result as `mcp` or `connector` from a file in connectors/. */
export function defineMcpServers(config: McpServersConfig): Definition<"mcp_servers", McpServersConfig>;

export type ScheduleConfig = {
  cron: string;
  /** Default UTC. */
  timezone?: string;
  thread?: { mode: "ephemeral" } | { mode: "persistent"; id: string };
  deliverTo?: { channel: string; to: Record<string, string>; autoPost?: boolean };
} & ({ prompt: string; input?: never } | { input: unknown; prompt?: never });

/** Declare a run that starts by the clock. Export the result as `schedule` from schedules/NAME.ts. */
export function defineSchedule(config: ScheduleConfig): Definition<"schedule", ScheduleConfig>;

export interface Allowance {
  /** For each caller. */
  runsPerMinute?: number;
  /** For each caller. A day ends at midnight UTC. */
  dollarsPerDay?: number;
  /** Model calls, with those of subagents, summaries and tools. */
  stepsPerRun?: number;
  /** Of the JSON that one request gives a run. */
  inputBytes?: number;
  totalRunsPerMinute?: number;
  totalDollarsPerDay?: number;
}

export interface LimitsConfig extends Allowance {
  /** Each has a default. Here a total is for all guests together. */
  guests?: Allowance & { newPerMinute?: number };
  /** Dollars for a million tokens, by the model's name. */
  prices?: Record<string, { input: number; output: number }>;
}

/** Declare what each caller may use, and as a total, all together. Export it as `limits` from limits.ts. */
export function defineLimits(config: LimitsConfig): Definition<"limits", LimitsConfig>;

export type SandboxVendor = "langsmith" | "modal" | "daytona" | "runloop" | "agentcore" | "docker";

export interface SandboxOptions {
  scope?: "thread" | "agent";
  idleTtlSeconds?: number;
  apiKey?: string;
  /** Seconds for each command. */
  defaultTimeout?: number;
  templateName?: string;
  snapshotId?: string;
  /** LangSmith takes more, such as `vcpus` and `memBytes`. */
  [option: string]: unknown;
}

/**
 * Give the agent a disk and a shell. Export the result as `sandbox` from sandbox/index.ts.
 * `provider` is a vendor's name, or its class, such as `LangSmithSandbox`.
 */
export function defineSandbox(
  provider: SandboxVendor | { readonly name: string },
  options?: SandboxOptions,
): Definition<"sandbox", SandboxOptions>;
