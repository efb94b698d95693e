// A deployment's revisions, and the logs of the chosen one.

import { byId, fill, h, visible } from "/_mda/dom.js";
import { api } from "./data.js";
import { followLog } from "./log.js";
import { badge, link, problem, redraw, when } from "./parts.js";

const LOGS = { deploy: "Agent log", build: "Build log" };

export function revisions(element) {
  const list = h("nav", { className: "panel choices", ariaLabel: "Revisions" });
  const [heading, log] = [h("div"), h("div", { className: "log-holder" })];
  const pane = h("div", { className: "panel pane" }, heading, log);
  fill(element, [h("div", { className: "split" }, list, pane)]);

  return (view) => {
    const [number, wantedLog] = view.chosen;
    let [shown, follow] = [null, null];
    view.keepFresh(async () => {
      const { resources } = await view.get("/revisions?limit=1000");
      const chosen = number ? resources.find((each) => String(each.number) === number) : resources[0];
      const live = resources.find((each) => each.status === "DEPLOYED");
      const status = (each) => (each.status !== "DEPLOYED" ? each.status : each === live ? "live" : "replaced");
      const choice = (each) =>
        link(`#revisions/${each.number}`, each === chosen, h("strong", {}, `Revision ${each.number}`), badge(status(each)), note(each));
      redraw(list, [resources, chosen?.id], () => (resources.length ? resources.map(choice) : h("p", { className: "empty hint" }, "No revisions yet.")));
      pane.hidden = !(chosen || number);
      log.hidden = !chosen;
      if (!chosen) return redraw(heading, [number], () => number && h("p", { className: "empty hint" }, `Revision ${visible(number)} was not found.`));

      const usual = ["QUEUED", "BUILDING", "BUILD_FAILED"].includes(chosen.status) ? "build" : "deploy";
      const kind = Object.hasOwn(LOGS, wantedLog) ? wantedLog : usual;
      const onclick = () => confirmRestore(`/v2/deployments/${view.id}/revisions/${chosen.id}/redeploy`, chosen.number);
      const logLink = (each) => link(`#revisions/${chosen.number}/${each}`, each === kind, LOGS[each]);
      redraw(heading, [chosen, kind, status(chosen)], () => [
        h(
          "div",
          { className: "tools" },
          h("h2", {}, `Revision ${chosen.number}`),
          badge(status(chosen)),
          h("nav", { className: "switch", ariaLabel: "Logs" }, Object.keys(LOGS).map(logLink)),
          chosen.restorable && status(chosen) === "replaced" && h("button", { className: "button", onclick }, "Roll back to this"),
        ),
        chosen.status_message && problem(chosen.status_message),
      ]);
      const path = `/revisions/${chosen.id}/${kind}_logs`;
      if (shown !== path) {
        [shown, follow] = [path, followLog(log, view, path)];
        reveal(list.querySelector("[aria-current]"), list);
      }
      await follow();
    });
  };
}

// Unlike scrollIntoView, this leaves the page where it is.
function reveal(choice, list) {
  const top = choice.offsetTop - list.scrollTop;
  if (top < 0 || top + choice.offsetHeight > list.clientHeight) list.scrollTop = choice.offsetTop - 5;
}

function note({ created_at, restores }) {
  return h("small", { className: "hint" }, when(created_at), restores && ` · restores ${restores}`);
}

function confirmRestore(path, number) {
  const [dialog, button, refusal] = ["restore-dialog", "restore", "restore-refusal"].map(byId);
  byId("restore-title").textContent = `Roll back to revision ${number}?`;
  refusal.hidden = true;
  button.onclick = async () => {
    button.disabled = true;
    try {
      location.hash = `revisions/${(await api("POST", path)).number}`;
      dialog.close();
    } catch (error) {
      Object.assign(refusal, { textContent: error.message, hidden: false });
    }
    button.disabled = false;
  };
  dialog.showModal();
}
