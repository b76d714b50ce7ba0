// The plugins, what each may reach, and how its calls went.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { number } from "./format.js";
import { badge, card, code, empty, heading, loaded, prose, table } from "./parts.js";
import { stateOf } from "./states.js";

/** @import {Grant, Page, Plugin} from "./types.js" */

/** @param {Grant} grant */
function grantItem({ kind, name, given }) {
  return h("li", {}, h("span.muted", {}, `${kind} `), code(name), !given && h("span.withheld", {}, " not granted"));
}

/** @param {Plugin} plugin */
function row({ name, version, source, summary, state, reason, help, types, grants, calls, traps }) {
  return {
    key: name,
    cells: [
      [
        h("strong", {}, name),
        h("span.muted", {}, ` ${[version, source].filter(Boolean).join(" · ")}`),
        summary && h("p.muted", {}, summary),
        reason && h("p", { class: state === "off" ? "muted" : "failure" }, prose(reason)),
        help && h("p.fix", {}, h("strong", {}, "Fix: "), prose(help)),
      ],
      badge(stateOf(state)),
      h("ul.lines", {}, types.map((type) => h("li", {}, h("span.muted", {}, `${type.kind} `), code(type.name)))),
      grants.length > 0 ? h("ul.lines", {}, grants.map(grantItem)) : h("span.muted", {}, "None"),
      number(calls),
      h("span", { class: traps > 0 && "failure" }, number(traps)),
    ],
  };
}

/** @param {Plugin[]} plugins */
function view(plugins) {
  if (plugins.length === 0) return empty("plugin", "No plugins", "Add one with ", code("berth plugin add"), ".");
  return table(["Plugin", "State", "Provides", "Grants", ">Calls", ">Traps"], plugins.map(row));
}

/** @param {Page} page */
export function pluginsPage({ root, signal }) {
  /** @type {Feed<Plugin[]>} */
  const feed = new Feed(signal, (round) => get("/plugins", round), 5000, draw);
  function draw() {
    render(root,
      heading("Plugins", "Each runs in a sandbox, and reaches only the hosts and secrets that it is granted."),
      card("Installed", h("span.muted", {}, "Calls and traps since the daemon started"), loaded(feed, view)));
  }
  draw();
}
