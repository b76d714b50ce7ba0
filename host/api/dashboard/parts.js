// The pieces that pages are made of.

import { messageOf, statusOf } from "./api.js";
import { h } from "./dom.js";
import { ago, moment } from "./format.js";
import { icon } from "./icons.js";

/** @import {Child, Props} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
/** @import {State, Tone} from "./states.js" */

/** @param {Child} title @param {Child} about @param {Child[]} actions */
export function heading(title, about, ...actions) {
  return h("div.heading", {},
    h("div", {}, h("h1", {}, title), h("p.about", {}, about)),
    h("div.actions", {}, actions));
}

/** @param {string} title @param {Child} aside @param {Child[]} content */
export function card(title, aside, ...content) {
  return h("section.card", { key: title, "aria-label": title, tabindex: -1 },
    h("div.card-head", {}, h("h2", {}, title), h("div.actions", {}, aside)),
    content);
}

/** @param {string} title @param {Child} value @param {Child} note */
export function tile(title, value, note) {
  return h("div.tile", { role: "group", "aria-label": title },
    h("div.tile-title", {}, title), h("div.tile-value", {}, value), h("div.tile-note", {}, note));
}

/** @param {State} state */
export const badge = ({ word, tone }) => h("span.badge", { class: tone }, icon(tone), word);

/** One that is off can still hold the focus, which `disabled` would drop.
 * @param {Child} label @param {() => unknown} action @param {Props & {isOff?: boolean}} [props] */
export function button(label, action, { isOff, ...props } = {}) {
  const onclick = isOff ? null : action;
  return h("button.button", { type: "button", "aria-disabled": isOff && "true", onclick, ...props }, label);
}

/** @param {Tone} tone @param {Child[]} content */
export function notice(tone, ...content) {
  return h("div.notice", { class: tone, role: tone === "bad" && "alert" }, icon(tone), h("div", {}, content));
}

/** @param {IconName} name @param {string} title @param {Child[]} more */
export function empty(name, title, ...more) {
  return h("div.empty", {}, icon(name), h("p.empty-title", {}, title), h("p", {}, more));
}

/** What a feed has, or else why it has nothing. The shell's banner speaks for a daemon that is down.
 * @template T @param {{value: T | undefined, error: unknown}} feed @param {(value: T) => Child} view */
export function loaded({ value, error }, view) {
  const isFault = error !== undefined && statusOf(error) !== 0;
  const waiting = error === undefined ? "Loading…" : "Waiting for the daemon…";
  return [
    isFault && notice("bad", h("strong", {}, "This could not be read. "), messageOf(error)),
    value === undefined ? !isFault && h("p.loading", {}, waiting) : view(value),
  ];
}

/** @typedef {{key: string, cells: Child[]}} Row */

/** In a narrow window each row becomes a block, whose cells show their column's name.
 * @param {string[]} columns A `>` in front aligns one to the right. @param {Row[]} rows */
export function table(columns, rows) {
  const names = columns.map((column) => column.replace(">", ""));
  /** @param {number} at */
  const align = (at) => columns[at]?.startsWith(">") && "figure";
  /** @param {Child} cell @param {number} at */
  const cellOf = (cell, at) => h("td", { class: align(at), "data-label": names[at] }, h("div", {}, cell));
  return h("table", {},
    h("thead", {}, h("tr", {}, names.map((name, at) => h("th", { scope: "col", class: align(at) }, name)))),
    h("tbody", {}, rows.map(({ key, cells }) => h("tr", { key }, cells.map(cellOf)))));
}

/** @param {string} label @param {number | null} share From 0 to 1, or null if that is not known. */
export function bar(label, share) {
  const percent = share === null ? null : Math.round(100 * Math.min(1, share));
  return h("div.bar", { role: "progressbar", "aria-label": label, "aria-valuenow": percent },
    h("div", { class: percent === null && "unknown", style: { width: `${percent ?? 100}%` } }));
}

/** @param {number} time */
export const when = (time) => h("time", { datetime: new Date(time).toISOString(), title: moment(time) }, ago(time));

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** The daemon's messages mark code with backticks. @param {string} text */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((piece, at) => (at % 2 ? code(piece) : piece));
}

/** A link only if it is to the web: `javascript:` and its like stay text. @param {string} url */
export function outward(url) {
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) return h("span.url", {}, url);
  return h("a.url", { href: url, target: "_blank", rel: "noopener noreferrer" }, url);
}
