// Line icons on a grid of 16. They only decorate: words always go with them.

import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";
const PATHS = {
  overview: "M2.5 2.5h4v5h-4zM9.5 2.5h4v3h-4zM9.5 8.5h4v5h-4zM2.5 10.5h4v3h-4z",
  plus: "M8 3v10M3 8h10",
  plugin: "M6 1.5v3M10 1.5v3M4 4.5h8v3a4 4 0 0 1-8 0zM8 11.5v3",
  cache: "M2.5 4c0-2.7 11-2.7 11 0s-11 2.7-11 0v8c0 2.7 11 2.7 11 0V4M2.5 8c0 2.7 11 2.7 11 0",
  cloud: "M4.5 12.5a3 3 0 0 1-.4-5.97a4 4 0 0 1 7.8 0a3 3 0 0 1-.4 5.97z",
  sun: "M8 5.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1"
    + "M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  moon: "M13.5 9.5a5.75 5.75 0 1 1-7-7a4.95 4.95 0 0 0 7 7z",
  leave: "M6 2.5H3v11h3M10.5 5l3 3l-3 3M13.5 8H6.5",
  restart: "M13.5 8a5.5 5.5 0 1 1-1.6-3.9l1.6 1.6M13.5 2.5v3.2h-3.2",
  stop: "M4 4h8v8H4z",
  down: "M8 2.5v8M4.5 7L8 10.5L11.5 7M3.5 13.5h9",
  next: "M3 8h10M9.5 4.5L13 8l-3.5 3.5",
  good: `${RING}M5.5 8.2l1.8 1.8l3.2-3.7`,
  bad: `${RING}M6 6l4 4M10 6l-4 4`,
  warn: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  busy: `${RING}M6.75 5.75L10.25 8l-3.5 2.25z`,
  wait: `${RING}M8 4.75V8l2 1.5`,
  idle: `${RING}M5.5 8h5`,
  info: `${RING}M8 7.5V11M8 5.2v.01`,
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
