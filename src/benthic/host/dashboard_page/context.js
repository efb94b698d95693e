// The instructions, skills and shared memory that the live revision sees.

import { fill, h, visible } from "/_mda/dom.js";
import { query } from "./data.js";
import { hint, link, redraw } from "./parts.js";

export function context(element) {
  const list = h("nav", { className: "panel choices files", ariaLabel: "Files" });
  const pane = h("div", { className: "panel pane" });
  fill(element, [h("div", { className: "split" }, list, pane)]);

  async function draw({ get, chosen: parts }) {
    const { commit, files } = await get("/context");
    const wanted = parts.join("/");
    const chosen = wanted ? files.find(({ path }) => path === wanted) : files[0];
    const choice = (file) =>
      link(`#context/${encodeURIComponent(file.path)}`, file === chosen, h("code", {}, visible(file.path)), size(file.size));
    const none = commit ? "No files." : "No files: no revision of a managed project is live.";
    redraw(list, [files, chosen?.path, none], () => (files.length ? files.map(choice) : h("p", { className: "empty hint" }, none)));
    pane.hidden = !(chosen || wanted);
    if (!chosen) return redraw(pane, wanted, () => h("p", { className: "empty hint" }, `The file ${visible(wanted)} was not found.`));

    const { content = "", cut } = await get(`/context${query({ path: chosen.path })}`);
    const origin = /^(instructions\.md|skills\/)/.test(chosen.path) ? `as deployed, commit ${commit.slice(0, 8)}` : "as it is now";
    const text = { className: "text", tabIndex: 0, role: "region", ariaLabel: "The file's text" };
    redraw(pane, [chosen.path, content, origin], () => [
      h("div", { className: "tools" }, h("h2", {}, h("code", {}, visible(chosen.path))), hint(origin)),
      h("pre", text, visible(content), cut && "\n\n… The rest is too long to show."),
    ]);
  }
  return (view) => view.keepFresh(() => draw(view));
}

const size = (bytes) => hint(bytes < 1000 ? `${bytes} B` : `${(bytes / 1000).toFixed(1)} kB`);
