// Where the problems of one input go, each with its place.

import { PluginError } from "./errors.js";

/** @import { Problem } from "berth:plugin/types@0.1.0" */

/** @typedef {{ problem(problem: Problem): void }} Report The `needs` or `findings` of a `check`. */

export class Reader {
  #report;
  /** @type {Set<string>} */
  #settled = new Set();

  /**
   * @param {string[]} unresolved The places whose values are not known until the op starts.
   * @param {Report} [report] Without it, the first error throws.
   */
  constructor(unresolved, report) {
    this.unresolved = new Set(unresolved);
    this.#report = report;
    for (const at of unresolved) this.#settle(at);
  }

  /** @type {(at: string) => void} What holds a wrong or unknown value cannot be judged either. */
  #settle(at) {
    for (let place = at; place; place = place.slice(0, place.lastIndexOf("/"))) this.#settled.add(place);
  }

  /** @type {(at: string) => boolean} */
  isSettled(at) {
    return this.#settled.has(at);
  }

  /** @type {(at: string, message: string, help?: string) => void} */
  error(at, message, help) {
    if (!this.#report) throw new PluginError("invalid", `${at}: ${message}`, { help });
    this.#settle(at);
    this.#report.problem({ severity: "error", at, message, help });
  }

  /** @type {(at: string, message: string, help?: string) => void} */
  warn(at, message, help) {
    this.#report?.problem({ severity: "warning", at, message, help });
  }
}
