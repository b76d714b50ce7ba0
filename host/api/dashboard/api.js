// Calls to the daemon, the token, and whether the daemon answers.

import { stored } from "./storage.js";

const READ_TIMEOUT = 20_000;
const token = stored("sessionStorage", "berth.token");
let isReachable = true;

/** Fires `reach` when the daemon goes or comes back, and `refused` when it no longer takes the token. */
export const connection = new EventTarget();
export const daemonIsReachable = () => isReachable;
export const isSignedIn = () => token.get() !== "";
export const setToken = token.set;

export class ApiError extends Error {
  /** @param {string} message @param {number} status 0 if there was no answer. @param {any} [body] */
  constructor(message, status, body) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
/** @param {unknown} error */
export const statusOf = (error) => (error instanceof ApiError ? error.status : undefined);

/** A template tag that keeps each value within one segment of a path.
 * @param {TemplateStringsArray} parts @param {string[]} values */
export function path(parts, ...values) {
  // Browsers resolve these even when they are encoded, and the call would reach another route.
  const dots = values.find((value) => value === "." || value === "..");
  if (dots) throw new ApiError(`A browser cannot name “${dots}” in an address.`, 400);
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** @param {boolean} now */
function setReachable(now) {
  if (now === isReachable) return;
  isReachable = now;
  connection.dispatchEvent(new Event("reach"));
}

/** @typedef {{method?: string, body?: string, signal?: AbortSignal, bearer?: string}} Options */

/** Gives a response that succeeded, or throws.
 * @param {string} route @param {Options} [options] `bearer` stands in for the kept token; empty sends none. */
export async function request(route, { bearer, ...options } = {}) {
  const sent = bearer ?? token.get();
  const headers = new Headers(sent ? { authorization: `Bearer ${sent}` } : {});
  if (route === "/sign-in") headers.set("content-type", "application/json");
  let response;
  try {
    response = await fetch(route, { ...options, headers, cache: "no-store", credentials: "omit", redirect: "error" });
  } catch (error) {
    if (error instanceof DOMException && error.name === "AbortError") throw error;
  }
  const body = response?.ok ? undefined : await response?.json().catch(() => undefined);
  // A proxy in front of the daemon answers for it, but not in JSON.
  if (!response || (response.status >= 502 && body === undefined)) {
    setReachable(false);
    throw new ApiError("The daemon does not answer.", 0);
  }
  setReachable(true);
  if (response.ok) return response;
  if (response.status === 401 && bearer === undefined && sent && sent === token.get()) {
    token.set("");
    connection.dispatchEvent(new Event("refused"));
  }
  const cause = String(body?.error ?? `The daemon answered ${response.status}.`);
  throw new ApiError(body?.help ? `${cause}; ${body.help}` : cause, response.status, body);
}

/** @param {string} route @param {AbortSignal} signal @returns {Promise<any>} */
export async function get(route, signal) {
  return (await request(route, { signal: AbortSignal.any([signal, AbortSignal.timeout(READ_TIMEOUT)]) })).json();
}

/** @param {string} route @param {Options} [options] @returns {Promise<any>} */
export async function post(route, options) {
  return (await request(route, { ...options, method: "POST" })).json();
}
