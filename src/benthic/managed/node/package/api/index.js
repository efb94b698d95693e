import { builders, declare } from "./declare.js";
import { runtimes } from "./runtimes.js";

export * as langsmith from "./langsmith.js";

export const defineDeepAgent = (config = {}) => declare("deep-agent", config);
/** @param {object} config */
export const defineMcpServers = (config) => declare("mcp_servers", config);
/** @param {object} config */
export const defineLimits = (config) => declare("limits", config);
/** @param {object} config */
export const defineSchedule = (config) => declare("schedule", config);

/** @param {object} config */
export const defineIdentity = (config) => declare("identity", config);
/** @param {string} preset @param {object} [overrides] */
defineIdentity.preset = (preset, overrides) => declare("identity", { $preset: preset, ...overrides });

/** @param {string | Function} provider @param {object} [options] */
export const defineSandbox = (provider, options) =>
  declare("sandbox", { ...options, provider: typeof provider === "function" ? provider.name : provider });

export const providers = builders("providers", [
  "auth0",
  "clerk",
  "cognito",
  "entra",
  "github",
  "google",
  "guest",
  "oidc",
  "okta",
  "supabase",
]);

export function currentRuntime() {
  const runtime = runtimes.getStore();
  if (!runtime) throw new Error("currentRuntime() works only during a run, in a tool or a hook.");
  return runtime;
}
