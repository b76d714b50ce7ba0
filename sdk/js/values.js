// Checks a value against a WIT type, as the build describes it. The bindings would trap on a wrong one, or convert it:
// they take `undefined` for 0, -1 for 4294967295, and a string for a list of its letters.
// A message names the type that was found, and not the value, which may be a secret, unless a number was expected.

import { camelCase, pascalCase } from "./names.js";

/**
 * @typedef {"record" | "variant" | "enum" | "resource"} NamedKind
 * @typedef {{ kind: NamedKind, interface: string, name: string, members: [string, Type][] }} Named
 * @typedef {{ kind: "list" | "option", of: Type } | { kind: "own", of: Named }} Wrapper
 * @typedef {{ kind: "tuple", items: Type[] }} Tuple
 * @typedef {{ kind: "result", ok: Type, err: Type }} Result
 * @typedef {string | Named | Wrapper | Tuple | Result} Type
 */

const WRONG = Symbol("wrong type");
/** @type {Record<string, string>} */
const PRIMITIVES = {
  unit: "undefined",
  bool: "true or false",
  float: "a number",
  string: "a string",
  json: "a string of JSON, as from JSON.stringify",
  bytes: "a Uint8Array",
};

/** @type {Map<string, Function>} The host's class of each resource, by `INTERFACE/NAME`. */
export const resourceClasses = new Map();
/** The handles that have passed to the host. */
const givenAway = new WeakSet();

/** @type {(type: string) => [bigint, bigint]} The least and the greatest value of an integer type. */
function rangeOf(type) {
  const count = 2n ** BigInt(type.slice(1));
  return type.startsWith("u") ? [0n, count - 1n] : [-count / 2n, count / 2n - 1n];
}

/** @type {(type: Type) => string} */
function expected(type) {
  if (typeof type === "string") return PRIMITIVES[type] ?? `a whole number from ${rangeOf(type).join(" to ")}`;
  switch (type.kind) {
    case "list":
      return "an array";
    case "tuple":
      return `an array of ${type.items.length} items`;
    case "option":
      return `${expected(type.of)} or undefined`;
    case "own":
      return expected(type.of);
    case "result":
      return expected(type.ok);
    case "record":
      return `an object with ${type.members.map(([name]) => camelCase(name)).join(", ")}`;
    case "variant":
      return `an object whose tag is one of ${type.members.map(([name]) => `"${name}"`).join(", ")}`;
    case "enum":
      return `one of ${type.members.map(([name]) => `"${name}"`).join(", ")}`;
    case "resource":
      return `an instance of ${pascalCase(type.name)}`;
  }
}

/** @type {(value: unknown, wanted: string) => string} */
function found(value, wanted) {
  if (value === undefined || value === null || typeof value === "boolean") return String(value);
  if (["number", "bigint"].includes(typeof value) && /^a (whole )?number/.test(wanted)) return String(value);
  if (Array.isArray(value)) return `an array of length ${value.length}`;
  if (value instanceof Promise) return "a promise: await it";
  if (value instanceof Error) return "an error: throw it";
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

/** @type {(value: any, type: string, place: string) => unknown} */
function primitive(value, type, place) {
  switch (type) {
    case "any":
      return value;
    case "unit":
      return value === undefined || value === null ? undefined : WRONG;
    case "bool":
      return typeof value === "boolean" ? value : WRONG;
    case "float":
      return typeof value === "number" && !Number.isNaN(value) ? value : WRONG;
    case "string":
    case "json":
      return typeof value === "string" ? value : WRONG;
    case "bytes":
      if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
      if (value instanceof ArrayBuffer) return new Uint8Array(value);
      return Array.isArray(value) ? Uint8Array.from(conform(value, { kind: "list", of: "u8" }, place)) : WRONG;
    default: {
      const [least, greatest] = rangeOf(type);
      const isWhole = typeof value === "bigint" || Number.isSafeInteger(value);
      if (!isWhole || value < least || value > greatest) return WRONG;
      return type.endsWith("64") ? BigInt(value) : Number(value);
    }
  }
}

/** @type {(value: any, type: Named, place: string) => unknown} */
function record(value, { members }, place) {
  if (typeof value !== "object" || value === null || Array.isArray(value) || value instanceof Promise) return WRONG;
  const names = members.map(([name]) => camelCase(name));
  const fields = names.map((name, index) => [name, conform(value[name], members[index][1], `${place}.${name}`)]);
  // A misspelt optional field would be dropped in silence.
  const stray = Object.keys(value).find((key) => !names.includes(key));
  if (stray !== undefined && names.some((name) => !(name in value))) {
    throw new TypeError(`${place} has the unknown key \`${stray}\`; its keys are ${names.join(", ")}`);
  }
  return Object.fromEntries(fields);
}

/** @type {(value: any, type: Named, place: string) => unknown} */
function handle(value, type, place) {
  const prototype = resourceClasses.get(`${type.interface}/${type.name}`)?.prototype;
  if (!Object.prototype.isPrototypeOf.call(prototype, value)) return WRONG;
  if (givenAway.has(value)) throw new TypeError(`${place} can no longer be used: it was given to the host`);
  return value;
}

/** @type {(value: any, type: Type, place: string) => any} Gives `WRONG` for a value of another type. */
function convert(value, type, place) {
  if (typeof type === "string") return primitive(value, type, place);
  switch (type.kind) {
    case "option":
      return value === undefined || value === null ? undefined : convert(value, type.of, place);
    case "result":
      return convert(value, type.ok, place);
    case "list":
      if (!Array.isArray(value) && !ArrayBuffer.isView(value)) return WRONG;
      return Array.from(/** @type {unknown[]} */ (value), (item, index) =>
        conform(item, type.of, `${place}[${index}]`),
      );
    case "tuple":
      if (!Array.isArray(value) || value.length !== type.items.length) return WRONG;
      return type.items.map((item, index) => conform(value[index], item, `${place}[${index}]`));
    case "record":
      return record(value, type, place);
    case "variant": {
      const [tag, payload] = type.members.find(([name]) => name === value?.tag) ?? [];
      return payload === undefined ? WRONG : { tag, val: conform(value.val, payload, `${place}.val`) };
    }
    case "enum":
      return type.members.some(([name]) => name === value) ? value : WRONG;
    case "resource":
      return handle(value, type, place);
    case "own":
      if (handle(value, type.of, place) === WRONG) return WRONG;
      givenAway.add(value);
      return value;
  }
}

/**
 * @param {unknown} value
 * @param {Type} type
 * @param {string} place What the value is, to start the message of a `TypeError` if it is wrong.
 * @returns {any} The value in the form that the bindings take.
 */
export function conform(value, type, place) {
  const converted = convert(value, type, place);
  if (converted !== WRONG) return converted;
  const wanted = expected(type);
  throw new TypeError(`${place} must be ${wanted}, not ${found(value, wanted)}`);
}
