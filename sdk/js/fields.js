// Reads a job's input key by key.

import { PluginError } from "./errors.js";

/** @import { Problem } from "berth:plugin/types@0.1.0" */

const MERGE_MARKERS = ["__spread__", "__pairs__"];

/** @type {(key: string) => string} */
const pointer = (key) => `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`;

/**
 * The `args` of an op, or the fields of a spec, which may hold only the `known` keys.
 *
 * In `check`, pass its `needs` or `findings` as `report`: each problem goes there, and a wrong or unknown value reads
 * as an empty one. Without `report`, the first problem throws. A key with no fallback is required.
 */
export class Fields {
  #report;
  #settled;
  #mayGrow;

  /**
   * @param {({ args(): string } | { fields(): string }) & { unresolved(): string[] }} source
   * @param {string[]} known
   * @param {{ problem(problem: Problem): void }} [report]
   */
  constructor(source, known, report) {
    /** @type {Map<string, unknown>} */
    this.values = new Map(Object.entries(JSON.parse("args" in source ? source.args() : source.fields())));
    this.#report = report;
    this.#settled = new Set(source.unresolved().map((at) => at.split("/", 2).join("/")));
    this.#mayGrow = MERGE_MARKERS.some((marker) => this.#settled.has(pointer(marker)));
    for (const key of this.values.keys()) {
      if (!known.includes(key) && !MERGE_MARKERS.includes(key)) {
        this.problem(key, `unknown key \`${[...key].slice(0, 80).join("")}\``, `the keys are: ${known.join(", ")}`);
      }
    }
  }

  /**
   * Passes over a key that has a problem already, or whose value is not known until the op starts.
   * @param {string} key
   * @param {string} message
   * @param {string} [help]
   */
  problem(key, message, help) {
    const at = pointer(key);
    if (!this.#report) throw new PluginError("invalid", `${at}: ${message}`, { help });
    if (!this.#settled.has(at)) this.#report.problem({ severity: "error", at, message, help });
    this.#settled.add(at);
  }

  /**
   * @template T
   * @param {string} key
   * @param {T | undefined} fallback
   * @param {T} empty
   * @param {string} expected
   * @param {(value: unknown) => boolean} fits
   * @returns {T}
   */
  #get(key, fallback, empty, expected, fits) {
    if (this.#settled.has(pointer(key))) return empty;
    const value = this.values.get(key) ?? fallback;
    if (fits(value)) return /** @type {T} */ (value);
    if (value === undefined && this.#mayGrow) this.#settled.add(pointer(key));
    this.problem(key, value === undefined ? `\`${key}\` is missing` : `expected ${expected}`, `give it ${expected}`);
    return empty;
  }

  /** @type {(key: string, fallback?: string) => string} */
  text(key, fallback) {
    return this.#get(key, fallback, "", "text", (value) => typeof value === "string");
  }

  /** @type {(key: string, fallback?: number) => number} */
  whole(key, fallback) {
    return this.#get(key, fallback, 0, "a whole number", Number.isSafeInteger);
  }

  /** @type {(key: string, fallback?: boolean) => boolean} */
  flag(key, fallback = false) {
    return this.#get(key, fallback, false, "true or false", (value) => typeof value === "boolean");
  }

  /** @type {(key: string, fallback?: string[]) => string[]} */
  texts(key, fallback) {
    const fits = (/** @type {unknown} */ value) => Array.isArray(value) && value.every((it) => typeof it === "string");
    return this.#get(key, fallback, [], "a list of texts", fits);
  }
}
