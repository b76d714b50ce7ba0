// The doctor's verdicts.

import { Action } from "./action.js";
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { counted } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, card, loaded, prose, when } from "./parts.js";

/** @import {State} from "./states.js" */
/** @import {Check, Diagnosis} from "./types.js" */

/** @type {Record<Diagnosis["fitness"], State>} */
const FITNESS = {
  fit: { word: "Fit for jobs", tone: "good" },
  reduced: { word: "Fit for some jobs", tone: "warn" },
  unfit: { word: "Unfit for jobs", tone: "bad" },
};
/** @type {Record<Check["status"], State>} */
const VERDICTS = {
  ok: { word: "Passed", tone: "good" },
  fail: { word: "Failed", tone: "bad" },
  skip: { word: "Skipped", tone: "idle" },
  info: { word: "Note", tone: "info" },
};

/** @param {Check} check */
function item({ name, title, status, detail, fix }) {
  const { word, tone } = VERDICTS[status];
  return h("li.check", { key: name, class: tone }, icon(tone), h("div", {},
    h("div.spread", {}, h("strong.check-title", {}, title), h("span.verdict", {}, word)),
    h("p.muted", {}, prose(detail)),
    fix && h("p.fix", {}, status === "fail" && h("strong", {}, "Fix: "), prose(fix))));
}

/** @param {Diagnosis} diagnosis */
function view({ checks, checkedAt, fitness }) {
  /** @param {Check["status"]} status */
  const only = (status) => checks.filter((check) => check.status === status).map(item);
  const passed = only("ok");
  return [
    h("div.spread.summary", {}, badge(FITNESS[fitness]), h("span.muted", {}, "Checked ", when(checkedAt))),
    h("ul", {}, only("fail"), only("skip"), only("info")),
    passed.length > 0 && h("details.passed", {},
      h("summary", {}, `${counted(passed.length, "check")} passed`),
      h("ul", {}, passed)),
  ];
}

/** @param {AbortSignal} signal @param {() => void} changed */
export function doctorPanel(signal, changed) {
  /** @type {Feed<Diagnosis>} */
  const feed = new Feed(signal, (round) => get("/node/doctor", round), 30_000, changed);
  const action = new Action(changed);
  const check = () => action.run("The checks did not run", async () => {
    feed.value = await post("/node/doctor", { signal });
    feed.refresh();
  });
  return () => card("Doctor",
    button([icon("restart"), action.isBusy ? "Checking…" : "Check again"], check, { isOff: action.isBusy }),
    action.outcome(),
    loaded(feed, view));
}
