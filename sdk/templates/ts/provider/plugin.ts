// The cloud `plugin-name`. Its API is made up: put your vendor's in its place. `wit/provider.wit` has the rules.

import type { Request } from "berth:plugin/http@0.1.0";
import type { Handle, Item } from "berth:plugin/machines@0.1.0";
import type * as Provider from "berth:plugin/provider@0.1.0";

import { PluginError, describe, exported, http, secret } from "./sdk/js/index.js";
import { machine, offer, plainId, rent } from "./sdk/js/provider.js";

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

function request(method: string, path: string, json?: unknown): Request {
  return http.request(method, API + path, { headers: { authorization: `Bearer ${secret(KEY)}` }, json });
}

function about({ id }: Handle, method: string, action = ""): http.Response {
  return http.send(request(method, `/machines/${plainId(id)}${action}`));
}

interface Types {
  string: string;
  number: number;
  array: unknown[];
}

/** A reply of another shape must not pass for an empty one. */
function field<T extends keyof Types>(reply: unknown, key: string, type: T): Types[T] {
  const value = Object(reply)[key];
  if ((Array.isArray(value) ? "array" : typeof value) === type) return value;
  throw new PluginError("unavailable", `the reply has no \`${key}\``);
}

function text(reply: unknown, key: string): string {
  return field(reply, key, "string");
}

function allOf(key: string): unknown[] {
  return field(
    http
      .send(request("GET", `/${key}`))
      .ok()
      .json(),
    key,
    "array",
  );
}

function item(reply: unknown): Item {
  return machine(text(reply, "id"), text(reply, "name"), text(reply, "state"));
}

export const provider: typeof Provider = exported({
  offers(query) {
    if (query.needsEngine) return [];
    return allOf("offers").map((it) => offer(query, text(it, "id"), text(it, "gpu"), field(it, "price", "number")));
  },

  create(order) {
    const body = { name: order.mark, offer: order.offer, image: order.image, env: Object.fromEntries(order.env) };
    return rent(request("POST", "/machines", body), (reply) => text(reply.json(), "id"));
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
