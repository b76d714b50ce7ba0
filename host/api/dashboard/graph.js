// A job's ops: its groups in their order, and within each, an op to the right of those that it waits for.

import { h } from "./dom.js";
import { duration } from "./format.js";
import { icon } from "./icons.js";
import { button, card, empty } from "./parts.js";
import { opState } from "./states.js";

/** @import {Op, Progress} from "./types.js" */
/** @typedef {(group: string, op?: string) => void} Restart */

const [WIDTH, HEIGHT, ACROSS, DOWN] = [176, 72, 36, 12];

/** The corner of each op of a group, in pixels. @param {Op[]} ops */
function layOut(ops) {
  const byId = new Map(ops.map((op) => [op.operationId, op]));
  /** @type {Map<string, number>} */
  const depths = new Map();
  /** @param {string} id @returns {number} */
  const depthOf = (id) => {
    const op = byId.get(id);
    if (op && !depths.has(id)) depths.set(id, 0).set(id, 1 + Math.max(-1, ...op.dependsOn.map(depthOf)));
    return depths.get(id) ?? -1;
  };
  /** @type {number[]} */
  const filled = [];
  return new Map(ops.map(({ operationId }) => {
    const column = depthOf(operationId);
    const row = filled[column] ?? 0;
    filled[column] = row + 1;
    return [operationId, { x: column * (WIDTH + ACROSS), y: row * (HEIGHT + DOWN) }];
  }));
}

/** One that passes other columns runs in the gap below its row, so that no op hides it.
 * @param {{x: number, y: number}} from @param {{x: number, y: number}} to */
function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2];
  const [bend, lane] = [ACROSS / 2, from.y + HEIGHT + DOWN / 2];
  /** @param {number} x @param {number} startY @param {number} endY */
  const curve = (x, startY, endY) => `C${x} ${startY} ${x} ${endY} ${x + bend - 8} ${endY}`;
  const line = to.x - x1 > ACROSS
    ? `${curve(x1 + bend, y1, lane)}H${to.x - ACROSS}${curve(to.x - bend, lane, y2)}`
    : curve(x1 + bend, y1, y2);
  return `M${x1} ${y1}${line}H${x2}m-4 -4l4 4l-4 4`;
}

/** @param {string} label @param {() => void} action */
const restartButton = (label, action) =>
  button(icon("restart"), action, { class: "quiet small", "aria-label": label, title: label });

/** @param {Op} op @param {{x: number, y: number} | undefined} place @param {number} now @param {Restart} [restart] */
function node(op, place, now, restart) {
  const { operationId: id, startTime, endTime, exitCode, dependsOn } = op;
  const { word, tone } = opState(op);
  const style = { left: `${place?.x}px`, top: `${place?.y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  return h("li.op", { key: id, class: tone, style },
    h("div.spread", {},
      h("strong.clipped", { title: id }, id),
      restart && restartButton(`Restart ${id}`, () => restart(op.group, id))),
    h("div.op-type.clipped", {}, exitCode ? `Exit code ${exitCode}` : op.type),
    h("div.spread", {},
      h("span.op-state", {}, icon(tone), word),
      startTime !== null && h("span.op-time", {}, duration((endTime ?? now) - startTime))),
    dependsOn.length > 0 && h("span.unseen", {}, `Waits for ${dependsOn.join(", ")}`));
}

/** @param {string} name @param {Op[]} ops @param {Progress} job @param {Restart} [restart] */
function group(name, ops, job, restart) {
  const places = layOut(ops);
  const corners = [...places.values()];
  const width = Math.max(...corners.map(({ x }) => x)) + WIDTH;
  const height = Math.max(...corners.map(({ y }) => y)) + HEIGHT;
  const edges = ops.flatMap((op) => op.dependsOn.flatMap((id) => {
    const [from, to] = [places.get(id), places.get(op.operationId)];
    return from && to ? [edge(from, to)] : [];
  }));
  const isCurrent = name === job.currentGroup;
  const steer = isCurrent ? restart : undefined;
  return h("div.group", { class: isCurrent && "current" },
    h("div.spread.group-name", {},
      h("span.clipped", { title: name }, h("span.unseen", {}, "Group "), name, isCurrent && " · current"),
      steer && ops.length > 1 && restartButton(`Restart the group ${name}`, () => steer(name))),
    h("div.group-scroll", {}, h("div.group-ops", { style: { width: `${width}px`, height: `${height}px` } },
      edges.length > 0 && h("svg.edges", { width, height, "aria-hidden": "true" }, h("path", { d: edges.join("") })),
      h("ul", {}, ops.map((op) => node(op, places.get(op.operationId), job.endTime ?? job.now, steer))))));
}

/** @param {Progress} job @param {Restart} [restart] Absent if the job cannot be steered. */
export function graph(job, restart) {
  const groups = [...Map.groupBy(job.ops, (op) => op.group)];
  const ended = job.ops.filter((op) => op.outcome).length;
  if (groups.length === 0) return card("Ops", null, empty("info", job.outcome ? "No ops" : "No ops yet"));
  return card("Ops", h("span.muted", {}, `${ended} of ${job.ops.length} ended`),
    h("ol.graph", {}, groups.map(([name, ops], at) =>
      h("li", { key: name }, group(name, ops, job, restart), at < groups.length - 1 && icon("next")))));
}
