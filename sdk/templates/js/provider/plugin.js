// The cloud `plugin-name`. Its API is made up: put your vendor's in its place. `wit/provider.wit` has the rules.

import { PluginError, describe, exported, http, secret } from "./sdk/js/index.js";
import { machine, offer, plainId, rent } from "./sdk/js/provider.js";

/** @import { Request } from "berth:plugin/http@0.1.0" */
/** @import { Handle, Item } from "berth:plugin/machines@0.1.0" */

const API = "https://api.cloud.example";
const KEY = "CLOUD_API_KEY";

export const manifest = describe({
  name: "plugin-name",
  version: "0.1.0",
  summary: "Say here, in one line, what it is for",
  providers: ["plugin-name"],
  http: [API],
  secrets: [KEY],
});

/** @type {(method: string, path: string, json?: unknown) => Request} */
const request = (method, path, json) =>
  http.request(method, API + path, { headers: { authorization: `Bearer ${secret(KEY)}` }, json });

/** @type {(handle: Handle, method: string, action?: string) => http.Response} */
const about = ({ id }, method, action = "") => http.send(request(method, `/machines/${plainId(id)}${action}`));

/**
 * A reply of another shape must not pass for an empty one.
 * @type {(reply: any, key: string, kind?: "string" | "number" | "array") => any}
 */
function field(reply, key, kind = "string") {
  const value = reply?.[key];
  if ((Array.isArray(value) ? "array" : typeof value) === kind) return value;
  throw new PluginError("unavailable", `the reply has no \`${key}\``);
}

/** @type {(key: string) => unknown[]} */
const allOf = (key) =>
  field(
    http
      .send(request("GET", `/${key}`))
      .ok()
      .json(),
    key,
    "array",
  );

/** @type {(reply: unknown) => Item} */
const item = (reply) => machine(field(reply, "id"), field(reply, "name"), field(reply, "state"));

/** @type {typeof import("berth:plugin/provider@0.1.0")} */
export const provider = exported({
  offers(query) {
    if (query.needsEngine) return [];
    return allOf("offers").map((it) => offer(query, field(it, "id"), field(it, "gpu"), field(it, "price", "number")));
  },

  create(order) {
    const body = { name: order.mark, offer: order.offer, image: order.image, env: Object.fromEntries(order.env) };
    return rent(request("POST", "/machines", body), (reply) => field(reply.json(), "id"));
  },

  read(handle) {
    const reply = about(handle, "GET");
    return reply.status === 404 ? machine(handle.id, handle.mark, "gone") : item(reply.ok().json());
  },

  listPage() {
    return { items: allOf("machines").map(item) };
  },

  stop(handle) {
    about(handle, "POST", "/stop").ok();
  },

  resume(handle) {
    about(handle, "POST", "/start").ok();
    return handle.id;
  },

  terminate(handle) {
    const reply = about(handle, "DELETE");
    if (reply.status !== 404) reply.ok();
  },
});
