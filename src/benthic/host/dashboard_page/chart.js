// A bar chart over time. Its axis starts at zero, and the pointer or the arrow keys read out each bar.

import { fill, h } from "/_mda/dom.js";
import { styled } from "./parts.js";

const MOVES = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity };

// The least round number at or above the value whose half is round too.
export function axisTop(value, least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, least)));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= Math.max(value, least));
}

// `measure` has a title, `series` of {name, tone, of(row)} from back to front, `format` and `least` for the axis,
// and `tell(row)`. It may have `isUnknown(row)`. Returns the element, and the function that draws periods in it.
export function chart(measure) {
  const [figure, readout] = [h("strong", { className: "figure" }), h("p", { className: "readout hint", ariaHidden: "true" })];
  const [axis, dates] = ["axis", "dates"].map((className) => h("div", { className, ariaHidden: "true" }));
  const plot = h("div", { className: "plot", tabIndex: 0, role: "slider", ariaLabel: `${measure.title} over time`, ariaValueMin: 0 });
  const [note, legend] = [h("p", { className: "blank hint" }), h("span", { className: "legend hint" })];
  const head = h("div", { className: "chart-head" }, h("h3", {}, measure.title), legend);
  const element = h("div", { className: "panel chart" }, head, figure, readout, h("div", { className: "frame" }, axis, plot, note, dates));
  let [periods, caption, chosen] = [[], "", null];

  function point(index) {
    chosen = index === null ? null : Math.max(0, Math.min(index, periods.length - 1));
    const at = chosen ?? periods.length - 1;
    const words = `${periods[at].name}: ${periods[at].row ? measure.tell(periods[at].row) : "no runs on record"}`;
    Object.assign(plot, { ariaValueMax: periods.length - 1, ariaValueNow: at, ariaValueText: words });
    readout.textContent = chosen === null ? caption : words;
    [...plot.children].forEach((bar, each) => bar.classList.toggle("chosen", each === chosen));
  }

  plot.onpointermove = plot.onpointerdown = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    point(Math.floor(((clientX - left) / width) * periods.length));
  };
  plot.onpointerleave = () => document.activeElement !== plot && point(null);
  plot.onblur = () => point(null);
  plot.onfocus = () => point(chosen ?? Infinity);
  plot.onkeydown = (event) => {
    if (!(event.key in MOVES) || event.altKey || event.metaKey) return;
    event.preventDefault();
    point(chosen + MOVES[event.key]);
  };

  function draw(latest) {
    periods = latest;
    const rows = periods.map(({ row }) => row).filter(Boolean);
    const highest = Math.max(0, ...rows.flatMap((row) => measure.series.map(({ of }) => of(row) ?? 0)));
    const top = axisTop(highest, measure.least);
    const part = (row) => (each) => each.of(row) > 0 && styled(h("i", { className: each.tone }), { height: `${(each.of(row) / top) * 100}%` });
    const bar = ({ row }) => h("div", { className: row && measure.isUnknown?.(row) ? "unknown" : "" }, row && measure.series.map(part(row)));
    const key = ({ name, tone }) => h("span", {}, h("i", { className: tone }), name);
    const keys = [...measure.series.filter(({ name }) => name), ...(rows.some((row) => measure.isUnknown?.(row)) ? [{ name: "no price", tone: "unknown" }] : [])];
    let blank;
    [figure.textContent, caption, blank] = rows.length ? measure.sumUp(rows) : ["–", "", "No runs on record"];
    Object.assign(note, { textContent: blank, hidden: highest > 0 || !blank });
    fill(legend, keys.map(key));
    fill(axis, highest ? [top, top / 2, 0].map((value) => h("span", {}, value ? measure.format(value) : "0")) : []);
    fill(plot, periods.map(bar));
    fill(dates, [periods[0], periods[Math.floor(periods.length / 2)], periods.at(-1)].map(({ tick }) => h("span", {}, tick)));
    point(chosen);
  }
  return { element, draw };
}
