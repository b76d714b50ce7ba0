// A chart of percentages over time.

import { h } from "./dom.js";

/** Samples come every 5 s. Across a longer gap nothing is known, so no line is drawn. */
const GAP = 20_000;

/**
 * @typedef {{time: number, percent: number}} Point
 * @typedef {{start: number, end: number, pointed: number | undefined, point: (time?: number) => void}} Axis
 */

/** @param {Point[]} points @param {(time: number) => number} x @param {number} series */
function trace(points, x, series) {
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((point, at) => {
    if (point.time - (points[at - 1]?.time ?? -Infinity) > GAP) runs.push([]);
    runs.at(-1)?.push(point);
  });
  let [line, area] = ["", ""];
  for (const run of runs) {
    const steps = run.map(({ time, percent }) => `${x(time).toFixed(2)} ${(100 - percent).toFixed(1)}`).join("L");
    // `h0` makes a dot of a lone sample.
    line += `M${steps}h0`;
    area += `M${steps}V100H${x(run[0]?.time ?? 0).toFixed(2)}z`;
  }
  const name = series === 0 ? "first" : "second";
  return [series === 0 && h("path.area", { d: area }), h("path.line", { class: name, d: line })];
}

/** @param {string} label @param {Point[][]} series One or two. @param {Axis} axis */
export function chart(label, series, { start, end, pointed, point }) {
  /** @param {number} time */
  const x = (time) => (100 * (time - start)) / (end - start);
  /** @param {PointerEvent} event */
  const onpointermove = ({ currentTarget, clientX }) => {
    const { left, width } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
    point(start + ((clientX - left) / width) * (end - start));
  };
  const drawing = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h("div.chart", {},
    h("div.scale", { "aria-hidden": "true" }, ["100%", "50%", "0"].map((mark) => h("span", {}, mark))),
    h("svg", { ...drawing, onpointermove, onpointerleave: () => point() },
      h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      series.map((points, at) => trace(points, x, at)),
      pointed !== undefined && h("path.cursor", { d: `M${x(pointed)} 0V100` })),
    h("div.spread.times", { "aria-hidden": "true" },
      h("span", {}, `${Math.round((end - start) / 60_000)} min ago`), h("span", {}, "now")));
}
