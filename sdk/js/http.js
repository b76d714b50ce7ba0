// Small HTTP exchanges, under the operator's grants. Unlike `fetch`, these follow redirects and say why they fail.

import { send as sendToHost } from "berth:plugin/http@0.1.0";

import { PluginError, fromHost } from "./errors.js";

/** @import { Request, Response as WitResponse } from "berth:plugin/http@0.1.0" */
/** @typedef {{ headers?: Record<string, string>, body?: string | Uint8Array, json?: unknown }} Options */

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

  /** @returns {PluginError} What this refusal stands for: its kind from the status, and its wait from `Retry-After`. */
  error() {
    const kind = KINDS[this.status] ?? (this.status === 408 || this.status >= 500 ? "unavailable" : "invalid");
    const wait = this.headers.get("retry-after") ?? "";
    const canWait = ["rate-limited", "unavailable"].includes(kind) && /^\d{1,9}$/.test(wait);
    const retryAfterMs = canWait ? Number(wait) * 1000 : undefined;
    return new PluginError(kind, `the server answered ${this.status}`, { retryAfterMs });
  }

  /** @returns {this} Itself if the status is 2xx. Otherwise it throws `error()`. */
  ok() {
    if (this.status < 200 || this.status >= 300) throw this.error();
    return this;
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
  return {
    method,
    url,
    headers: Object.entries(json === undefined ? headers : { "content-type": "application/json", ...headers }),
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
