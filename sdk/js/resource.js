// Resource plugins: what the `type` of an entry in `resources` means.

import { File } from "berth:plugin/resources@0.1.0";

import { PluginError } from "./errors.js";
import { Response } from "./http.js";

/** @import { Request } from "berth:plugin/http@0.1.0" */
/** @import { Archive, Spec } from "berth:plugin/resources@0.1.0" */
/** @import * as Resolver from "berth:plugin/resolver@0.1.0" */

const ARCHIVES = ["zip", "tar", "tar-gzip", "tar-zstd", "gzip", "zstd"];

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
 * @param {number | bigint} [known.size]
 * @param {string} [known.sha256]
 * @param {string} [known.gitBlob]
 * @param {string} [known.etag]
 * @param {string} [known.source] What vouches for the digest or ETag, such as a repository.
 * @param {string} [known.context] Has the host call `authorize`, with this, before each request for the file.
 * @param {"zip" | "tar" | "tar-gzip" | "tar-zstd" | "tar-xz" | "tar-bzip2" | "gzip" | "zstd"} [known.archive]
 * @param {number} [known.strip] How many leading folders to drop from the archive's paths.
 * @returns {File}
 */
export function remote(path, request, { size, sha256, gitBlob, etag, source, context, archive, strip } = {}) {
  const file = File.remote(path, request);
  // The boundary takes a number where the contract's types say bigint.
  if (size !== undefined) file.setSize(/** @type {bigint} */ (size));
  if (sha256 !== undefined) file.setDigest({ tag: "sha256", val: sha256 });
  if (gitBlob !== undefined) file.setDigest({ tag: "git-blob", val: gitBlob });
  if (etag !== undefined) file.setEtag(etag);
  if (source !== undefined) file.setSource(source);
  if (context !== undefined) file.setContext(context);
  if (archive !== undefined) {
    file.setArchive(
      /** @type {Archive} */ (ARCHIVES.includes(archive) ? { tag: archive } : { tag: "other", val: archive }),
    );
  }
  if (strip !== undefined) file.setStrip(strip);
  return file;
}

/** @type {(path: string, content: string | Uint8Array) => File} For small content that the plugin has in hand. */
export const inline = (path, content) =>
  File.inline(path, typeof content === "string" ? new TextEncoder().encode(content) : content);

/**
 * Keeps a `not-found` that only hides the files, such as a missing bucket, from emptying an optional resource.
 * @type {(spec: Spec, error: PluginError) => PluginError}
 */
export const mustFail = (spec, error) =>
  error.kind === "not-found" && spec.isOptional() ? new PluginError("invalid", error.message, error) : error;
