import { RemoveMessage } from "@langchain/core/messages";
import { AIMessage, createMiddleware, ToolMessage } from "langchain";
import { z } from "zod";
import { Parrot } from "./parrot.ts";

const said = (state: any) => state.messages.findLast((each: any) => each.type === "human").text;

export const steer = createMiddleware({
  name: "Steer",
  stateSchema: z.object({
    steps: z.number().default(0),
    _seen: z.string().optional(),
    by: z.string().optional(),
  }),
  beforeAgent: (state) =>
    said(state) === "forget"
      ? { messages: [new RemoveMessage({ id: state.messages[0].id as string })] }
      : undefined,
  beforeModel: {
    canJumpTo: ["end"],
    hook: (state) =>
      said(state) === "stop" ? { messages: [new AIMessage("Stopped.")], jumpTo: "end" } : undefined,
  },
  afterModel: (state) => ({ steps: state.steps + 1, _seen: "private" }),
  afterAgent(state, runtime: any) {
    if (said(state) === "throw") throw new Error("no goodbye");
    return { by: `${runtime.identity.actor.id} ${state._seen}` };
  },
  async wrapModelCall(request, handler) {
    switch (said(request)) {
      case "canned":
        return new AIMessage("From a can.");
      case "narrow": {
        const tools = request.tools.filter((each) => ["add", "ls"].includes(each.name as string));
        const [model, modelSettings] = ["openai:gpt-5.4-mini" as any, { parallelToolCalls: false }];
        return handler({ ...request, tools, systemPrompt: "Be brief.", model, modelSettings });
      }
      case "fall back":
        return Promise.resolve(handler(request)).catch(() => handler({ ...request, model: new Parrot({}) }));
      case "edit": {
        const reply = await handler(request);
        reply.content = reply.text.toUpperCase();
        return reply;
      }
    }
    return handler(request);
  },
  async wrapToolCall(request, handler) {
    const { toolCall } = request;
    if (toolCall.args.a === 13)
      return new ToolMessage({ content: "Unlucky.", tool_call_id: toolCall.id as string });
    if (toolCall.args.file_path !== "/moved.txt") return handler(request);
    return handler({
      ...request,
      toolCall: { ...toolCall, args: { ...toolCall.args, file_path: "/locked/a.txt" } },
    });
  },
});
