// The parts of a job's page that show only when the job has them.

import { h } from "./dom.js";
import { bytes, duration, number } from "./format.js";
import { badge, bar, card, notice, outward, prose } from "./parts.js";
import { stateOf } from "./states.js";

/** @import {Endpoint, Op, Progress, Transfer} from "./types.js" */

/** An op's matches may be 16 MiB. */
const [MOST_MATCHES, MOST_CHARACTERS] = [20, 1000];

/** @param {Op} op */
function errorsOf({ errors = [], outcome, exitCode, diagnostics }) {
  const messages = errors.map(({ message }) => message);
  if (outcome !== "failed") return messages;
  if (diagnostics?.state?.OOMKilled) messages.push("It ran out of memory.");
  return messages.length > 0 ? messages : [`It exited with code ${exitCode}.`];
}

/** @param {Progress} job */
export function troubles(job) {
  /** @param {(op: Op) => string[]} messagesOf */
  const items = (messagesOf) => job.ops.flatMap((op) =>
    messagesOf(op).map((text) => h("li", {}, h("strong", {}, op.operationId), ": ", prose(text))));
  const errors = [...(job.errors ?? []).map((text) => h("li", {}, prose(text))), ...items(errorsOf)];
  const warnings = items((op) => op.warnings ?? []);
  return [
    errors.length > 0 && notice("bad", h("ul.troubles", { "aria-label": "Errors" }, errors)),
    warnings.length > 0 && notice("warn", h("ul.troubles", { "aria-label": "Warnings" }, warnings)),
  ];
}

/** @param {Transfer} transfer */
function download({ op, name, activity, doneBytes, totalBytes, bytesPerSecond, secondsLeft }) {
  const figures = [
    totalBytes ? `${bytes(doneBytes)} of ${bytes(totalBytes)}` : doneBytes > 0 && bytes(doneBytes),
    bytesPerSecond && `${bytes(bytesPerSecond)}/s`,
    secondsLeft && `${duration(secondsLeft * 1000)} left`,
  ];
  return h("li", { key: JSON.stringify([op, name]) },
    h("div.spread", {}, h("strong.clipped", { title: name }, name), h("span.muted.clipped", {}, op)),
    bar(name, totalBytes ? doneBytes / totalBytes : null),
    h("p.muted", {}, [activity, ...figures].filter(Boolean).join(" · ")));
}

/** @param {Progress} job */
export function downloads({ transfers }) {
  return transfers.length > 0 && card("Downloads", null, h("ul.items", {}, transfers.map(download)));
}

/** @param {Endpoint} endpoint */
function endpoint({ opID, port, url, status, reason }) {
  const note = reason ? `Last probe: ${reason}` : status === "UNKNOWN" && "It has no health check.";
  return h("li", { key: url },
    h("div.spread", {},
      h("span.clipped", {}, h("strong", {}, opID), h("span.muted", {}, ` · port ${port}`)),
      badge(stateOf(status.toLowerCase()))),
    outward(url),
    note && h("p.muted", {}, note));
}

/** @param {Progress} job */
export function endpoints({ endpoints: all }) {
  return all.length > 0 && card("Endpoints", null, h("ul.items", {}, all.map(endpoint)));
}

/** @param {unknown} found A list of matches, why the pattern failed, or an object that a plugin has set. */
function matches(found) {
  if (typeof found === "string") return h("p.failure", {}, found);
  if (!Array.isArray(found)) return matches([found]);
  if (found.length === 0) return h("p.muted", {}, "No match");
  const texts = found.slice(-MOST_MATCHES).map((match) => (typeof match === "string" ? match : JSON.stringify(match)));
  const cut = texts.map((text) => (text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}…` : text));
  return [
    h("pre.matches", {}, cut.map((text) => text.trimEnd()).join("\n")),
    found.length > MOST_MATCHES && h("p.muted", {}, `The last ${MOST_MATCHES} of ${number(found.length)} matches`),
  ];
}

/** @param {Progress} job */
export function results({ ops }) {
  const items = ops.flatMap(({ operationId, results: named }) => Object.entries(named ?? {}).map(([name, found]) =>
    h("li", { key: JSON.stringify([operationId, name]) },
      h("div.spread", {}, h("strong.clipped", { title: name }, name), h("span.muted.clipped", {}, operationId)),
      matches(found))));
  return items.length > 0 && card("Results", null, h("ul.items", {}, items));
}
