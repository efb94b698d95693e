// Never run: .ci/typescript checks that each right use compiles, and that each wrong one doesn't.
import { createAgent, createMiddleware, providerStrategy, tool, toolStrategy } from "langchain";
import {
  defineDeepAgent,
  defineIdentity,
  defineLimits,
  defineMcpServers,
  defineSandbox,
  defineSchedule,
  langsmith,
  type ManagedToolRuntime,
  providers,
} from "managed-deepagents";
import { chatFeedback } from "managed-deepagents/connectors/langsmith";
import { z } from "zod";

const context = z.object({ city: z.string() });
const answer = z.object({ total: z.number() });
const lookUp = tool(
  async ({ id }, runtime: ManagedToolRuntime<unknown, typeof context>) => {
    const credential = await runtime.credentials?.for({ kind: "connection", name: "crm" });
    return `${id.toFixed()} ${runtime.context.city.trim()} ${credential?.headers.Authorization}`;
  },
  { name: "look_up", description: "Look up.", schema: z.object({ id: z.number() }) },
);

defineDeepAgent({
  tools: [lookUp, { type: "web_search" }],
  middleware: [createMiddleware({ name: "Count", stateSchema: answer, afterModel: () => ({ total: 1 }) })],
  subagents: [
    { name: "a", description: "A", systemPrompt: "A", responseFormat: toolStrategy(answer) },
    { name: "b", description: "B", runnable: createAgent({ model: "openai:gpt-5.5" }) },
    { name: "c", description: "C", graphId: "c" },
  ],
  permissions: [{ operations: ["write"], paths: ["/**"], mode: "deny" }],
  interruptOn: { look_up: { allowedDecisions: ["approve"], when: ({ toolCall }) => toolCall.args.id > 1 } },
  responseFormat: providerStrategy(answer),
  contextSchema: context,
  disableMemory: true,
});
defineIdentity({
  ingress: {
    http: {
      mode: "validated_token",
      providers: [{ ...providers.clerk({ domain: "a" }), id: "a" }, providers.guest()],
    },
  },
  tenancy: "single",
  scoping: { memory: "actor", credentials: "custom" },
  credentials: { resolve: ({ identity }) => ({ headers: { "x-user": identity.actor.id } }) },
});
defineSandbox("daytona", { idleTtlSeconds: 60 });
defineLimits({ runsPerMinute: 5, guests: { newPerMinute: 2 }, prices: { own: { input: 1, output: 2 } } });
langsmith.connector(chatFeedback({ dataset: "chats" }), langsmith.traceViewer());

// @ts-expect-error: the runtime owns it
defineDeepAgent({ systemPrompt: "Hello" });
// @ts-expect-error: misspelt
defineIdentity.preset("service", { scoping: { memory: "actors" } });
// @ts-expect-error: only guests are new
defineLimits({ newPerMinute: 2 });
// @ts-expect-error: stdio
defineMcpServers({ mcpServers: { a: { transport: "stdio", url: "" } } });
// @ts-expect-error: both
defineSchedule({ cron: "* * * * *", prompt: "a", input: {} });
// @ts-expect-error: no such vendor
defineSandbox("daytonna");
