// A job's logs, with their filter.

import { h, make, render } from "./dom.js";
import { bytes, counted, number, sentence } from "./format.js";
import { icon } from "./icons.js";
import { LogStore, MOST_CHARACTERS, MOST_LINES } from "./log-store.js";
import { followLog } from "./log-stream.js";
import { LogView } from "./log-view.js";
import { badge, button, card, code } from "./parts.js";

/** @import {Phase} from "./log-stream.js" */
/** @import {Tone} from "./states.js" */

/** @type {Record<Phase, Tone>} */
const TONES = { connecting: "wait", live: "busy", reconnecting: "warn", ended: "idle" };
const LONGEST_LABEL = 18;

/** @param {string} all @param {string[]} values */
const options = (all, values) => [
  h("option", { value: "" }, all),
  values.map((value) => h("option", { key: value, value }, value)),
];

/** @param {string} job @param {AbortSignal} signal @param {() => void} ended */
export function logPanel(job, signal, ended) {
  const [root, store] = [make("div"), new LogStore()];
  const view = new LogView(store, changed);
  const text = make("input", { type: "search", placeholder: "Filter", "aria-label": "Filter by text" });
  text.addEventListener("input", filter);
  const op = make("select", { "aria-label": "Filter by op", onchange: filter });
  const stream = make("select", { "aria-label": "Filter by stream", onchange: filter },
    options("All streams", ["stdout", "stderr", "nodeerr"]));
  /** @type {Phase} */
  let phase = "connecting";
  let [isDue, isFilterDue] = [false, false];

  function filter() {
    isFilterDue = true;
    changed();
  }

  /** However many lines or keys come, the work is done once for each frame. */
  function changed() {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      if (isFilterDue) {
        store.setFilter({ text: text.value, op: op.value, stream: stream.value });
        view.rewind();
      }
      isDue = isFilterDue = false;
      view.draw();
      draw();
    });
  }

  function toggleFollowing() {
    if (view.isFollowing) view.isFollowing = false;
    else view.follow();
    changed();
  }

  function draw() {
    const { lines, shown, count, isFiltered } = store;
    const silence = phase === "ended" ? "The job printed nothing." : "No output yet.";
    const dropped = count > lines.length && ` · ${number(count - lines.length)} older ones dropped`;
    render(root, card("Logs", badge({ word: sentence(phase), tone: TONES[phase] }),
      h("div.filters", {}, text, op, stream,
        button([icon("down"), "Follow"], toggleFollowing, { "aria-pressed": String(view.isFollowing) })),
      h("div.log-frame", {}, view.root,
        shown.length === 0 && h("p.log-empty", {}, count > 0 ? "No line matches the filter." : silence)),
      h("div.card-foot", {},
        h("span.log-count", {}, isFiltered && `${number(shown.length)} of `, counted(lines.length, "line"), dropped),
        h("span", {}, `Keeps up to ${number(MOST_LINES)} lines and ${bytes(MOST_CHARACTERS)}; `,
          code("berth logs"), " has all."))));
  }

  void followLog(job, signal, (entry) => {
    store.add(entry);
    changed();
  }, (next) => {
    phase = next;
    changed();
    if (next === "ended") ended();
  });
  draw();
  return {
    root,
    /** @param {string[]} ids */
    setOps(ids) {
      render(op, options("All ops", ids));
      root.style.setProperty("--op", `${Math.min(LONGEST_LABEL, Math.max(0, ...ids.map((id) => id.length)))}ch`);
    },
  };
}
