// Where a job's time went: a row for each op, with a bar for each span.

import { h } from "./dom.js";
import { duration, sentence } from "./format.js";
import { card, empty } from "./parts.js";

/** @import {Progress, Span} from "./types.js" */
/** @typedef {Span & {end: number, isOpen: boolean}} Closed */

const NAMES = new Map([["gpus", "Wait for GPUs"], ["first-healthy", "First healthy probe"]]);
/** An op that restarts without end has spans without end. Its totals still count them all. */
const MOST_BARS = 200;

/** @param {string} phase */
const nameOf = (phase) => NAMES.get(phase) ?? sentence(phase);

/** Time in which several spans ran counts once. @param {Closed[]} spans In the order of their starts. */
function covered(spans) {
  let [total, reached] = [0, -Infinity];
  for (const { start, end } of spans) {
    total += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  return total;
}

/** Phases that overlap get lanes of their own. @param {Closed[]} spans In the order of their starts. */
function lanesOf(spans) {
  /** @type {{last: Closed, spans: Closed[]}[]} */
  const lanes = [];
  for (const span of spans) {
    const lane = lanes.find(({ last }) => last.end <= span.start || last.phase === span.phase);
    lane?.spans.push(span);
    if (!lane) lanes.push({ last: span, spans: [span] });
    else if (span.end >= lane.last.end) lane.last = span;
  }
  return lanes.map((lane) => lane.spans);
}

/** @param {string | null} op @param {Closed[]} spans @param {number} zero @param {number} length */
function row(op, spans, zero, length) {
  /** @param {Closed} span */
  const bar = ({ phase, detail, start, end }) => h("span.span", {
    "data-phase": phase,
    title: `${nameOf(phase)}: ${duration(end - start)}${detail ? ` (${detail})` : ""}`,
    style: { left: `${(100 * (start - zero)) / length}%`, width: `${(100 * (end - start)) / length}%` },
  });
  const totals = [...Map.groupBy(spans, (span) => span.phase)].map(([phase, same]) =>
    h("span.key", { "data-phase": phase }, `${nameOf(phase)} `,
      h("b", {}, duration(covered(same))), same.some((span) => span.isOpen) && " so far"));
  return h("li", { key: JSON.stringify(op) },
    op === null ? h("span.muted", {}, "Whole job") : h("strong.clipped", { title: op }, op),
    h("div", {},
      h("div.track", { "aria-hidden": "true" },
        lanesOf(spans.slice(-MOST_BARS)).map((lane) => h("div.lane", {}, lane.map(bar)))),
      h("div.legend", {}, totals)));
}

/** @param {Progress} job */
export function timeline(job) {
  if (job.timeline.length === 0) return card("Timeline", null, empty("wait", "Nothing has been timed"));
  const now = job.endTime ?? job.now;
  const spans = job.timeline
    .map((span) => ({ ...span, end: Math.max(span.start, span.end ?? now), isOpen: span.end === null }))
    .toSorted((a, b) => a.start - b.start);
  const zero = spans[0]?.start ?? now;
  const length = Math.max(1, spans.reduce((last, { end }) => Math.max(last, end), now) - zero);
  const byOp = Map.groupBy(spans, (span) => span.op);
  const rows = [null, ...job.ops.map((op) => op.operationId)].map((op) => {
    const own = byOp.get(op);
    return own && row(op, own, zero, length);
  });
  return card("Timeline", null, h("div.timeline", {},
    h("div.spread.ruler", { "aria-hidden": "true" },
      ["0", duration(length / 2), duration(length)].map((mark) => h("span", {}, mark))),
    h("ul", {}, rows)));
}
