// The machines that are rented from clouds, and what they cost.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { money, number, sum } from "./format.js";
import { badge, card, code, empty, heading, loaded, outward, prose, table, tile, when } from "./parts.js";
import { stateOf } from "./states.js";

/** @import {Page, Worker} from "./types.js" */

/** A stopped worker's disk costs fractions of a cent. */
const RATE_DIGITS = 4;

/** Currencies are never converted. @param {Worker[]} workers @param {"hourlyRate" | "cost"} field */
function total(workers, field) {
  const digits = field === "cost" ? 2 : RATE_DIGITS;
  const costly = workers.filter((worker) => worker[field] > 0);
  return [...Map.groupBy(costly.length > 0 ? costly : workers.slice(0, 1), (worker) => worker.currency)]
    .map(([currency, same]) => money(sum(same.map((worker) => worker[field])), currency, digits))
    .join(" + ");
}

/** @param {Worker} worker */
function row(worker) {
  const { name, profile, provider, region, state, attached, gpu, gpuCount, url, note, currency } = worker;
  return {
    key: `${name} ${worker.createdAt}`,
    cells: [
      [
        h("strong", {}, name),
        h("p.muted", {}, [profile, provider, region].filter(Boolean).join(" · ")),
        url && outward(url),
        note && h("p.fix", {}, prose(note)),
      ],
      [badge(stateOf(state)), state === "running" && h("p.muted", {}, attached ? "Attached" : "Not attached")],
      `${gpuCount} × ${gpu}`,
      when(worker.createdAt),
      when(worker.lastActivityAt),
      money(worker.hourlyRate, currency, RATE_DIGITS),
      money(worker.cost, currency),
    ],
  };
}

/** @param {Worker[]} workers */
function view(workers) {
  if (workers.length === 0) {
    return h("div.card", {}, empty("cloud", "No workers", "Rent one with ", code("berth worker provision"), "."));
  }
  /** @param {string} state */
  const count = (state) => workers.filter((worker) => worker.state === state).length;
  const columns = ["Worker", "State", "GPUs", "Created", "Last active", ">Hourly rate", ">Cost so far"];
  return [
    h("div.tiles", {},
      tile("Running", number(count("running")), `of ${number(workers.length - count("terminated"))} rented`),
      tile("Hourly rate", total(workers, "hourlyRate"), "What they cost now"),
      tile("Cost so far", total(workers, "cost"), "An estimate, not the provider's bill")),
    card("All workers", null, table(columns, workers.map(row))),
  ];
}

/** @param {Page} page */
export function workersPage({ root, signal }) {
  /** @type {Feed<Worker[]>} */
  const feed = new Feed(signal, (round) => get("/workers", round), 5000, draw);
  function draw() {
    render(root, heading("Workers", "GPU machines that this node rents from clouds."), loaded(feed, view));
  }
  draw();
}
