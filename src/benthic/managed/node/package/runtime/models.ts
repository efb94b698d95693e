/** Reports the model calls that the author's own code makes, so that they are recorded and limited. */
import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { BaseMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";

type Ask = (what: string, args: unknown) => Promise<unknown>;

export class ModelCalls extends BaseCallbackHandler {
  name = "managed-deepagents";
  // A call waits for the runtime's leave, and fails without it.
  awaitHandlers = true;
  raiseError = true;
  #ask: Ask;

  constructor(ask: Ask) {
    super();
    this.#ask = ask;
  }

  handleChatModelStart(
    _model: unknown,
    [messages]: BaseMessage[][],
    id: string,
    _parent?: string,
    _extra?: unknown,
    _tags?: string[],
    metadata: Record<string, unknown> = {},
  ) {
    const { ls_provider, ls_model_name, ls_max_tokens } = metadata;
    const prompt = messages.map((message) => message.text).join("\n");
    return this.#ask("modelStart", { id, prompt, metadata: { ls_provider, ls_model_name, ls_max_tokens } });
  }

  handleLLMEnd({ generations }: LLMResult, id: string) {
    const { text, message } = (generations[0]?.[0] ?? {}) as any;
    return this.#end({ id, text, usage: message?.usage_metadata });
  }

  handleLLMError(error: any, id: string) {
    return this.#end({ id, error: String(error?.message ?? error) });
  }

  /** If the runtime has stopped listening, it has ended the call itself. */
  #end(outcome: object) {
    return this.#ask("modelEnd", outcome).catch(() => {});
  }
}
