/**
 * The process that the runtime starts: `worker.ts SOCKET FILE...`. Both ends write a JSON object on each line
 * of the socket, which leaves stdout and stderr to the author.
 */
import { AsyncLocalStorage } from "node:async_hooks";
import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { format } from "node:util";
import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import { Call } from "./call.ts";
import { describeProject } from "./describe.ts";
import { describeError, Problem, relative } from "./errors.ts";
import { OPERATIONS } from "./operations.ts";
import { kept, project } from "./project.ts";

const MAX_CHARACTERS = 100_000_000;

const [descriptor, ...files] = process.argv.slice(2);
const socket = new Socket({ fd: Number(descriptor) });
const calls = new Map<number, Call>();

Error.stackTraceLimit = 50; // deep enough to reach the author's line from inside a library
AsyncLocalStorageProviderSingleton.initializeGlobalInstance(new AsyncLocalStorage());
// On a host the build is read-only, and saved files must outlast it.
process.chdir(process.env.MDA_HOST_WORKING_FOLDER ?? ".");
const loading = describeProject(files);
loading.catch(() => {}); // each call reports it

function send(message: object): void {
  // Slicing a string can leave half of an emoji, which no database or model would take.
  const line = JSON.stringify(message, (_, value) =>
    typeof value === "string" ? value.toWellFormed() : value,
  );
  if (line.length > MAX_CHARACTERS) throw new Problem("The result is over 100 MB. Return less.");
  socket.write(`${line}\n`);
}

// What a run logs goes by its call, so that the line gets the run's id.
const current = new AsyncLocalStorage<Call>();
for (const level of ["debug", "log", "info", "warn", "error"] as const) {
  const print = console[level];
  console[level] = (...values: unknown[]) => {
    const call = current.getStore();
    if (!call?.args?.configurable || !calls.has(call.id) || call.signal.aborted) return print(...values);
    send({ id: call.id, log: format(...values), isWarning: level === "warn" || level === "error" });
  };
}

async function perform(call: Call, operation: string, handle?: string): Promise<unknown> {
  const declarations = await loading;
  if (operation === "describe") return declarations;
  if (operation === "schedule") return (await import("./schedules.ts")).readSchedule(call.args.file);
  call.signal.throwIfAborted();
  return OPERATIONS[operation](handle && kept(handle), call);
}

async function serve({ id, operation, handle, args }: any): Promise<void> {
  const call = new Call(id, args, send);
  calls.set(id, call);
  try {
    send({ id, result: (await current.run(call, perform, call, operation, handle)) ?? null });
  } catch (error: any) {
    const isBroken = await loading.then(
      () => false,
      () => true,
    );
    if (error?.name === "GraphInterrupt") send({ id, interrupt: error.interrupts[0].value ?? null });
    else send({ id, error: describeError(error), isBroken });
  } finally {
    calls.delete(id);
    for (const lent of call.lent) project.handles.delete(lent);
  }
}

createInterface({ input: socket, crlfDelay: Infinity })
  .on("line", (line) => {
    const message = JSON.parse(line);
    if (message.operation) void serve(message);
    else if (message.answer) calls.get(message.id)?.answered(message);
    else {
      calls.get(message.id)?.cancel();
      send({ id: message.id, cancelled: true });
    }
  })
  .on("error", () => process.exit())
  .on("close", () => process.exit());

process.on("uncaughtException", (error: any) => {
  console.error(relative(String(error?.stack ?? error)));
  process.exit(1);
});
// A forgotten promise must not end every other caller's work.
process.on("unhandledRejection", (error: any) => {
  console.error(`A promise failed, and nothing awaited it: ${relative(String(error?.stack ?? error))}`);
});
// The server gets these too, and may let its runs finish before it closes the socket.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
