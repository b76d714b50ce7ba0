// Helpers for a provider plugin. `wit/provider.wit` has each call's promises.

import { PluginError } from "./errors.js";
import { send } from "./http.js";
import { quote } from "./wording.js";

/** @import { Request } from "berth:plugin/http@0.1.0" */
/** @import { Item, Offer, Query, Status } from "berth:plugin/machines@0.1.0" */
/** @import { Response } from "./http.js" */

const STATUSES = ["starting", "running", "stopping", "stopped", "failed", "gone"];

/** Turns a price for a month into one for an hour. */
export const HOURS_IN_A_MONTH = 730;

/**
 * An offer of as many GPUs as the query wants, whose other figures are 0.
 * @type {(query: Query, id: string, gpu: string, price: number) => Offer}
 */
export function offer({ gpuCount }, id, gpu, price) {
  return { id, gpu, gpuCount, gpuMemoryGb: 0, region: "", price, stoppedPrice: 0, more: "{}" };
}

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
  if (!/^[\w-]{1,128}$/.test(id)) throw new PluginError("invalid", `${quote(id)} is not an id`);
  return id;
}

/** @type {(text: string) => string} One word for `sh`, whatever the text holds. */
export const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Sends a request that makes something. If no reply comes, the outcome is unknown.
 * @type {(unsent: Request) => Response}
 */
export function sendUnrepeatable(unsent) {
  try {
    return send(unsent);
  } catch (error) {
    if (!(error instanceof PluginError) || error.kind === "denied") throw error;
    throw new PluginError("unknown-outcome", error.message, { help: error.help });
  }
}

/**
 * Sends the request that makes a machine. Anything but an id or a clear refusal is `unknown-outcome`.
 * @param {Request} unsent
 * @param {(reply: Response) => string} readId
 * @returns {string}
 */
export function rent(unsent, readId) {
  const reply = sendUnrepeatable(unsent);
  try {
    return readId(reply.ok());
  } catch (error) {
    const isRefusal = reply.status >= 400 && reply.status < 500 && reply.status !== 408;
    if (!(error instanceof PluginError) || error.kind === "denied" || isRefusal) throw error;
    throw new PluginError("unknown-outcome", error.message);
  }
}
