// The node's jobs, a page at a time.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { duration } from "./format.js";
import { badge, button, card, code, empty, loaded, table, when } from "./parts.js";
import { jobState } from "./states.js";

/** @import {Job} from "./types.js" */

const PAGE = 10;

/** @param {Job} job */
function row(job) {
  const { id, name, source, owner, isOperators, status, startTime, endTime } = job;
  return {
    key: id,
    cells: [
      h("a.mono.nowrap", { href: path`#/jobs/${id}`, title: id }, id.slice(0, 12)),
      badge(jobState(job)),
      h("span.clipped", { title: source }, name),
      h("span.clipped", { title: owner ?? "" }, isOperators ? "operator" : owner?.slice(0, 12)),
      status === "init" ? "–" : when(startTime),
      status === "init" ? "–" : duration((endTime ?? Date.now()) - startTime),
    ],
  };
}

/** @param {AbortSignal} signal @param {() => void} changed */
export function jobList(signal, changed) {
  /** The last job of each newer page. @type {string[]} */
  let trail = [];
  /** @type {Feed<{jobs: Job[], trail: string[]}>} */
  const feed = new Feed(signal, async (round) => {
    const before = trail.at(-1);
    // One more than is shown tells whether there are older ones.
    return { trail, jobs: await get(`/jobs?limit=${PAGE + 1}${before ? path`&before=${before}` : ""}`, round) };
  }, 2000, changed);
  /** @param {string[]} next */
  const turn = (next) => {
    trail = next;
    feed.refresh();
  };
  /** @param {{jobs: Job[], trail: string[]}} page */
  const view = ({ jobs, trail: newer }) => {
    const shown = jobs.slice(0, PAGE);
    const none = newer.length > 0
      ? empty("info", "No older jobs")
      : empty("plus", "No jobs yet", h("a", { href: "#/submit" }, "Paste one"), ", or run ", code("berth submit"), ".");
    return [
      shown.length > 0 ? table(["Job", "State", "Name", "Owner", "Started", ">Time"], shown.map(row)) : none,
      (newer.length > 0 || jobs.length > PAGE) && h("div.card-foot", {},
        h("span", { role: "status" }, `Page ${newer.length + 1}`),
        h("div.actions", {},
          button("Newer", () => turn(newer.slice(0, -1)), { isOff: newer.length === 0 }),
          button("Older", () => turn([...newer, shown.at(-1)?.id ?? ""]), { isOff: jobs.length <= PAGE }))),
    ];
  };
  return () => card("Recent jobs", null, loaded(feed, view));
}
