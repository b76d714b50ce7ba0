// The health check `json-status`: a value in the service's JSON reply is the expected one.

import { Fields, PluginError, describe, exported, http } from "./sdk/js/index.js";

/** @import { Findings, Spec } from "berth:plugin/probes@0.1.0" */

export const manifest = describe({
  name: "json-status",
  version: "0.1.0",
  summary: "Waits for a value in a service's JSON reply",
  healthChecks: ["json-status"],
});

/** @type {(spec: Spec, findings?: Findings) => { path: string, at: string, equals: unknown }} */
function read(spec, findings) {
  const fields = new Fields(spec, ["path", "at", "equals"], findings);
  const [path, at, equals] = [fields.text("path", "/health"), fields.text("at"), fields.values.get("equals")];
  if (!/^\/[!-~]*$/.test(path)) fields.problem("path", "this is not a URL's path", "start with `/`, and encode spaces");
  if (!at.startsWith("/")) fields.problem("at", "this is not a JSON Pointer", "write one such as `/model/state`");
  if (!["string", "number", "boolean"].includes(typeof equals)) {
    fields.problem("equals", "expected text, a number, true or false", "give the value that means healthy");
  }
  return { path, at, equals };
}

/** @type {(document: any, pointer: string) => unknown} */
function valueAt(document, pointer) {
  const keys = pointer.split("/").slice(1);
  return keys.reduce((value, key) => value?.[key.replaceAll("~1", "/").replaceAll("~0", "~")], document);
}

/** @type {typeof import("berth:plugin/health@0.1.0")} */
export const health = exported({
  check(spec, findings) {
    read(spec, findings);
  },

  probe(spec, port) {
    const { path, at, equals } = read(spec);
    const reply = http.send(http.request("GET", path, { headers: { accept: "application/json" } }), port);
    // Not `reply.ok()`: a 400 would be `invalid`, which says that the check can never pass.
    if (reply.status !== 200) throw new PluginError("unavailable", `expected 200, got ${reply.status}`);
    const found = valueAt(reply.json(), at);
    if (found !== equals) {
      const shown = typeof found === "object" ? "no single value" : (JSON.stringify(found) ?? "missing");
      throw new PluginError("unavailable", `${at} is ${shown}, not ${JSON.stringify(equals)}`);
    }
  },
});
