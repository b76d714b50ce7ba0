// The lines of a log that the page keeps, and those of them that pass the filter.

/** @import {Entry} from "./types.js" */
/**
 * @typedef {{number: number, op: string, stream: string, time: string, text: string}} Line
 * @typedef {{text: string, op: string, stream: string}} Filter An empty field lets all pass.
 */

export const MOST_LINES = 200_000;
export const MOST_CHARACTERS = 32 << 20;

/* oxlint-disable no-control-regex -- control characters are what these look for */
const CONTROLS = new RegExp([
  /\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?/, // Titles and links
  /\x1b\[[0-?]*[ -/]*[@-~]?/, // Colours and moves
  /\x1b[ -/]*[0-~]?/,
  /[\0-\b\v\f\x0e-\x1f\x7f]/,
].map(({ source }) => source).join("|"), "g");
const TO_FIRST_COLUMN = /\x1b\[[01]?G/g;
/* oxlint-enable no-control-regex */

/** What a terminal would be left showing: of a progress line, its last state. @param {string} raw */
function visible(raw) {
  const text = raw.replace(TO_FIRST_COLUMN, "\r").replace(CONTROLS, "").trimEnd();
  return text.slice(text.lastIndexOf("\r") + 1);
}

export class LogStore {
  /** @type {Line[]} */
  lines = [];
  /** @type {Line[]} */
  shown = [];
  /** How many have come, including those that were dropped. */
  count = 0;
  /** How many have left the top of `shown`, so that a view can stay on its lines. */
  shifted = 0;
  longest = 0;
  /** Finds the filter's text. @type {RegExp | undefined} */
  pattern;
  #characters = 0;
  /** @type {Filter} */
  #filter = { text: "", op: "", stream: "" };

  /** @param {Line} line */
  #passes(line) {
    const { op, stream } = this.#filter;
    return (!op || line.op === op) && (!stream || line.stream === stream) && (this.pattern?.test(line.text) ?? true);
  }

  get isFiltered() {
    return Object.values(this.#filter).some(Boolean);
  }

  /** @param {Filter} filter */
  setFilter(filter) {
    this.#filter = filter;
    this.pattern = filter.text ? new RegExp(filter.text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "i") : undefined;
    this.shown = this.lines.filter((line) => this.#passes(line));
  }

  /** @param {Entry} entry */
  add({ operationId, type, timestamp, log }) {
    let text = visible(log);
    // A slice keeps the whole of its source alive, which the cap would not count.
    if (log.length > 2 * text.length + 64) text = structuredClone(text);
    const line = { number: ++this.count, op: operationId, stream: type, time: timestamp, text };
    this.lines.push(line);
    if (this.#passes(line)) this.shown.push(line);
    this.#characters += text.length;
    this.longest = Math.max(this.longest, text.length);
    if (this.lines.length > MOST_LINES || this.#characters > MOST_CHARACTERS) this.#dropOldest();
  }

  /** A twentieth at once, since each drop moves all the rest. */
  #dropOldest() {
    let dropped = 0;
    while (this.lines.length - dropped > 0.95 * MOST_LINES || this.#characters > 0.95 * MOST_CHARACTERS) {
      this.#characters -= this.lines[dropped++]?.text.length ?? 0;
    }
    this.lines.splice(0, dropped);
    const oldest = this.lines[0]?.number ?? Infinity;
    const kept = this.shown.findIndex((line) => line.number >= oldest);
    this.shifted += this.shown.splice(0, kept < 0 ? this.shown.length : kept).length;
  }
}
