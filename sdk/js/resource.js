// Resource plugins: what the `type` of an entry in `resources` means.

import { File } from "berth:plugin/resources@0.1.0";

import { Response } from "./http.js";

/** @import { Request } from "berth:plugin/http@0.1.0" */
/** @import * as Resolver from "berth:plugin/resolver@0.1.0" */

/** @type {Pick<typeof Resolver, "fromShortForm" | "authorize" | "explain">} What most plugins leave as it is. */
export const usual = {
  fromShortForm: () => undefined,
  authorize: (_spec, _context, request) => request,
  explain: (_spec, _context, response) => new Response(response).error().payload,
};

/**
 * A file for the host to fetch. With a size and a digest or ETag, it is fetched in parallel and cached.
 * @param {string} path
 * @param {Request} request
 * @param {object} [known]
 * @param {number} [known.size]
 * @param {string} [known.sha256]
 * @param {string} [known.etag]
 * @param {"zip" | "tar" | "tar-gzip" | "tar-zstd" | "gzip" | "zstd"} [known.archive]
 * @param {number} [known.strip] How many leading folders to drop from the archive's paths.
 * @returns {File}
 */
export function remote(path, request, { size, sha256, etag, archive, strip } = {}) {
  const file = File.remote(path, request);
  if (size !== undefined) file.setSize(BigInt(size));
  if (sha256 !== undefined) file.setDigest({ tag: "sha256", val: sha256 });
  if (etag !== undefined) file.setEtag(etag);
  if (archive !== undefined) file.setArchive({ tag: archive });
  if (strip !== undefined) file.setStrip(strip);
  return file;
}

/** @type {(path: string, content: string | Uint8Array) => File} For small content that the plugin has in hand. */
export const inline = (path, content) =>
  File.inline(path, typeof content === "string" ? new TextEncoder().encode(content) : content);
