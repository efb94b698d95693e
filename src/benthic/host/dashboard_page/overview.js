// A deployment at a glance: its usage, its latest runs, its schedules, and how to call it.

import { fill, h, visible } from "/_mda/dom.js";
import { copyable, hint, redraw, table, when } from "./parts.js";
import { NO_RECORDS, recordsOf, runTable } from "./runs.js";
import { usage } from "./usage.js";

export function overview(element) {
  const [used, latest, schedules, calling] = [h("div"), h("div"), h("div"), h("div")];
  const showUsage = usage(used);
  fill(element, [used, latest, schedules, calling]);
  return (view) => {
    showUsage(view);
    view.keepFresh(async () => {
      const page = await recordsOf(view, "/runs?limit=5");
      const head = () => h("div", { className: "section-head" }, h("h2", {}, "Latest runs"), h("a", { href: "#runs" }, "All runs"));
      redraw(latest, page.runs ?? null, () => !page[NO_RECORDS] && [head(), runTable("Latest runs", page.runs, "No runs yet.")]);
    });
    view.keepFresh(async () => {
      const deployment = view.deployment();
      redraw(calling, [deployment.benthic, deployment.secrets], () => howToCall(deployment));
      const listed = (await view.get("/activity")).schedules;
      const none = whyNoSchedules(deployment, listed);
      redraw(schedules, [listed, none], () => [
        h("h2", {}, "Schedules"),
        table("Schedules", ["Name", "Cron", "Time zone", "Next firing"], (listed ?? []).map(scheduleRow), none),
      ]);
    });
  };
}

function whyNoSchedules({ active_revision_id }, listed) {
  if (!active_revision_id) return "No revision is live, so nothing is scheduled. The project's schedules start when one is.";
  if (!listed) return "The agent can't list them: it is down, or was deployed with an older mda.";
  return "No schedules. Add a file to schedules/ in the project, and deploy.";
}

function scheduleRow(cron) {
  const name = visible(cron.name ?? `${cron.cron_id.slice(0, 8)}, made through the API`);
  return [h("b", {}, name), h("code", {}, cron.schedule), cron.timezone ?? "UTC", next(cron)];
}

function next({ next_run_date, timezone, enabled }) {
  if (!next_run_date) return { true: "ended", false: "paused" }[enabled] ?? "paused or ended"; // an older revision doesn't say
  const there = new Date(next_run_date).toLocaleString([], { dateStyle: "medium", timeStyle: "short", timeZone: timezone ?? "UTC" });
  return [there, " ", hint("(", when(next_run_date), ")")];
}

function howToCall({ url, secrets, benthic }) {
  if (!benthic.assistant) return [];
  const names = secrets.map(({ name }) => name);
  const byIdentity = names.includes("MDA_INGRESS_SECRET")
    ? '-H "x-mda-ingress-secret: $MDA_INGRESS_SECRET" -H "x-mda-actor-id: ada" -H "x-mda-tenant-id: acme"'
    : '-H "authorization: Bearer $TOKEN"';
  const body = JSON.stringify({ assistant_id: benthic.assistant, input: { messages: [{ role: "user", content: "Hello" }] } });
  const lines = [
    `curl ${url}/runs/wait`,
    benthic.identity ? byIdentity : '-H "x-api-key: $KEY"',
    '-H "content-type: application/json"',
    `-d '${body.replaceAll("'", "\\u0027")}'`,
  ];
  const who = benthic.identity ? "Callers need what the project's identity or auth demands." : "Callers need a key of this workspace.";
  return [
    h("h2", {}, "Call it"),
    h("p", { className: "hint lead" }, `Any LangGraph client works. ${who}`),
    copyable(visible(lines.join(" \\\n  "))),
    h("h2", {}, "Secrets"),
    h("p", { className: "chips" }, names.length ? names.map((name) => h("code", {}, name)) : hint("None.")),
  ];
}
