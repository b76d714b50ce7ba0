// Errors as exceptions, and their way across the boundary to the host.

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
    this.help = help;
    this.retryAfterMs = retryAfterMs;
    /** @type {WitError} What the bindings hand to the host. */
    this.payload = {
      kind: /** @type {ErrorKind} */ (KINDS.includes(kind) ? { tag: kind } : { tag: "other", val: kind }),
      message,
      help,
      retryAfterMs: retryAfterMs === undefined ? undefined : BigInt(Math.ceil(retryAfterMs)),
    };
  }

  /** @type {(subject: string) => PluginError} The same error, with what failed before its message. */
  about(subject) {
    return new PluginError(this.kind, `${subject}: ${this.message}`, this);
  }
}

/**
 * @param {unknown} thrown
 * @returns {thrown is { payload: WitError }} Whether it is a `PluginError`, or the error of a call to the host.
 */
export function isTyped(thrown) {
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
    const { kind, message, help, retryAfterMs } = thrown.payload;
    const more = { help, retryAfterMs: retryAfterMs === undefined ? undefined : Number(retryAfterMs) };
    throw new PluginError(kind.tag === "other" ? kind.val : kind.tag, message, more);
  }
}

/**
 * @template {(...args: any[]) => unknown} F
 * @typedef {(...args: Parameters<F>) => ReturnType<F> | Promise<ReturnType<F>>} MayBeAsync
 */

/**
 * The object to export for an interface. It is there for the type checker, which it tells that a function may be async.
 * @template {Record<string, (...args: any[]) => unknown>} T
 * @param {NoInfer<{ [K in keyof T]: MayBeAsync<T[K]> }>} functions
 * @returns {T}
 */
export function exported(functions) {
  return /** @type {T} */ (/** @type {unknown} */ (functions));
}
