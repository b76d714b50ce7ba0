// Charts of the machine's GPUs, CPU and memory.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h, make, render } from "./dom.js";
import { Feed } from "./feed.js";
import { bytes, clock } from "./format.js";
import { empty, loaded } from "./parts.js";

/** @import {Axis} from "./chart.js" */
/** @import {Child} from "./dom.js" */
/** @import {Memory, Sample} from "./types.js" */

const MINUTE = 60_000;
/** The charts widen as the daemon gathers more. */
const WINDOWS = [1, 5, 15, 30, 60].map((minutes) => minutes * MINUTE);
const HOUR = 60 * MINUTE;

/** @param {Memory} memory */
const share = ({ memoryUsed, memoryTotal }) => (memoryTotal ? (100 * memoryUsed) / memoryTotal : 0);
/** @param {Memory} memory */
const amount = ({ memoryUsed, memoryTotal }) => `${bytes(memoryUsed)} of ${bytes(memoryTotal)}`;
/** @param {number | null} value */
const percent = (value) => (value === null ? "–" : `${Math.round(value)}%`);

/** @param {string} title @param {string} value @param {Child} note @param {Child} content */
function gauge(title, value, note, content) {
  return h("section.card.gauge", { "aria-label": title },
    h("div.spread", {}, h("h2.clipped", { title }, title), h("span.reading", {}, value)),
    h("p.muted.legend", {}, note),
    content);
}

/** @param {Sample[]} samples @param {Sample} shown @param {Axis} axis */
function gauges(samples, shown, axis) {
  /** @param {(sample: Sample) => number | null | undefined} read */
  const series = (read) => samples.flatMap((sample) => {
    const value = read(sample);
    return typeof value === "number" ? [{ time: sample.time, percent: Math.min(100, value) }] : [];
  });
  const at = axis.pointed === undefined ? "" : ` at ${clock(shown.time)}`;
  const gpus = shown.gpus.map((gpu, index) => {
    /** @param {Sample} sample */
    const same = (sample) => sample.gpus.find(({ uuid }) => uuid === gpu.uuid);
    const memory = series((sample) => {
      const found = same(sample);
      return found && share(found);
    });
    return gauge(`GPU ${index} · ${gpu.name}`, percent(gpu.percent),
      [h("span.key.first", {}, "Busy"), h("span.key.second", {}, amount(gpu), at)],
      chart(`Load and memory of GPU ${index} over time`, [series((sample) => same(sample)?.percent), memory], axis));
  });
  const none = empty("info", "No GPU", "This node has no NVIDIA GPU for its jobs.");
  return h("div.gauges", { class: gpus.length % 4 === 2 && "even" },
    gpus.length > 0 ? gpus : h("section.card.gauge", { "aria-label": "GPU" }, h("h2", {}, "GPU"), none),
    gauge("CPU", percent(shown.cpuPercent), `All cores${at}`,
      chart("CPU load over time", [series((sample) => sample.cpuPercent)], axis)),
    gauge("Memory", percent(share(shown)), amount(shown) + at,
      chart("Memory in use over time", [series(share)], axis)));
}

/** It draws itself, since the pointer changes it far more often than the rest of the page.
 * @param {AbortSignal} signal */
export function usagePanel(signal) {
  const root = make("div");
  /** @type {number | undefined} */
  let pointed;
  /** @type {Feed<Sample[]>} */
  const feed = new Feed(signal, async (round, known = []) => {
    const since = known.at(-1)?.time ?? 0;
    /** @type {Sample[]} */
    const fresh = await get(`/node/usage?since=${since}`, round);
    const all = [...known, ...fresh.filter(({ time }) => time > since)];
    return all.filter(({ time }) => time >= (all.at(-1)?.time ?? 0) - HOUR);
  }, (samples) => (samples.length > 0 ? 5000 : 1000), draw);
  /** @param {number} [time] */
  const point = (time) => {
    pointed = time;
    draw();
  };
  /** @param {Sample[]} samples */
  const view = (samples) => {
    const [first, last] = [samples[0], samples.at(-1)];
    if (!first || !last) return h("p.loading", {}, "Taking the first sample…");
    const start = last.time - (WINDOWS.find((width) => width >= last.time - first.time) ?? HOUR);
    const shown = samples.find(({ time }) => time >= (pointed ?? Infinity) - 2500) ?? last;
    return gauges(samples, shown, { start, end: last.time, pointed: pointed && shown.time, point });
  };
  function draw() {
    render(root, loaded(feed, view));
  }
  draw();
  return root;
}
