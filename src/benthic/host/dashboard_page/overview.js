// A deployment's schedules and latest runs, and how to call it.

import { fill, h, visible } from "/_mda/dom.js";
import { api, badge, copyable, redraw, table, when } from "./parts.js";

export function overview(element) {
  const [schedules, runs, calling] = [h("section"), h("section"), h("section")];
  fill(element, [schedules, runs, calling]);
  return async (deployment) => {
    const activity = await api("GET", `/v2/deployments/${deployment.id}/activity`);
    const listed = activity.schedules ?? [];
    const names = new Map(listed.map((each) => [each.cron_id, visible(each.name ?? `${each.cron_id.slice(0, 8)}, made through the API`)]));
    redraw(schedules, [activity.schedules], () => [
      h("h2", {}, "Schedules"),
      table(
        ["Name", "Cron", "Time zone", "Next firing"],
        listed.map((each) => [names.get(each.cron_id), h("code", {}, each.schedule), each.timezone ?? "UTC", next(each)]),
        activity.schedules
          ? "No schedules. Add a file to schedules/ in the project, and deploy."
          : "The agent can't list them: it is down, or was deployed with an older mda.",
      ),
    ]);
    redraw(runs, activity.runs, () => [
      h("h2", {}, "Recent runs"),
      table(["Status", "Started", "Took", "Started by", "Thread"], activity.runs.map((run) => runRow(run, names)), "No runs yet."),
    ]);
    redraw(calling, [deployment.benthic, deployment.secrets], () => howToCall(deployment));
  };
}

function next({ next_run_date, timezone }) {
  if (!next_run_date) return "paused";
  const there = new Date(next_run_date).toLocaleString([], { dateStyle: "medium", timeStyle: "short", timeZone: timezone ?? "UTC" });
  return [there, " ", h("span", { className: "hint" }, "(", when(next_run_date), ")")];
}

function runRow(run, names) {
  const seconds = (new Date(run.updated_at) - new Date(run.created_at)) / 1000;
  const took = seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
  return [
    [badge(run.status === "running" ? "in progress" : run.status), run.error && h("p", { className: "hint cause" }, visible(run.error))],
    when(run.created_at),
    ["pending", "running"].includes(run.status) ? "–" : took,
    run.cron_id ? `schedule ${names.get(run.cron_id) ?? ""}` : "request",
    h("code", {}, run.thread_id),
  ];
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
    h("p", { className: "chips" }, names.length ? names.map((name) => h("code", {}, name)) : h("span", { className: "hint" }, "None.")),
  ];
}
