// What the cache holds, and pruning it.

import { Action } from "./action.js";
import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { bytes, counted, number, sum } from "./format.js";
import { badge, button, card, empty, heading, loaded, table, tile, when } from "./parts.js";

/** @import {Cache, Page, Pruned, Resource} from "./types.js" */

/** @param {{bytes: number | null}[]} items */
const total = (items) => bytes(sum(items.map((item) => item.bytes ?? 0)));

/** @param {Resource} resource */
function resourceRow({ name, type, files, bytes: size, lastUsed, inUse, required, public: isPublic }) {
  const marks = h("span.actions", {},
    badge(inUse ? { word: "In use", tone: "busy" } : { word: "Idle", tone: "idle" }),
    required && badge({ word: "Required", tone: "info" }));
  const title = [h("strong", {}, name), !isPublic && h("span.muted", {}, " private")];
  return { key: name, cells: [title, type, marks, when(lastUsed), number(files), bytes(size)] };
}

/** @param {Cache} cache */
function view({ resources, images }) {
  const held = resources.filter(({ inUse, required }) => inUse || required);
  const imageRows = images.map(({ name, bytes: size, lastUsed }) =>
    ({ key: name, cells: [h("strong", {}, name), when(lastUsed), size === null ? "Unknown" : bytes(size)] }));
  return [
    h("div.tiles", {},
      tile("All resources", total(resources), counted(resources.length, "resource")),
      tile("In use or required", total(held), counted(held.length, "resource")),
      tile("Pulled images", total(images), counted(images.length, "image"))),
    card("Resources", null, resources.length > 0
      ? table(["Name", "Type", "State", "Last used", ">Files", ">Size"], resources.map(resourceRow))
      : empty("cache", "No resources", "Weights and other files that jobs ask for are kept here.")),
    card("Images", null, images.length > 0
      ? table(["Name", "Last used", ">Size"], imageRows)
      : empty("cache", "No images", "Only those that Berth pulled are listed, and it removes no others.")),
  ];
}

/** What goes, in words; empty if nothing does. @param {Pruned} pruned */
function listOf({ resources, images, networks, jobs, freedBytes }) {
  const parts = [
    resources.length > 0 && counted(resources.length, "resource"),
    images.length > 0 && counted(images.length, "image"),
    networks.length > 0 && counted(networks.length, "idle network"),
    jobs.length > 0 && `the remains of ${counted(jobs.length, "dead job")}`,
  ].filter((part) => part !== false);
  return new Intl.ListFormat("en-GB").format(parts) || (freedBytes > 0 ? "unfinished downloads" : "");
}

/** @param {Page} page */
export function cachePage({ root, signal }) {
  /** @type {Feed<Cache>} */
  const feed = new Feed(signal, (round) => get("/cache", round), 5000, draw);
  const action = new Action(draw);
  const prune = () => action.run("The cache was not pruned", async () => {
    /** @type {Pruned} */
    const plan = await post("/cache/prune?dryRun=true", { signal });
    if (!listOf(plan)) return "There is nothing to prune.";
    const items = [...plan.resources, ...plan.images].map(({ name, bytes: size }) =>
      h("li.spread", {}, h("span.clipped", { title: name }, name), h("span.muted.nowrap", {}, bytes(size))));
    const body = [
      h("p", {}, `This would remove ${listOf(plan)}, and free ${bytes(plan.freedBytes)}.`),
      items.length > 0 && h("ul.doomed", {}, items),
    ];
    if (!(await ask({ title: "Prune the cache?", body, verb: "Prune", signal }))) return "";
    /** @type {Pruned} */
    const done = await post("/cache/prune?dryRun=false");
    feed.refresh();
    return `Removed ${listOf(done) || "nothing"}, and freed ${bytes(done.freedBytes)}.`;
  });
  function draw() {
    render(root,
      heading("Cache", "Pruning removes what no job uses and the node does not require. It shows you first.",
        button("Prune…", prune, { isOff: action.isBusy })),
      action.outcome(),
      loaded(feed, view));
  }
  draw();
}
