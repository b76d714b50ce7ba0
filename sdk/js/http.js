// Small HTTP exchanges, under the operator's grants. Unlike `fetch`, these follow redirects and say why they fail.

import { send as sendToHost } from "berth:plugin/http@0.1.0";

import { PluginError, fromHost } from "./errors.js";
import { redact } from "./redact.js";
import { quote, startOf } from "./wording.js";

/** @import { Request, Response as WitResponse } from "berth:plugin/http@0.1.0" */
/** @import { Field } from "./fields.js" */
/** @typedef {Record<string, string> | Iterable<[string, string]>} GivenHeaders */
/** @typedef {{ headers?: GivenHeaders, body?: string | Uint8Array, json?: unknown }} Options */

/** @type {Record<number, string>} */
const KINDS = {
  401: "unauthorized",
  402: "no-funds",
  403: "unauthorized",
  404: "not-found",
  410: "not-found",
  429: "rate-limited",
};

export class Response {
  /** @param {WitResponse} response */
  constructor({ status, headers, body, url }) {
    this.status = status;
    /** Names are in lower case. */
    this.headers = new Map(headers);
    this.body = body;
    this.url = url;
  }

  /** @returns {string} */
  text() {
    return new TextDecoder().decode(this.body);
  }

  /** @returns {any} */
  json() {
    try {
      return JSON.parse(this.text());
    } catch {
      throw new PluginError("unavailable", "the server's reply is not JSON");
    }
  }

  /** @returns {boolean} */
  isSuccess() {
    return this.status >= 200 && this.status < 300;
  }

  /**
   * @param {(words: string) => string} scrub Gets the words before they are cut short.
   * @returns {string} The message in a JSON error, or a line of plain text.
   */
  #complaint(scrub) {
    let words = this.text();
    try {
      const reply = JSON.parse(words);
      const candidates = [reply?.error, reply?.message, reply?.detail, reply?.errors?.[0]?.message];
      words = candidates.find((it) => typeof it === "string") ?? "";
    } catch {
      if (/[<?\ufffd]/.test(words)) return "";
    }
    return startOf(scrub(words.split(/\r?\n/, 1)[0]), 300);
  }

  /**
   * What this refusal stands for: its kind from the status, and its wait from `Retry-After`. It does not name the URL.
   * @param {string} [reason] By default, what the server says.
   * @returns {PluginError}
   */
  error(reason = this.#complaint(String)) {
    const kind = KINDS[this.status] ?? (this.status === 408 || this.status >= 500 ? "unavailable" : "invalid");
    const wait = this.headers.get("retry-after") ?? "";
    const canWait = ["rate-limited", "unavailable"].includes(kind) && /^\d{1,9}$/.test(wait);
    const retryAfterMs = canWait ? Number(wait) * 1000 : undefined;
    return new PluginError(kind, `the server answered ${this.status}${reason ? `: ${reason}` : ""}`, { retryAfterMs });
  }

  /**
   * Throws `error()`, with the URL before it, unless the status is 2xx. The URL is shown without its login, its query,
   * and any part of its path that may be a token. One that the call has read as a secret is not shown at all.
   * @returns {this}
   */
  ok() {
    if (this.isSuccess()) return this;
    const { url, scrub } = redact(this.url);
    const error = this.error(this.#complaint(scrub));
    throw url ? error.about(url) : error;
  }
}

/**
 * A request that is not sent yet, as for a file.
 * @param {string} method
 * @param {string} url
 * @param {Options} [options]
 * @returns {Request}
 */
export function request(method, url, { headers = {}, body = "", json } = {}) {
  const content = json === undefined ? body : JSON.stringify(json);
  // A `Map` or a `Headers` has no keys of its own.
  const given = Symbol.iterator in headers ? Object.fromEntries(headers) : headers;
  return {
    method,
    url,
    headers: Object.entries(json === undefined ? given : { "content-type": "application/json", ...given }),
    body: typeof content === "string" ? new TextEncoder().encode(content) : content,
  };
}

/**
 * Any status is a response.
 * @param {Request} unsent
 * @param {{ send(request: Request): WitResponse }} [port] In a probe, the port under test; the URL is then a path.
 * @returns {Response}
 */
export function send(unsent, port) {
  return new Response(fromHost(() => (port ? port.send(unsent) : sendToHost(unsent))));
}

/** @type {(url: string, options?: Options) => Response} */
export const get = (url, options) => send(request("GET", url, options));

/** @type {(url: string, options?: Options) => Response} */
export const post = (url, options) => send(request("POST", url, options));

/** @type {(path: string) => string} Percent-encodes a path, and keeps its slashes. */
export const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");

/** @type {(field: Field) => string} A path and query that a job wrote, made fit for a request line. */
export function readPath(field) {
  const text = field.text();
  if (/^https?:\/\//.test(text)) {
    field.problem("this is a URL, and a path is needed", "write only the path, such as `/health`");
  }
  return `/${text.replace(/^\//, "").replaceAll(/[^!-~]+|["#<>`]/g, encodeURIComponent)}`;
}

/**
 * The headers that a job wrote as an object, less those that cannot be sent, which are reported.
 * @param {Field} field
 * @returns {[string, string][]}
 */
export function readHeaders(field) {
  /** @type {[string, string][]} */
  const headers = [];
  for (const [name, entry] of field.entries()) {
    const value = entry.scalarText();
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) {
      entry.fail(`${quote(name)} cannot name a header`, "use letters, digits and `-`");
    } else if (/[^\t -~\x80-\uffff]/.test(value)) {
      entry.fail("the header holds a line break or another control character", "put the value on one line");
    }
    if (entry.isKnown) headers.push([name, value]);
  }
  return headers;
}
