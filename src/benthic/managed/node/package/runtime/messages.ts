/** Messages and state updates on their way to and from the runtime. */
import {
  AIMessage,
  type BaseMessage,
  ChatMessage,
  coerceMessageLikeToMessage,
  HumanMessage,
  RemoveMessage,
  SystemMessage,
  ToolMessage,
} from "@langchain/core/messages";
import { Problem } from "./errors.ts";

const CLASSES: Record<string, new (fields: any) => BaseMessage> = {
  ai: AIMessage,
  chat: ChatMessage,
  human: HumanMessage,
  remove: RemoveMessage,
  system: SystemMessage,
  tool: ToolMessage,
};
const FIELDS = [
  ...["content", "id", "name", "role", "additional_kwargs", "response_metadata"],
  ...["tool_calls", "invalid_tool_calls", "usage_metadata", "tool_call_id", "status", "artifact"],
];

/** The keys that a state update may have. Each middleware's `stateSchema` adds to them. */
export const stateKeys = new Set(["messages", "files", "todos", "structuredResponse", "jumpTo"]);

/** For one call. A message that goes back unchanged is sent as its number, so that it stays exactly as it was. */
export class Messages {
  #byNumber = new Map<number, BaseMessage>();
  #received = new Map<BaseMessage, { number: number; json: string }>();
  #inState: Map<number, object>;

  constructor(inState: any[]) {
    this.#inState = new Map(inState.filter((sent) => sent.type).map((sent) => [sent.number, sent]));
  }

  read = (sent: any): BaseMessage => {
    let message = this.#byNumber.get(sent.number);
    if (!message) {
      const { number, type, ...fields } = this.#inState.get(sent.number) ?? sent;
      message = new CLASSES[type](fields);
      this.#byNumber.set(number, message);
      this.#received.set(message, { number, json: JSON.stringify(fieldsOf(message)) });
    }
    return message;
  };

  write = (like: any): object => {
    const message = coerceMessageLikeToMessage(like);
    const [fields, received] = [fieldsOf(message), this.#received.get(message)];
    return received?.json === JSON.stringify(fields) ? { number: received.number } : fields;
  };

  writeUpdate(update: any): object {
    const given = Object.entries(Array.isArray(update) ? Object.fromEntries(update) : (update ?? {}));
    const written = Object.fromEntries(given.filter(([, value]) => value !== undefined));
    for (const key of Object.keys(written).filter((key) => !stateKeys.has(key))) {
      throw new Problem(`The state has no key ${key}. Declare it in a middleware's stateSchema.`);
    }
    return written.messages ? { ...written, messages: [written.messages].flat().map(this.write) } : written;
  }

  /** What a tool or a wrapping hook gives: a message, or a `Command` that updates the state. */
  writeOutcome(outcome: any): object {
    if (outcome.lg_name !== "Command") return { message: this.write(outcome) };
    for (const field of ["goto", "graph", "resume"].filter((name) => [outcome[name] ?? []].flat().length)) {
      throw new Problem(`A Command can only have an update here, and this one has ${field}.`);
    }
    return { update: this.writeUpdate(outcome.update) };
  }
}

function fieldsOf(message: any): object {
  const type = message.type === "generic" ? "chat" : message.type;
  return { type, ...Object.fromEntries(FIELDS.map((name) => [name, message[name]])) };
}
