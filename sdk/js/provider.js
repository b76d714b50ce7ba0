// Helpers for a provider plugin. `wit/provider.wit` has each call's promises.

import { PluginError } from "./errors.js";
import { send } from "./http.js";

/** @import { Request } from "berth:plugin/http@0.1.0" */
/** @import { Item, Status } from "berth:plugin/machines@0.1.0" */
/** @import { Response } from "./http.js" */

const STATUSES = ["starting", "running", "stopping", "stopped", "failed", "gone"];

/**
 * @param {string} id
 * @param {string} mark
 * @param {string} status One of the WIT's, such as "running", or else the vendor's own word.
 * @param {[number, string][]} [urls] Each published port, with its URL.
 * @returns {Item}
 */
export function machine(id, mark, status, urls = []) {
  const state = /** @type {Status} */ (STATUSES.includes(status) ? { tag: status } : { tag: "other", val: status });
  return { handle: { id, mark }, kind: { tag: "machine" }, status: state, detail: "", urls, more: "{}" };
}

/**
 * @param {string} id
 * @returns {string} The id, if it is fit for a path or a host name: 1 to 128 letters, digits, `-` and `_`.
 */
export function plainId(id) {
  if (!/^[\w-]{1,128}$/.test(id)) throw new PluginError("invalid", `${JSON.stringify(id.slice(0, 128))} is not an id`);
  return id;
}

/**
 * Sends the request that makes a machine. Anything but an id or a clear refusal is `unknown-outcome`.
 * @param {Request} unsent
 * @param {(reply: Response) => string} readId
 * @returns {string}
 */
export function rent(unsent, readId) {
  let status = 0;
  try {
    const reply = send(unsent);
    status = reply.status;
    return readId(reply.ok());
  } catch (error) {
    const isRefusal = status >= 400 && status < 500 && status !== 408;
    if (!(error instanceof PluginError) || error.kind === "denied" || isRefusal) throw error;
    throw new PluginError("unknown-outcome", error.message);
  }
}
