// Publisher plugins: what the `to` of an entry in `outputs` means. `wit/publisher.wit` has each call's promises.

import { PluginError } from "./errors.js";
import { Response } from "./http.js";

/** @import * as Publisher from "berth:plugin/publisher@0.1.0" */

export { encodePath } from "./http.js";

/** @type {(name: string) => never} */
function missing(name) {
  throw new PluginError("unsupported", `the plugin sets a state, and has no \`${name}\``);
}

/**
 * All but `check` and `partRequest`, for a store that takes a file in one request and shows it only when it is whole.
 * @type {Pick<typeof Publisher, "fromShortForm" | "begin" | "accept" | "finish" | "abort" | "storedSize">}
 */
export const usual = {
  fromShortForm: () => undefined,
  begin: () => {},
  accept: (_spec, _upload, _part, response) => {
    const reply = new Response(response);
    // The host names the file and the destination.
    if (!reply.isSuccess()) throw reply.error();
    return reply.headers.get("etag") ?? "";
  },
  finish: () => missing("finish"),
  abort: () => missing("abort"),
  storedSize: () => undefined,
};

/**
 * Reads the reply to a `HEAD` as `storedSize` must: a refusal that will last means `undefined`.
 * @param {Response} response
 * @returns {bigint | undefined}
 */
export function sizeFromHead(response) {
  if ([408, 429, 500].includes(response.status) || response.status >= 502) throw response.error();
  const length = response.headers.get("content-length") ?? "";
  return response.status === 200 && /^\d{1,19}$/.test(length) ? BigInt(length) : undefined;
}

/** @type {(bytes: Uint8Array) => string} The form in which most headers carry a checksum. */
export const base64 = (bytes) => btoa(String.fromCharCode(...bytes));
