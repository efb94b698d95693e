/** Errors as the runtime reports them: at the author's own line, with paths from the project's root. */
import { pathToFileURL } from "node:url";

const ROOTS = [`${pathToFileURL(process.cwd()).href}/`, `${process.cwd()}/`];

/** Our own objection, whose message is complete. */
export class Problem extends Error {}

/** A failure in the runtime, on its way through the author's middleware. */
export class Downstream extends Error {
  constructor(
    readonly token: number,
    name: string,
    message: string,
    readonly status?: number,
  ) {
    super(message);
    this.name = name;
  }
}

/** The innermost line of the author's own. */
export function placeIn(stack = ""): string | undefined {
  const marked = ROOTS.reduce((text, root) => text.replaceAll(root, "\0"), stack);
  return /\0(?!node_modules\/)([^\n\0:]+:\d+)/.exec(marked)?.[1];
}

export function relative(text: string): string {
  return ROOTS.reduce((rest, root) => rest.replaceAll(root, ""), text);
}

export function describeError(error: any) {
  if (error instanceof Problem) return { text: relative(error.message) };
  if (error instanceof Downstream) return { text: error.message, token: error.token };
  if (!(error instanceof Error))
    return { text: `Threw ${typeof error === "string" ? error : JSON.stringify(error)}` };
  const syntax = /^(.+:\d+):\d+: ERROR: (.*)/m.exec(relative(error.message));
  if (syntax) return thrown("SyntaxError", syntax[2], syntax[1]);
  const place = placeIn(error.stack);
  return {
    ...thrown(error.name, relative(error.message), place),
    stack: place && relative(error.stack ?? ""),
    status: (error as any).status,
  };
}

function thrown(type: string, message: string, at?: string) {
  return { text: `${at ? `${at}: ` : ""}${type}: ${message}`, thrown: { type, message, at } };
}
