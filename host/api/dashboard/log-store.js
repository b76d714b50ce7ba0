// The lines of a log that the page keeps, and those of them that pass the filter.

/** @import {Entry} from "./types.js" */
/**
 * @typedef {{number: number, op: string, stream: string, time: string, text: string}} Line
 * @typedef {{line: Line, printed: string}} Unfinished
 * @typedef {{text: string, op: string, stream: string}} Filter An empty field lets all pass.
 */

export const MOST_LINES = 200_000;
export const MOST_CHARACTERS = 32 << 20;
/** An unfinished line that is longer than this goes on in a new row. */
const MAX_JOINED_CHARACTERS = 1 << 16;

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
  /** The line that is still growing in each op's stream, with what it has printed. @type {Map<string, Unfinished>} */
  #unfinished = new Map();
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

  /** An entry with no newline is a line's start, which the stream's next entry goes on with. @param {Entry} entry */
  add({ operationId, type, timestamp, log }) {
    const key = `${type} ${operationId}`;
    const unfinished = this.#unfinished.get(key);
    const earlier = unfinished && unfinished.line.number >= (this.lines[0]?.number ?? Infinity) ? unfinished : undefined;
    const printed = (earlier?.printed ?? "") + log;
    let text = visible(printed);
    // A slice keeps the whole of its source alive, which the cap would not count.
    if (printed.length > 2 * text.length + 64) text = structuredClone(text);
    const line = earlier?.line ?? { number: ++this.count, op: operationId, stream: type, time: timestamp, text };
    if (earlier) this.#redraw(line, text);
    else this.#append(line);

    // What lies before a bar's last form never shows again.
    const kept = printed.slice(Math.max(0, printed.trimEnd().lastIndexOf("\r")));
    const goesOn = !log.endsWith("\n") && type !== "nodeerr" && kept.length < MAX_JOINED_CHARACTERS;
    if (goesOn) this.#unfinished.set(key, { line, printed: kept });
    else this.#unfinished.delete(key);
    this.longest = Math.max(this.longest, text.length);
    if (this.lines.length > MOST_LINES || this.#characters > MOST_CHARACTERS) this.#dropOldest();
  }

  /** @param {Line} line */
  #append(line) {
    this.lines.push(line);
    if (this.#passes(line)) this.shown.push(line);
    this.#characters += line.text.length;
  }

  /** @param {Line} line @param {string} text */
  #redraw(line, text) {
    const passed = this.#passes(line);
    this.#characters += text.length - line.text.length;
    line.text = text;
    if (passed !== this.#passes(line)) this.setFilter(this.#filter);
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
