// Errors as exceptions, and their way across the boundary to the host.

import { write } from "berth:plugin/log@0.1.0";

/** @import { Error as WitError, ErrorKind } from "berth:plugin/types@0.1.0" */

const KINDS = [
  "invalid",
  "unsupported",
  "denied",
  "unauthorized",
  "not-found",
  "rate-limited",
  "unavailable",
  "no-capacity",
  "no-funds",
  "unknown-outcome",
];

/** Throw it to fail a call. */
export class PluginError extends Error {
  /**
   * @param {string} kind One of the WIT's, such as "invalid" or "unavailable", or a code of your own.
   * @param {string} message
   * @param {{ help?: string, retryAfterMs?: number }} [more]
   */
  constructor(kind, message, { help, retryAfterMs } = {}) {
    super(message);
    this.kind = kind;
    /** @type {WitError} What the bindings hand to the host. */
    this.payload = {
      kind: /** @type {ErrorKind} */ (KINDS.includes(kind) ? { tag: kind } : { tag: "other", val: kind }),
      message,
      help,
      retryAfterMs: retryAfterMs === undefined ? undefined : BigInt(Math.ceil(retryAfterMs)),
    };
  }
}

/**
 * @param {unknown} thrown
 * @returns {thrown is { payload: WitError }} Whether it is a `PluginError`, or the error of a call to the host.
 */
function isTyped(thrown) {
  // The bindings have their own `Object`, so `instanceof` would not do.
  return typeof thrown === "object" && thrown !== null && "payload" in thrown;
}

/**
 * Throws the error of a call to the host as a `PluginError`.
 * @template T
 * @param {() => T} call
 * @returns {T}
 */
export function fromHost(call) {
  try {
    return call();
  } catch (thrown) {
    if (!isTyped(thrown)) throw thrown;
    const { kind, message, help } = thrown.payload;
    throw new PluginError(kind.tag === "other" ? kind.val : kind.tag, message, { help });
  }
}

/**
 * @param {unknown} thrown
 * @returns {never}
 */
function rethrow(thrown) {
  if (isTyped(thrown)) throw thrown;
  const error = thrown instanceof Error ? thrown : new Error(String(thrown));
  // The call traps, and the host quotes this as the cause.
  write("error", `${error}\n${(error.stack ?? "").split("\n").slice(0, 10).join("\n")}`);
  throw error;
}

/**
 * The object to export for an interface: its functions, with any other exception's stack logged. They may be async.
 * @template {Record<string, (...args: any[]) => unknown>} T
 * @param {T} functions
 * @returns {T}
 */
export function exported(functions) {
  /** @type {(call: (...args: any[]) => unknown) => (...args: any[]) => unknown} */
  const guard =
    (call) =>
    (...args) => {
      try {
        const outcome = call(...args);
        return outcome instanceof Promise ? outcome.catch(rethrow) : outcome;
      } catch (thrown) {
        return rethrow(thrown);
      }
    };
  return /** @type {T} */ (Object.fromEntries(Object.entries(functions).map(([name, call]) => [name, guard(call)])));
}
