// The agent server's API, called as the chosen caller.

const NO_ANSWER = "The server doesn't answer. Is it still running?";
export let caller = { label: "", headers: {} };

export class ApiError extends Error {
  constructor(status, message, retryAfter) {
    super(message);
    this.status = status; // 0 when no answer came
    const moment = /^\d+$/.test(retryAfter) ? Date.now() + retryAfter * 1000 : Date.parse(retryAfter);
    this.retryAt = moment || null;
  }

  // The server is away, and may or may not have got the request.
  get isOutage() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export function callAs(chosen) {
  caller = chosen;
}

// JavaScript would round a long id, and make 1.0 an integer. Such a number is kept as it was written.
export function parseExactly(text, pattern = /./) {
  return JSON.parse(text, (_, value, { source } = {}) => {
    const isAltered = typeof value === "number" && source && String(value) !== source && pattern.test(source);
    return isAltered ? JSON.rawJSON(source) : value;
  });
}

const parse = (text) => (/[:,[] ?-?\d{16}/.test(text) ? parseExactly(text, /^-?\d+$/) : JSON.parse(text));

function unanswered(error, signal) {
  throw signal?.aborted ? error : new ApiError(0, NO_ANSWER);
}

async function send(method, path, { body, headers, signal, as = caller.headers } = {}) {
  let response;
  try {
    response = await fetch(path, {
      method,
      signal,
      headers: { "content-type": "application/json", ...as, ...headers },
      body: body && JSON.stringify(body),
    });
  } catch (error) {
    unanswered(error, signal);
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : JSON.stringify(detail);
  const { status, headers: answered } = response;
  throw new ApiError(status, message ?? `The server answered ${status}.`, answered.get("retry-after"));
}

export async function request(method, path, options) {
  const text = await (await send(method, path, options)).text().catch((error) => unanswered(error, options?.signal));
  return text ? parse(text) : null;
}

// Resolves once the server has accepted the request, to the run's id and its events as {name, data}.
export async function stream(method, path, options) {
  const { headers, body } = await send(method, path, options);
  return { runId: headers.get("content-location")?.split("/").pop(), events: events(body, options.signal) };
}

async function* events(body, signal) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, name, data] = ["", "", []];
  const read = () => reader.read().catch((error) => unanswered(error, signal));
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice(6).trim();
      else if (line.startsWith("data:")) data.push(line.slice(5));
      else if (!line.trim() && name) {
        yield { name, data: parse(data.join("\n").trim() || "null") };
        [name, data] = ["", []];
      }
    }
  }
}
