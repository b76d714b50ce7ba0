// Reads a job's input key by key, and keeps every problem with its place.

import { Reader } from "./reader.js";
import { quote, suggest } from "./wording.js";

/** @import { Report } from "./reader.js" */

/** @typedef {{ minimum?: number, maximum?: number }} Bounds */

// These keys merge values, not known until the op starts, into the object that holds them.
const MERGE_MARKERS = ["__spread__", "__pairs__"];
/** @type {Record<string, string>} */
const TYPES = { boolean: "true or false", number: "a number", string: "text", object: "an object" };

/** @type {(value: unknown) => string} */
const typeOf = (value) => (Array.isArray(value) ? "a list" : value === null ? "null" : TYPES[typeof value]);

/** A value and its place. One that is wrong or not known yet reads as an empty one, so reading simply goes on. */
export class Field {
  /**
   * @param {Reader} reader
   * @param {string} at
   * @param {any} value
   */
  constructor(reader, at, value, isKnown = true) {
    this.reader = reader;
    /** The JSON Pointer to this place. */
    this.at = at;
    /** The value, unchecked. */
    this.value = value;
    /** False if the value is not known until the op starts, or has been found to be missing or wrong. */
    this.isKnown = isKnown && !reader.unresolved.has(at);
  }

  /** @type {(key: string, value?: unknown) => Field} The field of a value inside this one. */
  child(key, value) {
    return new Field(this.reader, `${this.at}/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`, value, this.isKnown);
  }

  /** @type {(message: string, help: string) => void} Reports an error, after which the value reads as an empty one. */
  fail(message, help) {
    if (this.isKnown) this.reader.error(this.at, message, help);
    this.isKnown = false;
  }

  /**
   * Reports a value of another type. It may be a secret, so only its type is named.
   * @param {"text" | "a number" | "true or false" | "a list" | "an object"} expected
   * @returns {boolean} Whether the value can be read.
   */
  expect(expected) {
    const found = typeOf(this.value);
    if (found !== expected) {
      let help = `write ${expected} here`;
      if (expected === "text" && ["a number", "true or false"].includes(found)) help = "put the value in quotes";
      if (found === "text" && !["a list", "an object"].includes(expected)) help += ", without quotes";
      this.fail(`expected ${expected}, found ${found}`, help);
    }
    return this.isKnown;
  }

  /**
   * Reports an error, unless the value or a part of it has one already or is not known yet.
   * @type {(message: string, help?: string) => void}
   */
  problem(message, help) {
    if (this.isKnown && !this.reader.isSettled(this.at)) this.reader.error(this.at, message, help);
  }

  /** @type {(message: string, help?: string) => void} Reports what does not refuse the job. */
  warn(message, help) {
    if (this.isKnown) this.reader.warn(this.at, message, help);
  }

  /** @returns {string} */
  text() {
    return this.expect("text") ? this.value : "";
  }

  /** @returns {string} Text, or a number or boolean written out. */
  scalarText() {
    return this.isKnown && ["number", "boolean"].includes(typeof this.value) ? String(this.value) : this.text();
  }

  /**
   * @template {string} T
   * @param {readonly T[]} choices
   * @returns {T} One of the choices. A wrong value reads as the first.
   */
  choice(choices) {
    const text = this.text();
    const chosen = choices.find((each) => each === text);
    if (chosen === undefined) this.fail(`${quote(text)} is not allowed here`, suggest(text, choices));
    return chosen ?? choices[0];
  }

  /** @returns {boolean} */
  flag() {
    return this.expect("true or false") && this.value;
  }

  /** @returns {number} */
  number() {
    return this.expect("a number") ? this.value : 0;
  }

  /** @type {(bounds?: Bounds) => number} A whole number. A wrong value reads as the one that is nearest to 0. */
  whole({ minimum = Number.MIN_SAFE_INTEGER, maximum = Number.MAX_SAFE_INTEGER } = {}) {
    const value = this.number();
    if (this.isKnown && Number.isSafeInteger(value) && value >= minimum && value <= maximum) return value;
    this.fail(`${value} is out of range`, `use a whole number from ${minimum} to ${maximum}`);
    return Math.max(minimum, Math.min(0, maximum));
  }

  /** @returns {Field[]} The items of a list, less those that are not known yet. */
  items() {
    const items = /** @type {unknown[]} */ (this.expect("a list") ? this.value : []);
    return items.map((value, index) => this.child(String(index), value)).filter((item) => item.isKnown);
  }

  /** @returns {Field[]} The items of a list, or any other value as the only item. */
  oneOrMany() {
    return this.isKnown && !Array.isArray(this.value) ? [this] : this.items();
  }

  /** @returns {[string, Field][]} The entries of an object whose keys are free, less those that are not known yet. */
  entries() {
    const values = Object.entries(this.expect("an object") ? this.value : {});
    /** @type {[string, Field][]} */
    const entries = values.map(([key, value]) => [key, this.child(key, value)]);
    return entries.filter(([, entry]) => entry.isKnown);
  }

  /** @type {(known?: readonly string[]) => Fields} An object that may hold only the `known` keys; without them, any. */
  object(known) {
    return new Fields(this, known);
  }
}

/**
 * The `args` of an op, the fields of a spec, or an object inside them, which may hold only the `known` keys.
 *
 * In `check`, pass its `needs` or `findings` as `report`: each problem goes there, and a wrong or unknown value reads
 * as an empty one. Without `report`, the first problem throws. A key with no fallback is required; `null` is absent.
 */
export class Fields {
  #field;
  #mayGrow;
  /** @type {Map<string, Field>} */
  #fields = new Map();

  /**
   * @param {(({ args(): string } | { fields(): string }) & { unresolved(): string[] }) | Field} source
   * @param {readonly string[]} [known]
   * @param {Report} [report]
   */
  constructor(source, known, report) {
    if (source instanceof Field) {
      this.#field = source;
    } else {
      const value = JSON.parse("args" in source ? source.args() : source.fields());
      this.#field = new Field(new Reader(source.unresolved(), report), "", value);
    }
    /** @type {Map<string, unknown>} */
    this.values = new Map(Object.entries(this.#field.expect("an object") ? this.#field.value : {}));
    const markers = MERGE_MARKERS.filter((key) => this.values.has(key) && !this.#at(key).isKnown);
    this.#mayGrow = markers.length > 0;
    for (const key of this.values.keys()) {
      if (known && !known.includes(key) && !markers.includes(key)) {
        this.#field.reader.error(this.#at(key).at, `unknown key ${quote(key)}`, suggest(key, known));
      }
    }
  }

  /** @type {(key: string) => Field} The same field each time, so that a problem is reported once. */
  #at(key) {
    const field = this.#fields.get(key) ?? this.#field.child(key, this.values.get(key) ?? null);
    this.#fields.set(key, field);
    return field;
  }

  /** @type {<T>(key: string, fallback: T | undefined, read: (field: Field) => T) => T} */
  #read(key, fallback, read) {
    return fallback !== undefined && this.#at(key).value === null ? fallback : read(this.require(key));
  }

  /** @type {(key: string) => boolean} Whether the key has a value, or may still get one when the op starts. */
  mayHave(key) {
    return this.#at(key).value !== null || this.#mayGrow || !this.#field.isKnown;
  }

  /** @type {(key: string) => Field | undefined} The value of a key, unless it is absent or not known yet. */
  get(key) {
    const field = this.#at(key);
    return field.isKnown && field.value !== null ? field : undefined;
  }

  /** @type {(key: string) => Field} The value of a key that must be there. */
  require(key) {
    const field = this.#at(key);
    if (!this.mayHave(key)) field.fail(`\`${key}\` is missing`, `add \`${key}\` here`);
    if (field.value === null) field.isKnown = false;
    return field;
  }

  /**
   * Passes over a key that has a problem already, or whose value is not known until the op starts.
   * @type {(key: string, message: string, help?: string) => void}
   */
  problem(key, message, help) {
    this.#at(key).problem(message, help);
  }

  /** @type {(key: string, message: string, help?: string) => void} */
  warn(key, message, help) {
    this.#at(key).warn(message, help);
  }

  /** @type {(key: string, fallback?: string) => string} */
  text(key, fallback) {
    return this.#read(key, fallback, (field) => field.text());
  }

  /** @type {<T extends string>(key: string, choices: readonly T[], fallback?: NoInfer<T>) => T} */
  choice(key, choices, fallback) {
    return this.#read(key, fallback, (field) => field.choice(choices));
  }

  /** @type {(key: string, fallback?: number) => number} */
  number(key, fallback) {
    return this.#read(key, fallback, (field) => field.number());
  }

  /** @type {(key: string, fallback?: number, bounds?: Bounds) => number} */
  whole(key, fallback, bounds) {
    return this.#read(key, fallback, (field) => field.whole(bounds));
  }

  /** @type {(key: string, fallback?: boolean) => boolean} */
  flag(key, fallback = false) {
    return this.#read(key, fallback, (field) => field.flag());
  }

  /** @type {(key: string, fallback?: string[]) => string[]} */
  texts(key, fallback) {
    return this.#read(key, fallback, (field) => field.items().map((item) => item.text()));
  }

  /**
   * The object at a key. An optional one that is absent has no problems, and gives each of its fallbacks.
   * @type {(key: string, known?: readonly string[], options?: { optional?: boolean }) => Fields}
   */
  object(key, known, { optional = false } = {}) {
    const { reader, at, value } = this.#at(key);
    return (optional && value === null ? new Field(reader, at, null, false) : this.require(key)).object(known);
  }

  /** @type {(key: string) => Field[]} The items of the list at a key; absent means none. */
  items(key) {
    return this.#read(key, [], (field) => field.items());
  }

  /** @type {(key: string) => [string, Field][]} The entries of the object at a key; absent means none. */
  entries(key) {
    return this.#read(key, [], (field) => field.entries());
  }
}
