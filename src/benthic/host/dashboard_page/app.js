// Draws the list of deployments, or one of them. The address says what is shown: #SECTION/CHOICE?FILTERS.

import { request } from "/_mda/api.js";
import { byId, fill, h } from "/_mda/dom.js";
import { context } from "./context.js";
import { api, keepFresh, report, unless } from "./data.js";
import { logs } from "./log.js";
import { overview } from "./overview.js";
import { badge, empty, link, problem, redraw, table, when } from "./parts.js";
import { revisions } from "./revisions.js";
import { run } from "./run.js";
import { runs } from "./runs.js";

// Each fills an element once, and returns the function that shows an address in it.
const SECTIONS = { overview, runs, logs, revisions, context };
const deploymentId = location.pathname.split("/")[5];
let deployment = null;
let open = null;
let visit = new AbortController(); // of the present address

async function drawList() {
  const { resources } = await api("GET", "/v2/deployments?limit=1000");
  const row = (each) => {
    const href = `/o/${each.tenant_id}/host/deployments/${each.id}`;
    return [
      h("a", { href, className: "name" }, each.name),
      h("span", { className: "beside" }, health(each), latest(each, href)),
      String(each.benthic.revision ?? "–"),
      when(each.updated_at),
      h("code", {}, each.url),
    ];
  };
  const none = ["Nothing is deployed in this workspace. Run ", h("code", {}, `mda deploy --host-url ${location.origin}`)];
  const headings = ["Name", "Status", "Live revision", "Last deploy", "URL"];
  redraw(byId("content"), resources, () => table("Deployments", headings, resources.map(row), none));
}

async function drawDeployment() {
  const found = await unless([404], api("GET", `/v2/deployments/${deploymentId}`));
  if (found.refused) return drawGone();
  const isFirst = !deployment;
  deployment = found;
  redraw(byId("summary"), deployment, () => summary(deployment));
  if (isFirst) showAddress();
}

function drawGone() {
  const name = deployment?.name ?? "Not found";
  const why = deployment ? "This deployment has been deleted." : "This workspace has no such deployment.";
  visit.abort();
  document.title = `${name} · Benthic`;
  fill(byId("summary"), [h("div", { className: "title" }, h("h1", {}, name), deployment && badge("deleted"))]);
  byId("tabs").hidden = true;
  fill(byId("content"), [h("div", { role: "alert" }, empty(why, " ", h("a", { href: "/o/" }, "See all deployments")))]);
  deployment = null;
  return keepFresh(null, () => api("GET", "/settings")); // to notice a sign-out
}

function showAddress() {
  if (!deployment) return;
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const [wanted, ...chosen] = path.split("/").map(decoded);
  const name = Object.hasOwn(SECTIONS, wanted) ? wanted : deployment.active_revision_id ? "overview" : "revisions";
  const section = name === "runs" && chosen[0] ? run : SECTIONS[name];
  const title = (each) => each[0].toUpperCase() + each.slice(1);
  document.title = `${title(name)} · ${deployment.name} · Benthic`;
  redraw(byId("tabs"), name, () => Object.keys(SECTIONS).map((each) => link(`#${each}`, each === name, title(each))));
  if (open?.section !== section) {
    const [element, hadFocus] = [h("div"), byId("content").contains(document.activeElement)];
    fill(byId("content"), [element]);
    open = { section, show: section(element) };
    if (hadFocus) {
      byId("content").focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  }
  open.show({
    id: deploymentId,
    deployment: () => deployment,
    chosen,
    params: Object.fromEntries(new URLSearchParams(search)),
    signal,
    get: (rest) => api("GET", `/v2/deployments/${deploymentId}${rest}`, { signal }),
    keepFresh: (work, seconds) => keepFresh(signal, work, seconds),
  });
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // a % that was typed as it is
  }
}

function health({ status, benthic }) {
  if (status === "UNUSED") return badge(benthic.latest_status ?? "empty");
  return badge(status === "READY" ? "running" : status);
}

// What became of the last deploy, if that is not the live revision.
function latest({ benthic: { revision, latest_revision, latest_status } }, page = "") {
  if (!revision || latest_status === "DEPLOYED") return null;
  const status = latest_status.toLowerCase().replace("_", " ");
  const className = /failed|interrupted/.test(status) ? "error" : "";
  return h("a", { href: `${page}#revisions/${latest_revision}`, className }, `Revision ${latest_revision}: ${status}`);
}

function summary(shown) {
  const { name, url, status_message, benthic } = shown;
  const chat = benthic.revision && h("a", { className: "button primary", href: `${location.pathname}/chat/` }, "Open chat");
  return [
    h("div", { className: "title" }, h("h1", {}, name), health(shown), chat),
    h("p", { className: "beside hint" }, h("code", {}, url), benthic.revision && h("span", {}, `Revision ${benthic.revision}`), latest(shown)),
    status_message && problem(status_message),
  ];
}

byId("sign-out").onclick = () =>
  request("DELETE", "/o/session").then(
    () => location.reload(),
    (error) => report("sign-out", `You are still signed in. ${error.message}`),
  );
keepFresh(null, async () => {
  byId("workspace").textContent = `Workspace ${(await api("GET", "/settings")).id}`;
  return false;
});
window.onhashchange = showAddress;
if (!deploymentId) {
  document.title = "Deployments · Benthic";
  fill(byId("summary"), [h("h1", {}, "Deployments")]);
}
keepFresh(null, deploymentId ? drawDeployment : drawList);
