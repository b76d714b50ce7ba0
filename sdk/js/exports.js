// Wraps a plugin's exports, so that a wrong result or a stray exception is reported with the author's file and line.
// `bundler/modules.js` writes the module that calls this.

import { report } from "./crashes.js";
import { isTyped } from "./errors.js";
import { Response } from "./http.js";
import { camelCase } from "./names.js";
import { Schemas } from "./schemas.js";
import { conform } from "./values.js";

/** @import { Interface, Signature } from "./boundary.js" */

/**
 * Where nothing is expected, `false` or an error must not pass for success. But a reply is returned for what its
 * `ok()` throws, and an arrow function without braces cannot help returning something.
 * @type {(value: unknown, target: Function) => boolean}
 */
function isIncidental(value, target) {
  const hasNoBraces = /^(async )?(\([^)]*\)|\w+) => (?!\{)/.test(String(target));
  return value instanceof Response || (hasNoBraces && typeof value !== "boolean" && !(value instanceof Error));
}

/**
 * @param {Record<string, unknown>} owner The object that the plugin exports for an interface.
 * @param {Signature} signature
 * @param {string} label
 * @returns {(...args: unknown[]) => Promise<unknown>}
 */
function guarded(owner, { name, result }, label) {
  const target = owner[camelCase(name)];
  if (typeof target !== "function") throw new TypeError(`the plugin exports no function \`${label}\``);
  const { ok, err } = typeof result === "object" && result.kind === "result" ? result : { ok: result, err: undefined };

  /** @type {(args: unknown[]) => Promise<unknown>} */
  async function attempt(args) {
    let value;
    try {
      value = await /** @type {Function} */ (target).apply(owner, args);
    } catch (thrown) {
      if (err === undefined || (thrown instanceof Error && !isTyped(thrown)) || typeof thrown !== "object")
        throw thrown;
      try {
        return { tag: "err", val: conform(isTyped(thrown) ? thrown.payload : thrown, err, `${label}: the error`) };
      } catch (mistake) {
        throw Object.assign(/** @type {Error} */ (mistake), { stack: Object(thrown).stack });
      }
    }
    // The bindings also take a result that is written out.
    if (err !== undefined && value?.tag === "err")
      return { tag: "err", val: conform(value.val, err, `${label}: the error`) };
    if (err !== undefined && value?.tag === "ok") value = value.val;
    if (ok === "unit" && isIncidental(value, /** @type {Function} */ (target))) return undefined;
    return conform(value, ok, `${label}: the result`);
  }

  return (...args) =>
    attempt(args).catch((thrown) => {
      const error = thrown instanceof Error ? thrown : new Error(String(thrown));
      report(error, target);
      // The bindings trap on an error that has no payload.
      throw new Error(error.message);
    });
}

/**
 * @param {Interface[]} interfaces
 * @param {Record<string, any>} plugin The plugin's own module.
 * @returns {Record<string, object>} The object to export for each interface.
 */
export function guardExports(interfaces, plugin) {
  const schemas = plugin.manifest?.schemas ?? new Schemas([], undefined);
  if (!schemas.isEmpty && interfaces.every(({ name }) => name !== "schemas")) {
    throw new TypeError("wit/ is older than schemas: delete it, and the next build writes today's");
  }
  /** @type {(exported: Interface) => [string, object]} */
  const guardAll = ({ id, name, functions }) => {
    const key = camelCase(name);
    const owner = plugin[key] ?? plugin[id] ?? (name === "schemas" ? schemas : undefined);
    if (!owner)
      throw new TypeError(`the plugin does not export \`${key}\`, which \`berth.kind\` in package.json needs`);
    const entries = functions.map((it) => [camelCase(it.name), guarded(owner, it, `${key}.${camelCase(it.name)}`)]);
    return [key, Object.fromEntries(entries)];
  };
  return Object.fromEntries(interfaces.map(guardAll));
}
