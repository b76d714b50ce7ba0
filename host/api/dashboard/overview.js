// The overview: the node's state, its load, its jobs and the doctor's verdicts.

import { get } from "./api.js";
import { doctorPanel } from "./doctor.js";
import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { duration, moment, number, sentence } from "./format.js";
import { icon } from "./icons.js";
import { jobList } from "./job-list.js";
import { bar, heading, loaded, tile } from "./parts.js";
import { usagePanel } from "./usage.js";

/** @import {Page, Status} from "./types.js" */

/** @param {Status} status */
function tiles({ running, slots, queued, waiting, engine, startedAt, version }) {
  return h("div.tiles", {},
    tile("Slots", [number(running), h("small", {}, ` of ${number(slots)} in use`)], bar("In use", running / slots)),
    tile("Queue", [number(queued + waiting), h("small", {}, " waiting")], "Jobs start in order"),
    tile("Engine", sentence(engine.kind), h("span.clipped", { title: engine.address }, engine.address)),
    tile("Uptime", h("span", { title: `Since ${moment(startedAt)}` }, duration(Date.now() - startedAt)),
      `Berth ${version}`));
}

/** @param {Page} page */
export function overviewPage({ root, signal }) {
  /** @type {Feed<Status>} */
  const status = new Feed(signal, (round) => get("/node/status", round), 2000, draw);
  const usage = usagePanel(signal);
  const jobs = jobList(signal, draw);
  /** @type {ReturnType<typeof doctorPanel> | undefined} */
  let doctor;
  function draw() {
    if (status.value?.admin) doctor ??= doctorPanel(signal, draw);
    render(root,
      heading("Overview", status.value ? ["Node ", h("span.mono", {}, status.value.address)] : "Node",
        h("a.button.primary", { href: "#/submit" }, icon("plus"), "Submit a job")),
      loaded(status, tiles),
      usage,
      h("div.columns", { class: !doctor && "single" }, jobs(), doctor?.()));
  }
  draw();
}
