// A job's page, and the orders that can be given there.

import { Action } from "./action.js";
import { get, path, post, statusOf } from "./api.js";
import { ask } from "./dialog.js";
import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { duration, moment } from "./format.js";
import { graph } from "./graph.js";
import { icon } from "./icons.js";
import { downloads, endpoints, results, troubles } from "./job-details.js";
import { logPanel } from "./log-panel.js";
import { badge, button, code, empty, heading, loaded, notice } from "./parts.js";
import { jobState } from "./states.js";
import { timeline } from "./timeline.js";

/** @import {Page, Progress} from "./types.js" */

/** @param {Progress} job */
function facts(job) {
  const isQueued = job.status === "init";
  const time = duration((job.endTime ?? job.now) - job.startTime);
  return h("span.facts", {},
    h("span", { role: "status" }, badge(jobState(job))),
    h("span", {}, `${isQueued ? "Submitted" : "Started"} ${moment(job.startTime)}`),
    h("span", {}, job.endTime === null ? `${time} so far` : `Took ${time}`),
    h("span", {}, `Called ${job.name}`),
    h("span", {}, `From ${job.source}`));
}

/** @param {Page} page @param {string} id */
export function jobPage({ root, signal }, id) {
  /** @type {Feed<Progress>} */
  const feed = new Feed(signal, (round) => get(path`/jobs/${id}/progress`, round),
    (job) => (job.outcome ? 60_000 : 1000), draw);
  const action = new Action(draw);
  /** @type {ReturnType<typeof logPanel> | undefined} */
  let logs;

  async function stop() {
    const body = "Its containers are asked to end, and ops that have not started never will.";
    if (!(await ask({ title: "Stop this job?", body, verb: "Stop the job", signal }))) return;
    await action.run("The job was not stopped", async () => {
      await post(path`/jobs/${id}/stop`);
      feed.refresh();
    });
  }

  /** @param {string} group @param {string} [op] */
  async function restart(group, op) {
    const what = op === undefined ? `the group “${group}”` : `“${op}”`;
    const body = "What runs now is stopped, and runs again in new containers. Volumes and logs are kept.";
    if (!(await ask({ title: `Restart ${what}?`, body, verb: "Restart", signal }))) return;
    await action.run("Nothing was restarted", async () => {
      await post(`${path`/job/${id}/group/${group}`}${op === undefined ? "" : path`/operation/${op}`}/restart`);
      feed.refresh();
      return `Asked ${what} to restart.`;
    });
  }

  const runAgain = () => action.run("The job was not submitted again", async () => {
    const made = await post(path`/jobs/${id}/rerun`);
    if (!signal.aborted) location.hash = path`#/jobs/${made.id}`;
  });

  /** @param {Progress} job */
  function view(job) {
    logs ??= logPanel(id, signal, () => feed.refresh());
    logs.setOps(job.ops.map((op) => op.operationId));
    const aside = [downloads(job), endpoints(job), results(job)];
    return [
      !job.isDaemons && notice("info", "This job was started by ", code("berth run"), " or ", code("berth work"),
        ". The daemon has no definition of it, so it cannot be steered or run again here.",
        !job.outcome && [" To end it, run ", code(`berth stop ${id}`), "."]),
      job.waitingFor && notice("info", `This job waits for ${job.waitingFor}.`),
      troubles(job),
      graph(job, job.isDaemons && !job.outcome ? restart : undefined),
      h("div.columns", { class: !aside.some(Boolean) && "single" },
        timeline(job), aside.some(Boolean) && h("div.stack", {}, aside)),
      logs.root,
    ];
  }

  function draw() {
    const isUnknown = statusOf(feed.error) === 404;
    const job = isUnknown ? undefined : feed.value;
    const isOff = action.isBusy;
    const order = job?.isDaemons && (job.outcome
      ? button([icon("restart"), "Run again"], runAgain, { isOff, key: "again" })
      : button([icon("stop"), "Stop"], stop, { isOff, key: "stop", class: "danger" }));
    const unknown = empty("info", "This node has no such job", "Old jobs are deleted after a while. ",
      h("a", { href: "#/" }, "See the recent ones"), ".");
    render(root,
      heading(["Job ", h("span.job-id", {}, id)], job && facts(job), order),
      action.outcome(),
      isUnknown ? h("div.card", {}, unknown) : loaded(feed, view));
  }
  draw();
}
