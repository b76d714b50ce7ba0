// The word and the colour for each state of a job or an op.

import { sentence } from "./format.js";

/** @import {Job, Op} from "./types.js" */
/** @typedef {"good" | "bad" | "warn" | "busy" | "wait" | "idle" | "info"} Tone */
/** @typedef {{word: string, tone: Tone}} State */

/** @type {Map<string, Tone>} */
const TONES = new Map();
for (const [tone, words] of Object.entries({
  good: "succeeded finished online on",
  bad: "failed validation-error logistics-error broken",
  warn: "expired offline conflict stopping restarting terminating",
  busy: "running starting provisioning resuming",
  wait: "queued waiting waiting-for-job-definition waiting-for-result",
})) {
  for (const word of words.split(" ")) TONES.set(word, /** @type {Tone} */ (tone));
}

/** Any of the API's words, even one that is newer than this page. @param {string} word @returns {State} */
export const stateOf = (word) => ({ word: sentence(word), tone: TONES.get(word) ?? "idle" });

/** @param {Job} job */
export function jobState({ status, outcome, waitingFor }) {
  // These statuses say more than the outcome does.
  if (status.endsWith("-error") || status.startsWith("waiting-")) return stateOf(status);
  return stateOf(outcome ?? (status === "init" ? (waitingFor ? "waiting" : "queued") : status));
}

/** @param {Op} op */
export function opState({ status, outcome, progress }) {
  const isBusy = ["starting", "running", "restarting", "stopping"].includes(progress ?? "");
  const word = isBusy ? progress : (outcome ?? progress);
  return stateOf((word ?? status) === "init" ? "waiting" : (word ?? status));
}
